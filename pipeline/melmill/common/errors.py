"""What can go wrong: with a whole command, or with one cut."""

import errno
import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from melmill.common.secret_urls import without_secrets

T = TypeVar("T")


class MelmillError(Exception):
    """The base of melmill's errors. The message tells the user what went wrong, and holds no secret.

    Example:
        >>> issubclass(melmill.Refused, melmill.MelmillError)
        True
    """

    def __init__(self, *details: object) -> None:
        super().__init__(*(without_secrets(one) if isinstance(one, str) else one for one in details))


class Refused(MelmillError):
    """The options, a config or an input are wrong. Nothing was computed.

    Example:
        >>> melmill.run("cuts.jsonl.gz", "new", features="fbnak")
        Traceback (most recent call last):
        melmill.common.errors.Refused: unknown features 'fbnak': did you mean 'fbank'?
    """


class Failed(MelmillError):
    """The work stopped, as on a full disk. What was stored or published before is intact.

    Example:
        >>> try:
        ...     summary = melmill.run("cuts.jsonl.gz", "fbank", quiet=True)
        ... except melmill.Failed as error:
        ...     print(f"Mend this, and run again: {error}")
    """


class Damaged(MelmillError):
    """Stored features are missing, or are not the ones that were written.

    Example:
        >>> try:
        ...     features = melmill.open("fbank")["cut-7"]
        ... except melmill.Damaged:
        ...     print("Run `melmill verify`, and then `melmill run`.")
    """


class Outdated(Damaged):
    """The dataset is sound, but `compact` has dropped the row since the reader opened it."""


class DeviceFault(Failed):
    """A CUDA error. It may fail every later call too, so the worker's process must be replaced."""


class TooLittleMemory(Failed):
    """A worker cannot load its extractor in the memory that it was given."""


class Bug(Failed):
    """An exception that melmill did not foresee. Its traceback is a note, which survives pickling."""

    @staticmethod
    def of(error: BaseException) -> "Bug":
        bug = Bug(
            f"this is a bug in melmill, not a fault of your data: {type(error).__name__}: {explain(error)}. "
            "What was stored is intact. Please report it, with the traceback that --debug shows."
        )
        bug.add_note(without_secrets("".join(traceback.format_exception(error))))
        return bug


class Reason(NamedTuple):
    remedy: str
    lasting: bool = False  # The same audio would fail again, so a rerun need not try it.


REASONS = {
    "missing": Reason("Restore the file, or pass --audio-root, --moved-audio or --trust-stored."),
    "unreadable": Reason("Check the permissions, disk, store or command, then run again."),
    "undecodable": Reason("Replace the file: it is damaged, or is not audio.", lasting=True),
    "no_decoder": Reason("Install the program that the message names on every worker, or convert the file."),
    "no_library": Reason("Install the library that the message names on every worker."),
    "crashed": Reason("Replace the file if the message names the decoder, or else correct the extractor."),
    "timeout": Reason("Raise --decode-timeout, or else replace the file or correct the extractor."),
    "past_end": Reason("Correct the cut's span, or replace a file that is cut off.", lasting=True),
    "wrong_rate": Reason("Correct the recording's sampling_rate in the manifest.", lasting=True),
    "wrong_channel": Reason("Correct the channels in the manifest, or in --channels."),
    "multi_channel": Reason("Pass --channels with mean, mix, split, keep, centre or a channel's number."),
    "not_finite": Reason("Replace the file: it holds NaN or infinity.", lasting=True),
    "silent": Reason("Drop the cut, or take one channel with --channels, as the message says.", lasting=True),
    "too_short": Reason("Drop such cuts with --min-duration."),
    "too_long": Reason("Divide the cut with --cut-into-windows."),
    "no_audio": Reason("Give the cut a recording."),
    "invalid_cut": Reason("Correct the cut: Lhotse cannot load it either."),
    "extractor_failed": Reason("Correct the extractor, or filter such cuts out."),
    "overflow": Reason("Use --encoding float32, or scale the audio to [-1, 1].", lasting=True),
}
# The features of cuts rejected for these may be all that is left of them.
UNREACHABLE_REASONS = ("missing", "unreadable")
# These errors say something about the machine, and nothing about the file at hand.
SHORTAGES = {
    errno.ENOSPC: "Free some space.",
    errno.EDQUOT: "Free some space.",
    errno.EMFILE: "Raise the limit on open files, with `ulimit -n`.",
    errno.ENFILE: "Raise the system's limit on open files.",
    errno.ENOMEM: "Use fewer --workers.",
}


class Reject(Exception):
    """One cut cannot be stored. The run goes on."""

    def __init__(self, reason: str, message: str, source: str = "") -> None:
        self.reason = reason
        self.message = without_secrets(message)
        self.source = without_secrets(source)
        super().__init__(reason, self.message, self.source)

    def naming(self, source: str) -> "Reject":
        return Reject(self.reason, self.message, self.source or source)

    @staticmethod
    def from_io(error: OSError, source: str) -> "Reject":
        """Raises the error again if the machine is at fault."""
        if error.errno in SHORTAGES:
            raise error
        absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        if absent:
            return Reject("missing", "there is no such file", source)
        return Reject("unreadable", explain(error), source)


class DoesNotFit(Reject):
    """The extractor runs out of memory on one cut alone. More memory may cure that."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an exception, and then those that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def explain(error: BaseException) -> str:
    """Returns an error as one line, without the call stacks that Lhotse and Arrow append."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno) + (without_secrets(f": {error.filename}") if error.filename else "")
    return without_secrets(str(error)).strip().partition("\n")[0][:400] or type(error).__name__


def io_failure(doing: str, error: OSError) -> Failed:
    advice = SHORTAGES.get(error.errno or 0, "")
    return Failed(f"cannot {doing}: {explain(error)}. What was stored is intact. {advice}".strip())


@contextmanager
def failing_on_io(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise io_failure(doing, error) from error


@contextmanager
def using_temporary_folder() -> Iterator[None]:
    """Surrounds writes to the temporary folder, so that a lack of space is blamed on the right disk."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        folder = tempfile.gettempdir()
        raise Failed(
            f"the temporary folder {folder} is full: point TMPDIR at a larger one. What was stored is intact."
        ) from error


@contextmanager
def using_private_parts(package: str, work: str) -> Iterator[None]:
    """Refuses some work, and only that, if this version of a package lacks a private part that it needs."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        from importlib.metadata import version

        raise Refused(
            f"melmill cannot {work} with {package} {version(package)}: {explain(error)}. "
            f"Upgrade melmill, or install another version of {package}."
        ) from error


def for_the_user(error: Exception, doing: str) -> MelmillError:
    """Converts any exception to a `MelmillError`."""
    if isinstance(error, MelmillError):
        return error
    if isinstance(error, OSError):
        return io_failure(doing, error)
    if isinstance(error, MemoryError):
        return Failed(f"cannot {doing}: out of memory. What was stored is intact. Use fewer --workers.")
    return Bug.of(error)


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Surrounds a whole command, and converts any exception to a `MelmillError`."""
    try:
        yield
    except MelmillError:
        raise
    except Exception as error:
        raise for_the_user(error, doing) from error


def unless_error(result: T | MelmillError) -> T:
    """Returns the result of a task that reads a chunk, or raises the error that stands in its place."""
    if isinstance(result, MelmillError):
        raise result
    return result
