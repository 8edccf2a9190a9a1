"""The rate, channels and length of audio that no manifest describes."""

from contextlib import ExitStack

from melmill.audio.sources import Source, fetch, run_command
from melmill.audio.streams import SoundStream, open_stream
from melmill.audio.track import BLOCK_SAMPLES
from melmill.errors import Reject, explain
from melmill.job import Job

UNKNOWN_LENGTH = 1 << 62


def measure(job: Job, kind: str, target: str) -> tuple[int, int, int]:
    """From the header, as Lhotse takes them; by decoding, where libsndfile finds none."""
    source = Source.of(job, kind, target)
    try:
        with ExitStack() as stack:
            material = run_command(job, target, stack, lambda: None) if kind == "command" else fetch(source)
            stream = open_stream(material, stack, lambda: None)
            if isinstance(stream, SoundStream) and stream.file.frames < UNKNOWN_LENGTH:
                return stream.rate, stream.channels, stream.file.frames
            return stream.rate, stream.channels, sum(iter(lambda: len(stream.read(BLOCK_SAMPLES)), 0))
    except Reject as reject:
        raise Reject(reject.reason, reject.message, source.name) from None
    except OSError as error:
        raise Reject("unreadable", explain(error), source.name) from None
