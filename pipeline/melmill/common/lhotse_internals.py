"""Every use of a part of Lhotse that it does not promise to keep.

Lhotse is imported only when one is called, as that takes seconds. A version without it loses only that work.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, wraps
from importlib.util import find_spec
from typing import IO, Any

from melmill.common.errors import using_private_parts

READING = "have Lhotse read its datasets"


def resampler_in_use() -> str:
    """Returns the name of the library with which Lhotse would resample on this machine."""
    if os.environ.get("LHOTSE_RESAMPLING_BACKEND") == "sox":
        return "sox"
    return "sinc" if has_torchaudio() else "scipy"


@cache
def has_torchaudio() -> bool:
    return find_spec("torchaudio") is not None


def cut_from_dict(cut: dict[str, Any]) -> Any:
    """Makes a Lhotse cut of its JSON. Lhotse changes the argument."""
    with using_private_parts("lhotse", "make Lhotse's cuts"):
        from lhotse.cut.set import deserialize_cut

    return deserialize_cut(cut)


def transform_from_dict(transform: dict[str, Any]) -> Any:
    with using_private_parts("lhotse", "transform audio"):
        from lhotse.augmentation import AudioTransform

    return AudioTransform.from_dict(transform)


def span_before(
    transform: Any, start: float, duration: float | None, rate: int
) -> tuple[float, float | None]:
    """Returns the span of a transform's input from which it makes a span of its output."""
    with using_private_parts("lhotse", "transform audio"):
        reverse = transform.reverse_timestamps
    return reverse(offset=start, duration=duration, sampling_rate=rate)


def recordings_of(cut: Any) -> Iterator[Any]:
    """Yields every recording that `cut.load_audio()` reads, including impulse responses."""
    for track in getattr(cut, "tracks", ()):
        yield from recordings_of(track.cut)
    own = [vars(cut)["recording"]] if "recording" in vars(cut) else []
    for holder in cut, *own:
        for transform in vars(holder).get("transforms") or ():
            if getattr(transform, "rir", None) is not None:
                yield transform.rir
    yield from own


def reroute_source(source: Any, load: Callable[[float, float | None], Any]) -> None:
    """Has an `AudioSource` get its samples from `load(offset, duration)`."""
    source.load_audio = lambda offset=0.0, duration=None, **_: load(offset, duration)


@using_private_parts("lhotse", READING)
def load_sources_with(
    is_ours: Callable[[Any], bool], load: Callable[[str, float, float | None], Any]
) -> None:
    """Has some `AudioSource`s get their samples from `load(source, offset, duration)`, unless it gives None.

    Lhotse would read all that a URL names, however short the span that it needs.
    """
    from lhotse import AudioSource

    original = AudioSource.load_audio

    @wraps(original)
    def load_audio(
        self: Any, offset: float = 0.0, duration: float | None = None, *others: Any, **named: Any
    ) -> Any:
        if is_ours(self.source) and (samples := load(self.source, offset, duration)) is not None:
            return samples
        return original(self, offset, duration, *others, **named)

    AudioSource.load_audio = load_audio


@using_private_parts("lhotse", READING)
def open_urls_with(prefix: str, open_url: Callable[[str], IO[bytes]]) -> None:
    """Teaches Lhotse a kind of URL. Lhotse has a list of ways to open a path, and no function that
    adds one.
    """
    from lhotse import serialization

    class MelmillLinks(serialization.IOBackend):
        def open(self, identifier: Any, mode: str) -> IO[bytes]:
            return open_url(str(identifier))

        def handles_special_case(self, identifier: Any) -> bool:
            return str(identifier).startswith(prefix)

        is_applicable = handles_special_case

    others = serialization.get_current_io_backend()
    serialization.set_current_io_backend(serialization.CompositeIOBackend([MelmillLinks(), others]))


def read_from_memory(storage_type: str, data: bytes, start: int, stop: int | None) -> Any:
    """Reads an array with one of Lhotse's `memory_` readers."""
    with using_private_parts("lhotse", "read an array from memory"):
        from lhotse.features.io import get_reader

    return get_reader(storage_type)().read(data, start, stop)


@using_private_parts("lhotse", READING)
def wrap_cut_methods(
    count_frames: Callable,
    count_mixed_frames: Callable,
    load_features: Callable,
    load_mixed_features: Callable,
) -> None:
    """Lets these functions answer in place of Lhotse's cuts. Each gets Lhotse's own method as an argument."""
    from lhotse.cut import MixedCut, MonoCut, MultiCut

    count, count_mixed = MonoCut.num_frames.fget, MixedCut.num_frames.fget
    load, load_multi, load_mixed = MonoCut.load_features, MultiCut.load_features, MixedCut.load_features
    MonoCut.num_frames = MultiCut.num_frames = property(lambda cut: count_frames(cut, count))
    MixedCut.num_frames = property(lambda cut: count_mixed_frames(cut, count_mixed))
    MonoCut.load_features = wraps(load)(lambda cut: load_features(cut, None, load))
    MultiCut.load_features = wraps(load_multi)(
        lambda cut, channel=None: load_features(cut, channel, lambda cut: load_multi(cut, channel))
    )
    MixedCut.load_features = wraps(load_mixed)(
        lambda cut, mixed=True: load_mixed_features(cut, mixed, load_mixed)
    )
