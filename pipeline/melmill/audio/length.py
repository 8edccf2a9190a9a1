"""The rate, channels and true length of audio that no manifest describes."""

from typing import NamedTuple

from melmill.audio.content import Content
from melmill.audio.decoders import open_decoder
from melmill.audio.fetch import fetch
from melmill.audio.programs import run_command
from melmill.audio.reader import BLOCK_SAMPLES
from melmill.audio.retries import with_retries
from melmill.common.sources import Source
from melmill.common.storage import StoragePath

OTHER_TRACKS = "left unread: all audio tracks but the default one, in files that have several"


class AudioInfo(NamedTuple):
    rate: int
    channels: int
    samples: int
    message: str | None = None  # This tells the user what of the file is left unread.


def measure(content: Content) -> AudioInfo:
    """Returns the length of some audio, and closes it. The audio is decoded unless its header is certain."""
    with content:
        decoder = open_decoder(content)
        samples = decoder.length()
        if samples is None:
            samples = sum(iter(lambda: len(decoder.read(BLOCK_SAMPLES)), 0))
        return AudioInfo(
            decoder.rate, decoder.channels, samples, OTHER_TRACKS if decoder.tracks > 1 else None
        )


def measure_source(source: Source, root: StoragePath, patience: float) -> AudioInfo:
    def attempt() -> AudioInfo:
        if source.kind == "command":
            return measure(run_command(source.target, root, lambda: None, patience))
        return measure(fetch(source))

    return with_retries(attempt, source, lambda: None)
