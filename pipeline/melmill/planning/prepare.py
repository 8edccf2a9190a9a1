"""Makes of a manifest's cut the cuts to compute, and says how each is to be published."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from melmill import cuts, untrusted
from melmill.cuts import Cut
from melmill.dataset.keys import STORAGE_TYPE
from melmill.errors import Refused, Reject
from melmill.inputs.base import REJECTED, SKIPPED, Item
from melmill.lhotse_faults import blaming_the_cut
from melmill.planning import published_form
from melmill.planning.moves import Moves
from melmill.planning.plain_cuts import BYTES_MARK, needs_a_closer_look
from melmill.planning.recipe import Dropped, apply_steps
from melmill.planning.settings import ScanSettings
from melmill.secret_urls import public_copy
from melmill.sources import Source, holds_a_cut, resolve
from melmill.steps.base import Unusable
from melmill.steps.trim_to_supervisions import TrimToSupervisions

TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
TIMES = {"MixedCut": (), REJECTED: (), SKIPPED: (), "PaddingCut": ("duration",)}
CHANNELS_ADVICE = "pass --channels mix, --channels split, or --channels with one of them"


class Prepared(NamedTuple):
    cut: Cut  # for the worker
    shown: bytes  # for cuts.jsonl.gz
    is_as_shown: bool = False


def check_fields(cut: Any) -> None:
    """Raises `Refused` for what is not a cut at all."""
    if not isinstance(cut, dict):
        raise Refused("expected a cut, which is a JSON object")
    kind = cut.get("type")
    if kind not in TYPES and kind not in (REJECTED, SKIPPED):
        raise Refused(f"expected a cut, whose type is one of {', '.join(TYPES[:4])}; found {str(kind)[:50]}")
    if type(cut["id"]) not in (str, int) or cut["id"] == "":
        raise Refused("id must be text, and not empty")
    try:
        str(cut["id"]).encode()
    except UnicodeError:
        raise Refused("id is not UTF-8 text") from None
    if "tracks" in cut and kind != "MixedCut":
        raise Refused(f"a {kind} has no tracks: only a MixedCut does")
    for key in TIMES.get(kind, ("start", "duration")):
        if type(cut[key]) not in (int, float) or not math.isfinite(cut[key]):
            raise Refused(f"{key} must be a number of seconds, not {str(cut[key])[:50]!r}")
    if kind in ("MonoCut", "MultiCut", "Cut") and not all(type(c) is int for c in cuts.channels_of(cut)):
        raise Refused("channel must be a whole number, or a list of them")
    if not all(isinstance(supervision, dict) for supervision in cut.get("supervisions") or ()):
        raise Refused("supervisions must be a list of JSON objects")


def check_recording(recording: Any) -> None:
    if not recording:
        raise Reject("no_audio", "the cut has no recording")
    if type(recording["sampling_rate"]) not in (int, float) or not 1 <= recording["sampling_rate"] <= 1e7:
        raise Refused("the recording's sampling_rate must be a number from 1 to 10,000,000")
    if type(recording["id"]) not in (str, int) or not math.isfinite(recording["duration"]):
        raise Refused("the recording needs an id, and a duration in seconds")


class Preparer:
    def __init__(self, settings: ScanSettings) -> None:
        self.settings = settings
        self.steps = [step.with_channels(settings.channels) for step in settings.steps]
        self.trims = any(isinstance(step, TrimToSupervisions) for step in settings.steps)
        self.moves = Moves(settings.moved_audio)
        self.rate = settings.header.sampling_rate
        self.keeps_features = bool(settings.header.field)
        self.rewrites_paths = settings.publishes_absolute_paths or bool(settings.moved_audio)
        self.changes_cuts = bool(settings.steps) or self.rewrites_paths

    def prepare(self, item: Item) -> Iterator[Prepared | Dropped | Unusable]:
        check_fields(cut := item.value)
        if cut["type"] == REJECTED:
            yield Unusable(cut["id"], Reject(cut["reason"], cut["message"], cut["source"]))
        elif cut["type"] == SKIPPED:
            yield Dropped(cut["id"], cut["rule"], cut["message"])
        elif item.text and self.needs_nothing(cut, item.text):
            yield Prepared(cut, item.text, is_as_shown=True)
        else:
            for result in apply_steps(self.steps, self.normalized(item.exact())):
                if isinstance(result, dict):
                    yield from (self.finished(one, result) for one in self.choose_channels(result))
                else:
                    yield result

    def needs_nothing(self, cut: Cut, text: bytes) -> bool:
        """Most cuts are published as their own line, with features added."""
        if self.changes_cuts or cut["type"] != "MonoCut" or "features" in cut:
            return False
        if needs_a_closer_look(text):
            return False
        if not (recording := cut.get("recording")) or not isinstance(cut["channel"], int):
            return False
        check_recording(recording)
        is_linked = any(map(holds_a_cut, recording["sources"]))
        return recording["sampling_rate"] == self.rate and not is_linked and BYTES_MARK not in text

    def normalized(self, cut: Cut) -> Cut:
        if cut["type"] in ("Cut", "MonoCut"):
            cut["type"] = "MultiCut" if isinstance(cut["channel"], list) else "MonoCut"
        if self.rewrites_paths:
            cut = cuts.copy_of(cut)
            published_form.rewrite_paths(cut, self.new_path)
        if not self.keeps_features:
            return self.without_our_resampling(cut)
        return cut

    def new_path(self, path: str) -> str:
        absolute = resolve(path, self.settings.reading.root)
        moved = self.moves.forward(absolute)
        return moved if moved != absolute or self.settings.publishes_absolute_paths else path

    def without_our_resampling(self, cut: Cut) -> Cut:
        """What an earlier run added for its own features must not limit the band of these."""
        recording = cut.get("recording")
        if not recording or (cut.get("features") or {}).get("storage_type") != STORAGE_TYPE:
            return cut
        *earlier, last = recording.get("transforms") or [{"name": ""}]
        if last["name"] != "Resample" or recording["sampling_rate"] == self.rate:
            return cut
        rate = last["kwargs"]["source_sampling_rate"]
        restored = {key: value for key, value in recording.items() if key != "transforms"}
        restored |= {"sampling_rate": rate, "num_samples": cuts.count_samples(recording["duration"], rate)}
        return cut | {"recording": restored | {"transforms": earlier} if earlier else restored}

    def choose_channels(self, cut: Cut) -> list[Cut]:
        if cut["type"] != "MultiCut":
            return [cut]
        channels = cuts.channels_of(cut)
        choice = self.settings.channels
        if choice == "split":
            return [cuts.on_channel(cut, channel, f"{cut['id']}-{channel}") for channel in channels]
        if len(channels) == 1:
            return [cuts.on_channel(cut, channels[0], cut["id"])]
        if choice and choice.isdigit() and int(choice) in channels:
            return [cuts.on_channel(cut, int(choice), cut["id"])]
        return [cut]

    def finished(self, cut: Cut, all_channels: Cut) -> Prepared | Dropped | Unusable:
        if self.trims and all_channels.get("supervisions") and not cut["supervisions"]:
            return Dropped(cut["id"], "channels", "its supervision is on another channel")
        try:
            if cut["type"] in ("MonoCut", "MultiCut"):
                check_recording(cut.get("recording"))
            bare = {
                key: value for key, value in self.without_our_resampling(cut).items() if key != "features"
            }
            loaded, shown = self.mono(bare) if cut["type"] == "MonoCut" else self.composite(bare)
            if self.keeps_features and cut["type"] == "MonoCut":
                shown = cut if "recording" in shown else published_form.without_recording(cut)
        except Reject as reject:
            return Unusable(cut["id"], reject)
        text = cuts.dumps(shown)
        published = published_form.with_bytes_as_links(shown) if BYTES_MARK in text else shown
        if published is not shown or needs_a_closer_look(text):
            published = untrusted.checked(public_copy(published), self.settings.reading.allow_commands)
            if published != shown:
                return Prepared(loaded, cuts.dumps(published))
        return Prepared(loaded, text, is_as_shown=loaded is shown)

    def mono(self, cut: Cut) -> tuple[Cut, Cut]:
        """The cut to load, and the cut to publish."""
        recording = cut["recording"]
        if not recording.get("transforms") and (inner := linked_cut(recording)):
            inner["id"] = cut["id"]
            cut["recording"] = published_form.recording_of_cut(inner, self.rate) | {"id": recording["id"]}
            is_whole = cut["start"] == 0 and cut["duration"] == recording["duration"]
            return self.at_our_rate(inner) if is_whole else cut, cut
        cut = self.at_our_rate(cut)
        if published_form.is_in_memory(cut):  # publishing that audio would copy it
            return cut, published_form.without_recording(cut)
        return cut, cut

    def composite(self, cut: Cut) -> tuple[Cut, Cut]:
        supervisions = cut.get("supervisions") or []
        channels = cut.get("channel")
        if cut["type"] != "MultiCut":
            with blaming_the_cut("read the cut"):
                whole = cuts.to_lhotse(cut)
                has_recording = whole.has_recording
                supervisions = [supervision.to_dict() for supervision in whole.supervisions]
                count = whole.num_channels if cut["type"] == "MixedCut" else 1
            if not has_recording:
                raise Reject("no_audio", "the cut has no recording")
            channels = list(range(count or 1))
        if channels != [0] and self.settings.channels != "mix":
            is_chosen = self.settings.channels and cut["type"] == "MultiCut"
            advice = CHANNELS_ADVICE if cut["type"] == "MultiCut" else "pass --channels mix"
            raise Reject(
                "wrong_channel" if is_chosen else "multi_channel",
                f"the cut has channels {channels}: {advice}",
            )
        return self.at_our_rate(cut), published_form.as_mono_cut(cut, supervisions, self.rate)

    def at_our_rate(self, cut: Cut) -> Cut:
        if "recording" in cut:
            fits = cut["recording"]["sampling_rate"] == self.rate
            return cut if fits else cut | {"recording": cuts.resampled(cut["recording"], self.rate)}
        with blaming_the_cut("read the cut"):
            whole = cuts.to_lhotse(cut)
            return cut if whole.sampling_rate == self.rate else cuts.from_lhotse(whole.resample(self.rate))


def linked_cut(recording: dict[str, Any]) -> Cut | None:
    """The cut that a published mix was made from."""
    if len(recording["sources"]) == 1 and holds_a_cut(recording["sources"][0]):
        source = Source.parse(recording["sources"][0])
        return cuts.cut_in_link(source) if source.kind == "cut" else None
    return None
