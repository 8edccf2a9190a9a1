"""Has Lhotse give a definition's own frames and its own padding, for the cuts whose features melmill stores.

Lhotse fits all features to `(samples + hop // 2) // hop` frames, and pads them with -23. That suits its own
extractors. It would add or drop the last frame of a vocoder's mel or a codec's tokens, and ruin Whisper's.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import isclose
from typing import Any

import numpy as np
from lhotse.cut import MixedCut, MonoCut, MultiCut, PaddingCut
from lhotse.utils import LOG_EPSILON, compute_num_frames

from melmill.common.lhotse_internals import wrap_cut_methods
from melmill.common.sources import is_stored_audio
from melmill.common.storage import StoragePath
from melmill.dataset import rows
from melmill.dataset.folder import Folder
from melmill.dataset.frames import read_frames
from melmill.dataset.keys import STORAGE_TYPE, keeps_own_frames, parse_key, read_for_lhotse
from melmill.dataset.padding import LHOTSE_PADDING, Padding
from melmill.dataset.schema import Layout


class FittedCut(MonoCut):
    """A cut with Lhotse's number of frames, which is what Lhotse's mixer needs."""


def is_ours(cut: Any) -> bool:
    features = cut.features if isinstance(cut, MonoCut | MultiCut) else None
    return features is not None and features.storage_type == STORAGE_TYPE


def has_kept_channels(cut: Any) -> bool:
    return is_ours(cut) and isinstance(cut.features.channels, list)


def has_own_frames(cut: Any) -> bool:
    if not is_ours(cut) or isinstance(cut, FittedCut):
        return False
    # Stored audio may have a rate at which the hop is no whole number. Lhotse would then count too many
    # frames.
    hop = cut.features.frame_shift * cut.features.sampling_rate
    is_miscounted = (
        not isclose(hop, round(hop))
        and cut.has_recording
        and is_stored_audio(cut.recording.sources[0].source)
    )
    return keeps_own_frames(cut.features.type) or is_miscounted


def frames_in(seconds: float, cut: Any) -> int:
    return compute_num_frames(seconds, cut.frame_shift, cut.sampling_rate)


def own_frames(cut: Any) -> range:
    """Returns the range of stored frames that a cut has.

    A whole cut has all of them, and a truncated one has those that Lhotse counts.
    """
    stored = rows.count_frames(parse_key(cut.features.storage_key).addresses)
    first = frames_in(max(0.0, cut.start - cut.features.start), cut)
    if not first and cut.duration >= cut.features.duration - 1 / cut.sampling_rate:
        return range(stored)
    return range(min(first, stored - 1), min(stored, first + frames_in(cut.duration, cut)))


def count_frames(cut: Any, original: Callable) -> int | None:
    return len(own_frames(cut)) if has_own_frames(cut) else original(cut)


def spanning_track(mix: Any) -> Any:
    """Returns the cut with its own frames to which a mix only adds other sounds, if it has one."""
    first = mix.tracks[0]
    spans_all = has_own_frames(first.cut) and not first.offset and isclose(first.cut.duration, mix.duration)
    return first.cut if spans_all and not first.mute else None


def count_mixed_frames(mix: Any, original: Callable) -> int | None:
    return len(own_frames(cut)) if (cut := spanning_track(mix)) else original(mix)


def load_features(cut: Any, channel: int | list[int] | None, original: Callable) -> np.ndarray | None:
    if has_kept_channels(cut):
        return load_channels(cut, cut.channel if channel is None else channel)
    return read_own_frames(cut) if has_own_frames(cut) else original(cut)


def load_channels(cut: Any, channel: int | list[int]) -> np.ndarray:
    """Lhotse would take the first axis for time, and would not choose among the channels."""
    features = cut.features
    if has_own_frames(cut):
        values = read_own_frames(cut)
    else:
        first = frames_in(max(0.0, cut.start - features.start), cut)
        values = read_for_lhotse(
            StoragePath.of(features.storage_path), features.storage_key, first, first + cut.num_frames
        )
        values = np.pad(values, ((0, 0), (0, cut.num_frames - values.shape[1]), (0, 0)), "edge")
    place = features.channels.index
    return values[list(map(place, channel)) if isinstance(channel, list) else place(channel)]


def read_own_frames(cut: Any) -> np.ndarray:
    key = parse_key(cut.features.storage_key)
    frames = own_frames(cut)
    return read_frames(
        StoragePath.of(cut.features.storage_path), key.layout, key.addresses, frames.start, frames.stop
    )


@lru_cache(64)
def padding_of(dataset: str, layout: Layout, lhotse_type: str) -> Padding:
    """Returns a dataset's padding.

    The other arguments keep the cache apart for the definitions that one folder has had.
    """
    header = Folder(StoragePath.of(dataset)).header()
    if header is None or header.lhotse_type != lhotse_type:
        return LHOTSE_PADDING
    is_lhotse_extractor = header.features["type"] == "python" and not header.layout.holds_integers
    return LHOTSE_PADDING if is_lhotse_extractor else header.padding


def padding_for(cut: Any) -> Padding:
    """Returns the padding of the dataset that holds a cut's features, or else Lhotse's."""
    for one in [track.cut for track in cut.tracks] if isinstance(cut, MixedCut) else [cut]:
        if is_ours(one):
            features = one.features
            return padding_of(features.storage_path, parse_key(features.storage_key).layout, features.type)
    return LHOTSE_PADDING


def load_mixed_features(cut: Any, mixed: bool, original: Callable) -> np.ndarray | None:
    tracks = [track for track in cut.tracks if not track.mute]
    sounding = [track for track in tracks if not isinstance(track.cut, PaddingCut)]
    by_channel = any(isinstance(track.cut, MultiCut) and is_ours(track.cut) for track in sounding)
    if by_channel and not (mixed and is_in_sequence(sounding)):
        raise ValueError(
            "the features of channels that stay together can be padded and appended, but not mixed"
        )
    if not mixed or not sounding or not any(is_ours(track.cut) for track in sounding):
        return original(fitted(cut), mixed)
    if spanning_track(cut) and not by_channel:
        return original(cut, mixed)
    features = next(track.cut.features for track in sounding if is_ours(track.cut))
    padding = padding_for(cut)
    named = [track.cut.feat_value for track in tracks if isinstance(track.cut, PaddingCut)]
    chosen = [value for value in named if not isclose(value, LOG_EPSILON)]
    if chosen:  # The caller has named a value.
        padding = Padding(chosen[0])
    if not by_channel and not keeps_own_frames(features.type) and (chosen or padding == LHOTSE_PADDING):
        return original(cut, mixed)
    if is_in_sequence(sounding):
        parts = [(frames_in(track.offset, cut), track.cut.load_features()) for track in sounding]
    else:
        whole = original(fitted(cut), mixed)
        spans = [(frames_in(t.offset, cut), frames_in(t.offset + t.cut.duration, cut)) for t in sounding]
        parts = [(start, whole[start:stop]) for start, stop in spans]
    if not by_channel:
        return laid_out(parts, cut.num_frames, padding)
    starts, arrays = zip(*parts)
    return np.stack(
        [laid_out(list(zip(starts, own)), cut.num_frames, padding) for own in zip(*arrays, strict=True)]
    )


def laid_out(parts: list[tuple[int, np.ndarray]], frames: int, padding: Padding) -> np.ndarray:
    """Puts each part at its first frame, and pads the rest."""
    value = max(padding.value_for(values) for _, values in parts)
    result = np.full((frames, parts[0][1].shape[1]), value, parts[0][1].dtype)
    for start, values in parts:
        start = max(0, min(start, len(result) - len(values)))
        result[start : start + len(values)] = values[: len(result)]
    return result


def is_in_sequence(tracks: list[Any]) -> bool:
    """Returns whether the tracks follow one another, unscaled, so that nothing has to be mixed."""
    ends = [track.offset + track.cut.duration for track in tracks]
    overlaps = any(track.offset < end - 1e-6 for track, end in zip(tracks[1:], ends))
    return not overlaps and all(track.snr is None for track in tracks)


def fitted(cut: Any) -> Any:
    if not any(has_own_frames(track.cut) for track in cut.tracks):
        return cut
    tracks = list(map(copy.copy, cut.tracks))
    for track in tracks:
        if has_own_frames(track.cut):
            track.cut = FittedCut(**vars(track.cut))
    return replace(cut, tracks=tracks)


wrap_cut_methods(count_frames, count_mixed_frames, load_features, load_mixed_features)
