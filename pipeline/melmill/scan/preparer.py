"""Makes of a manifest's cut the cuts to compute, and says how each is to be published."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from melmill.common import cuts, untrusted
from melmill.common.channels import KEEP, each_channel, has_channels
from melmill.common.cut_rates import linked_cut, recording_of_cut
from melmill.common.cut_times import with_words_from_its_start
from melmill.common.cuts import Cut
from melmill.common.errors import Reject
from melmill.common.lhotse_faults import blaming_the_cut
from melmill.common.secret_urls import public_copy
from melmill.common.sources import absolute_path, holds_a_cut
from melmill.dataset.keys import STORAGE_TYPE
from melmill.inputs.chunks import Item
from melmill.inputs.new_cuts import REJECTED, SKIPPED
from melmill.scan import published_form
from melmill.scan.apply_steps import Dropped, apply_steps
from melmill.scan.channel_choice import CENTRE, CHANNELS_ADVICE, separate_channels, with_kept_channels
from melmill.scan.cut_checks import check_fields, check_recording
from melmill.scan.input_facts import InputFacts
from melmill.scan.moves import Moves
from melmill.scan.plain_cuts import BYTES_MARK, needs_a_closer_look
from melmill.scan.settings import ScanSettings
from melmill.steps.base import Unusable
from melmill.steps.trim_to_supervisions import TrimToSupervisions


class Prepared(NamedTuple):
    to_load: Cut  # The audio loads from this cut, at its own sampling rate.
    published: Cut
    json: bytes  # The JSON is `published`, as a line of cuts.jsonl.gz.
    channels: Sequence[Cut] = ()  # If the channels stay together, each one's audio loads from its cut here.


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
            chosen = (
                [self.together(cut)]
                if self.settings.keeps_channels
                else separate_channels(cut, self.settings)
            )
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

    def together(self, cut: Cut) -> Cut:
        """Returns a MultiCut of the channels to keep. A mix or padding has one channel."""
        if "channel" not in cut:
            whole, mono = self.composite(cut)
            cut = mono | {"recording": recording_of_cut(whole, cuts.rate_of(whole))}
        return with_kept_channels(cut, self.settings.channels or KEEP)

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
