"""Makes of a manifest's cut the cuts to compute, and says how each is to be published."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from melmill.audio.centre import centre_of
from melmill.common import cuts, untrusted
from melmill.common.channels import KEEP, channels_under, each_channel, has_channels, on_channel, on_channels
from melmill.common.cut_rates import linked_cut, recording_of_cut
from melmill.common.cut_times import with_words_from_its_start
from melmill.common.cuts import Cut
from melmill.common.errors import Refused, Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.common.secret_urls import public_copy
from melmill.common.sources import absolute_path, holds_a_cut
from melmill.dataset.keys import STORAGE_TYPE
from melmill.inputs.chunks import Item
from melmill.inputs.new_cuts import REJECTED, SKIPPED
from melmill.scan import published_form
from melmill.scan.apply_steps import Dropped, apply_steps
from melmill.scan.input_facts import InputFacts
from melmill.scan.moves import Moves
from melmill.scan.plain_cuts import BYTES_MARK, needs_a_closer_look
from melmill.scan.settings import ScanSettings
from melmill.steps.base import Unusable
from melmill.steps.trim_to_supervisions import TrimToSupervisions

TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
TIMES = {"MixedCut": (), REJECTED: (), SKIPPED: (), "PaddingCut": ("duration",)}
CHANNELS_ADVICE = "pass --channels with mean, mix, split, keep, centre, or one of them"
CENTRE = ("centre", "center")
BY_CHANNEL = (*cuts.STREAMABLE, "Tempo")  # These transforms change a channel as they would change it alone.


class Prepared(NamedTuple):
    to_load: Cut  # The audio loads from this cut, at its own sampling rate.
    published: Cut
    json: bytes  # The JSON is `published`, as a line of cuts.jsonl.gz.
    channels: Sequence[Cut] = ()  # If the channels stay together, each one's audio loads from its cut here.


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
    if kind in ("MonoCut", "MultiCut", "Cut") and not all(map(is_channel, cuts.channels_of(cut))):
        raise Refused("channel must be a whole number, or a list of them")
    if not all(isinstance(supervision, dict) for supervision in cut.get("supervisions") or ()):
        raise Refused("supervisions must be a list of JSON objects")


def is_channel(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def check_recording(recording: Any) -> None:
    if not recording:
        raise Reject("no_audio", "the cut has no recording")
    if type(recording["sampling_rate"]) not in (int, float) or not 1 <= recording["sampling_rate"] <= 1e7:
        raise Refused("the recording's sampling_rate must be a number from 1 to 10,000,000")
    if type(recording["id"]) not in (str, int) or not math.isfinite(recording["duration"]):
        raise Refused("the recording needs an id, and a duration in seconds")


class Preparer:
    def __init__(self, settings: ScanSettings, facts: InputFacts) -> None:
        """The seconds that each step keeps are added to the `facts`."""
        self.settings = settings
        self.facts = facts
        self.steps = [
            (at, settings.steps[at].with_channels(settings.channels)) for at in settings.present_pass
        ]
        self.trims = any(isinstance(step, TrimToSupervisions) for _, step in self.steps)
        self.moves = Moves(settings.moved_audio)
        self.rewrites_paths = settings.makes_paths_absolute or bool(settings.moved_audio)
        self.changes_cuts = bool(self.steps) or self.rewrites_paths or settings.stores_audio
        self.changes_cuts |= not settings.is_last_pass or settings.keeps_channels

    def prepare(self, item: Item) -> Iterator[Prepared | Dropped | Unusable]:
        check_fields(cut := item.value)
        if cut["type"] == REJECTED:
            yield Unusable(cut["id"], Reject(cut["reason"], cut["message"], cut["source"]))
        elif cut["type"] == SKIPPED:
            yield Dropped(cut["id"], cut["rule"], cut["message"])
        elif item.text and self.needs_nothing(cut, item.text):
            yield Prepared(cut, cut, item.text)
        else:
            for result in apply_steps(
                self.steps, self.normalized(item.exact()), self.facts, self.settings.has_splits
            ):
                yield from self.with_chosen_channels(result) if isinstance(result, dict) else [result]

    def with_chosen_channels(self, cut: Cut) -> Iterator[Prepared | Dropped | Unusable]:
        try:
            chosen = self.choose_channels(cut)
        except Reject as reject:
            yield Unusable(cut["id"], reject)
        else:
            yield from (self.finished(one, cut) for one in chosen)

    def needs_nothing(self, cut: Cut, text: bytes) -> bool:
        """Returns whether a cut can be published as its own line, with only the features added."""
        if self.changes_cuts or cut["type"] != "MonoCut" or "features" in cut:
            return False
        if needs_a_closer_look(text):
            return False
        if not (recording := cut.get("recording")) or not isinstance(cut["channel"], int):
            return False
        check_recording(recording)
        is_linked = any(map(holds_a_cut, recording["sources"]))
        return not is_linked and BYTES_MARK not in text

    def normalized(self, cut: Cut) -> Cut:
        if cut["type"] in ("Cut", "MonoCut"):
            cut["type"] = "MultiCut" if isinstance(cut["channel"], list) else "MonoCut"
        if self.rewrites_paths:
            cut = cuts.copy_of(cut)
            published_form.rewrite_paths(cut, self.new_path)
        # Conditions must not see the other channels. Trimming must, so that their supervisions get listed.
        if self.settings.keeps_channels and has_channels(cut) and not self.trims:
            cut = self.together(cut)
        rate = self.settings.features_rate
        keeps_its_rate = rate in (None, (cut.get("recording") or {}).get("sampling_rate"))
        return cut if keeps_its_rate else without_our_resampling(cut)

    def new_path(self, path: str) -> str:
        absolute = absolute_path(path, self.settings.reading.root)
        moved = self.moves.forward(absolute)
        return moved if moved != absolute or self.settings.makes_paths_absolute else path

    def choose_channels(self, cut: Cut) -> list[Cut]:
        if self.settings.keeps_channels:
            return [self.together(cut)]
        if cut["type"] != "MultiCut" or self.settings.leaves_channels:
            return [cut]
        channels = cuts.channels_of(cut)
        choice = self.settings.channels
        if choice == "split":
            return [self.split_off(cut, channel) for channel in channels]
        if len(channels) == 1:
            return [on_channel(cut, channels[0], cut["id"])]
        if choice in CENTRE and len(channels) != 2 and cut.get("recording"):
            choice = str(centre_of(cut, self.settings.reading.root, self.settings.reading.scan_id))
        if choice and choice.isdigit() and int(choice) in channels:
            return [on_channel(cut, int(choice), cut["id"])]
        return [cut]

    def together(self, cut: Cut) -> Cut:
        """Returns a MultiCut of the channels to keep. A cut of one channel, or a mix, keeps that one."""
        if "channel" not in cut:
            whole, mono = self.composite(cut)
            cut = mono | {"recording": recording_of_cut(whole, cuts.rate_of(whole))}
        if not has_channels(cut):
            own = [one | {"channel": cut["channel"]} for one in cut.get("supervisions") or ()]
            cut = cut | {"supervisions": own}
        present = cuts.channels_of(cut)
        choice = self.settings.channels or KEEP
        wanted = present if choice == KEEP or len(present) == 1 else list(map(int, choice.split(",")))
        if not present or not set(wanted) <= set(present):
            raise Reject("wrong_channel", f"the cut has channels {present}: {CHANNELS_ADVICE}")
        for transform in (cut.get("recording") or {}).get("transforms") or ():
            if transform["name"] not in BY_CHANNEL and len(wanted) > 1:
                fault = f"its transform {transform['name']} may join its channels"
                raise Reject("multi_channel", f"{fault}: pass --channels mean or --channels split")
        # Lhotse loads the channels in the recording's order, whatever the cut's.
        listed = (
            one for source in (cut.get("recording") or {}).get("sources", ()) for one in source["channels"]
        )
        return on_channels(cut, [one for one in dict.fromkeys([*listed, *wanted]) if one in wanted])

    def split_off(self, cut: Cut, channel: int) -> Cut:
        # A cut later gets its supervision's id, which two channels must not share.
        if self.settings.trims_later:
            supervisions = [
                one | {"id": f"{one['id']}-{channel}"} if len(channels_under(one)) > 1 else one
                for one in cut.get("supervisions") or ()
            ]
            cut = cut | {"supervisions": supervisions}
        return on_channel(cut, channel, f"{cut['id']}-{channel}")

    def finished(self, cut: Cut, all_channels: Cut) -> Prepared | Dropped | Unusable:
        if self.trims and all_channels.get("supervisions") and not cut["supervisions"]:
            return Dropped(cut["id"], "channels", "its supervision is on another channel", cut)
        try:
            if cut["type"] in ("MonoCut", "MultiCut"):
                check_recording(cut.get("recording"))
            bare = {key: value for key, value in without_our_resampling(cut).items() if key != "features"}
            is_direct = cut["type"] == "MonoCut" or self.settings.keeps_channels
            channels = (
                [self.mono(one)[0] for one in each_channel(bare)] if self.settings.keeps_channels else []
            )
            to_load, published = self.mono(bare) if is_direct else self.composite(bare)
            if not self.settings.is_last_pass:
                return self.for_next_pass(cut, to_load, published)._replace(channels=channels)
            if not self.settings.features_rate and is_direct:
                published = cut if "recording" in published else published_form.without_recording(cut)
            if self.settings.stores_audio:
                published = published_form.for_stored_audio(published, to_load)
        except Reject as reject:
            return Unusable(cut["id"], reject)
        text = cuts.dumps(published)
        safe = published_form.with_bytes_as_links(published) if BYTES_MARK in text else published
        if safe is not published or needs_a_closer_look(text):
            safe = untrusted.checked(public_copy(safe), self.settings.reading.allow_commands)
            if safe != published:
                return Prepared(to_load, safe, cuts.dumps(safe), channels)
        return Prepared(to_load, published, text, channels)

    def mono(self, cut: Cut) -> tuple[Cut, Cut]:
        """Returns the cut from which the audio loads, and the cut to publish."""
        recording = cut["recording"]
        if inner := linked_cut(recording):
            inner["id"] = cut["id"]
            cut["recording"] = recording_of_cut(inner, cuts.rate_of(inner)) | {"id": recording["id"]}
            is_whole = cut["start"] == 0 and cut["duration"] == recording["duration"]
            return inner if is_whole else cut, cut
        if published_form.is_in_memory(cut):  # Publishing that audio would copy it into the manifest.
            return cut, published_form.without_recording(cut)
        return cut, cut

    def composite(self, cut: Cut) -> tuple[Cut, Cut]:
        """Does what `mono` does, for a mix, padding, or a cut of several channels."""
        timed = with_words_from_its_start(cut)
        supervisions = timed.get("supervisions") or []
        channels: Any = cut.get("channel")
        if cut["type"] != "MultiCut":
            with blaming_the_cut("read the cut"):
                whole = cuts.to_lhotse(timed)
                has_recording = whole.has_recording
                supervisions = [supervision.to_dict() for supervision in whole.supervisions]
                count = whole.num_channels if cut["type"] == "MixedCut" else 1
            if not has_recording:
                raise Reject("no_audio", "the cut has no recording")
            channels = list(range(count or 1))
        choice = "mean" if self.settings.channels in CENTRE and len(channels) == 2 else self.settings.channels
        if channels != [0] and choice not in ("mix", "mean") and not self.settings.leaves_channels:
            is_chosen = self.settings.channels and cut["type"] == "MultiCut"
            advice = (
                CHANNELS_ADVICE if cut["type"] == "MultiCut" else "pass --channels mean or --channels mix"
            )
            reason = "wrong_channel" if is_chosen else "multi_channel"
            raise Reject(reason, f"the cut has channels {channels}: {advice}")
        if choice == "mean" and len(channels) > 1:
            cut = with_volume(cut, 1 / len(channels))
        return cut, published_form.as_mono_cut(cut, supervisions)

    def for_next_pass(self, cut: Cut, to_load: Cut, published: Cut) -> Prepared:
        """Hands a cut on as it is. To hold a label, a mix or padding first becomes a cut of one recording."""
        for step in self.settings.before_next_pass:
            step.check_cut(published)
            if step.divides_cuts:
                break
        is_labelled = any(step.attaches for step in self.settings.before_next_pass)
        if "recording" not in cut and is_labelled:
            cut = published | {"recording": recording_of_cut(to_load, cuts.rate_of(to_load))}
        return Prepared(to_load, dict(published), cuts.dumps(cut))


def with_volume(cut: Cut, factor: float) -> Cut:
    """Adds Lhotse's `Volume` to the transforms of a mix, or of any other cut's recording."""
    holder = cut.get("recording", cut)
    transforms = [*(holder.get("transforms") or ()), {"name": "Volume", "kwargs": {"factor": factor}}]
    changed = holder | {"transforms": transforms}
    return changed if holder is cut else cut | {"recording": changed}


def without_our_resampling(cut: Cut) -> Cut:
    """Removes the resampling that an earlier run added for its features, which would limit the bandwidth."""
    recording = cut.get("recording")
    if not recording or (cut.get("features") or {}).get("storage_type") != STORAGE_TYPE:
        return cut
    *earlier, last = recording.get("transforms") or [{"name": ""}]
    if last["name"] != "Resample":
        return cut
    rate = last["kwargs"]["source_sampling_rate"]
    restored = {key: value for key, value in recording.items() if key != "transforms"}
    restored |= {"sampling_rate": rate, "num_samples": cuts.count_samples(recording["duration"], rate)}
    return cut | {"recording": restored | {"transforms": earlier} if earlier else restored}
