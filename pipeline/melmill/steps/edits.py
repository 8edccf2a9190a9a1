"""Applies people's corrections to the cuts. `--edits` puts this step after the last one that makes cuts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from melmill.common import cuts
from melmill.common.channels import each_channel, has_channels, named_channels, with_channel_supervisions
from melmill.common.cuts import Cut
from melmill.common.secret_urls import is_transcript_field
from melmill.common.transcripts import TEXT_MODEL, Supervision, has_text
from melmill.common.validation import DERIVED
from melmill.steps.base import Filtered, Step, Used
from melmill.steps.edit_files import Corrections, Values, is_same, values_of

EDITED = "edited"  # The supervisions of a corrected cut have this custom field.


@dataclass(frozen=True)
class Edits(Step):
    name = "edits"
    file_name = "edits.parquet"

    digest: str = ""  # It stands for the corrections wherever runs are compared.
    corrections: Corrections = field(default=Corrections({}, {}), repr=False, compare=False, metadata=DERIVED)
    affixes: str = field(default="", metadata=DERIVED)  # This pattern matches what the id of a copy adds.
    splits_channels: bool = field(default=False, metadata=DERIVED)
    keeps_channels: bool = field(default=False, metadata=DERIVED)

    @property
    def gives(self) -> set[str]:
        return {EDITED, *(name for values in self.corrections.of_cuts.values() for name in values)} - {"drop"}

    def key_of(self, cut_id: Any) -> str:
        """Returns the id that a cut shares with its augmented copies."""
        return re.sub(self.affixes, "", str(cut_id)) if self.affixes else str(cut_id)

    def apply(self, cut: Cut) -> Iterator[Any]:
        names = {str(one.get("speaker")) for one in cuts.supervisions_of(cut)}
        if self.splits_channels and cut["type"] == "MultiCut":
            *dropped, cut = self.before_splitting(cut)
            yield from dropped
        else:
            cut = self.as_one(cut)
        if isinstance(cut, dict):
            names |= {str(one.get("speaker")) for one in cuts.supervisions_of(cut)}
            cut = with_supervisions(cut, self.renamed) if self.corrections.speakers else cut
        yield from map(Used, names & self.corrections.speakers.keys())
        if cut:
            yield cut

    def edit_of(self, cut: Cut) -> Values:
        return self.corrections.of_cuts.get(self.key_of(cut["id"]), {})

    def as_one(self, cut: Cut) -> Any:
        """Corrects a cut, and then any channels that stay together. Dropping one of those drops the cut."""
        by_channel = self.keeps_channels and has_channels(cut)
        edits = list(map(self.edit_of, named_channels(cut))) if by_channel else []
        if any(values.get("drop") == "yes" for values in (self.edit_of(cut), *edits)):
            return dropped_cut(cut)
        cut = corrected(cut, self.edit_of(cut))
        if not any(edits):
            return cut
        return with_channel_supervisions(cut, list(map(corrected, each_channel(cut), edits)))

    def renamed(self, supervision: Supervision) -> Supervision:
        name = self.corrections.speakers.get(str(supervision.get("speaker")))
        return supervision | {"speaker": name} if name else supervision

    def before_splitting(self, cut: Cut) -> list[Any]:
        """Corrects each channel of a cut that is yet to be split.

        Unlike kept channels, each is dropped alone.

        Returns the dropped channels, and then a cut of the others or None.
        """
        each = named_channels(cut)
        edits = list(map(self.edit_of, each))
        if not any(edits):
            return [cut]
        dropped = [dropped_cut(one) for one, values in zip(each, edits) if values.get("drop") == "yes"]
        kept = [corrected(one, values) for one, values in zip(each, edits) if values.get("drop") != "yes"]
        rest = {
            "channel": [one["channel"] for one in kept],
            "supervisions": [own for one in kept for own in one["supervisions"]],
        }
        return [*dropped, cut | rest if kept else None]


def dropped_cut(cut: Cut) -> Any:
    return Filtered(cut, "an edit drops it")


def with_supervisions(cut: Cut, change: Any) -> Cut:
    """Changes each supervision of a cut or of its tracks."""
    if "tracks" in cut:
        return cut | {
            "tracks": [one | {"cut": with_supervisions(one["cut"], change)} for one in cut["tracks"]]
        }
    return cut | {"supervisions": list(map(change, cut.get("supervisions") or ()))}


def corrected(cut: Cut, values: Values) -> Cut:
    present = values_of(cut) if values else {}
    changes = {
        name: values[name] for name in present if name in values and not is_same(values[name], present[name])
    }
    if not changes:
        return cut
    if "text" in changes or not any(cuts.supervisions_of(cut)):
        cut = with_one_text(cut, changes.pop("text", None))

    def change(one: Supervision) -> Supervision:
        return one | changes | {"custom": (one.get("custom") or {}) | {EDITED: True}}

    return with_supervisions(cut, change)


def with_one_text(cut: Cut, text: str | None) -> Cut:
    """Gives a cut one supervision with a text, in place of those that had one.

    A mix gets it on its first track.
    """
    if "tracks" in cut:
        first = next(at for at, track in enumerate(cut["tracks"]) if track["type"] != "PaddingCut")
        tracks = (
            one | {"cut": with_one_text(one["cut"], text) if at == first else without_texts(one["cut"])}
            for at, one in enumerate(cut["tracks"])
        )
        return cut | {"tracks": list(tracks)}
    others = cut.get("supervisions") or []
    texts = list(filter(has_text, others))
    common = cuts.common_supervision(cut | {"supervisions": texts or others})
    place = {
        "id": cut["id"],
        "recording_id": (cut.get("recording") or cut)["id"],
        "channel": cut.get("channel", 0),
    }
    own = place | {name: value for name, value in without_text(common).items() if value is not None}
    own |= {"start": 0, "duration": cut["duration"]} | ({"text": text} if text else {})
    turns = [without_text(one) for one in others if one.get("speaker") != own.get("speaker")]
    return without_text(cut) | {"supervisions": [own, *turns]}


def without_texts(cut: Cut) -> Cut:
    return with_supervisions(cut, without_text)


def without_text(holder: dict[str, Any]) -> dict[str, Any]:
    """Returns a cut or a supervision without what holds only for its earlier text."""
    custom = (holder.get("custom") or {}).items()
    kept = {
        name: value for name, value in custom if not (is_transcript_field(name) or name.endswith(TEXT_MODEL))
    }
    own = {name: value for name, value in holder.items() if name not in ("text", "alignment", "custom")}
    return own | {"custom": kept} if kept else own
