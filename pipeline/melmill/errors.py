"""What can go wrong: with a whole command, or with one cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class MelmillError(Exception):
    """Its message says all that the user needs."""


class Refused(MelmillError):
    """Wrong usage, config or manifest. Nothing was computed."""


class Failed(MelmillError):
    """The work stopped. What was stored or published before is intact."""


class Damaged(MelmillError):
    """Stored features are missing, or are not the ones that were written."""


class Reason(NamedTuple):
    remedy: str
    lasting: bool = False  # the same audio would fail again, so a rerun need not try


REASONS = {
    "missing": Reason("Restore the file, or set --audio-root or --moved-audio."),
    "unreadable": Reason("Check the permissions, disk, store or command, then run again."),
    "undecodable": Reason("Replace the file: it is damaged, or is not audio.", lasting=True),
    "no_decoder": Reason("Install ffmpeg on every worker."),
    "crashed": Reason("Convert or replace the file: it brings the decoder down."),
    "timeout": Reason("Replace the file, or raise --decode-timeout."),
    "past_end": Reason("Correct the cut's span, or replace a file that is cut off.", lasting=True),
    "wrong_rate": Reason("Correct the recording's sampling_rate in the manifest.", lasting=True),
    "wrong_channel": Reason("Correct the channels in the manifest, or in --channels."),
    "multi_channel": Reason("Pass --channels mix, --channels split or --channels N."),
    "not_finite": Reason("Replace the file: it holds NaN or infinity.", lasting=True),
    "too_short": Reason("Drop such cuts with --min-duration."),
    "too_long": Reason("Divide the cut with --cut-into-windows."),
    "no_audio": Reason("Give the cut a recording."),
    "invalid_cut": Reason("Correct the cut: Lhotse cannot load it either."),
    "overflow": Reason("Use --encoding float32, or scale the audio to [-1, 1].", lasting=True),
}


class Reject(Exception):
    """One cut cannot be stored. The run goes on."""

    def __init__(self, reason: str, message: str, source: str = "") -> None:
        super().__init__(reason, message, source)
        self.reason, self.message, self.source = reason, message, source


def explain(error: BaseException) -> str:
    """One line, without the call stacks that Lhotse and Arrow append."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno) + (f": {error.filename}" if error.filename else "")
    return str(error).strip().partition("\n")[0][:400] or type(error).__name__


@contextmanager
def failing_on_io(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failed(f"cannot {doing}: {explain(error)}. What was stored is intact.") from error
