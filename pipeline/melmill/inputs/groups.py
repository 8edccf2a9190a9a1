"""An *input group* is some inputs that are read with the same options, and that share a source."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta

from melmill.common import cuts
from melmill.common.cuts import Cut
from melmill.common.origins import SOURCE
from melmill.common.validation import DERIVED

SourceName = Annotated[str, Meta(pattern=r"^\w[\w .+-]{0,99}\Z", description="a name such as week-2")]
Speakers = Literal["same", "separate"]
Take = Literal["audio", "shards", "tables"]

# A dataset from before 0.4 has saved no input, so its published cuts stand for one, under this name.
PUBLISHED_CUTS = "cuts.jsonl.gz"


def no_option(default: Any) -> Any:
    return field(default=default, metadata=DERIVED)


@dataclass(frozen=True)
class InputGroup:
    """The options are those of `melmill run`, and a config may give them for each of its inputs."""

    path: tuple[str, ...] = ()  # A group has none if it came from Python, or if a later one has its paths.
    source: SourceName | None = None
    source_speakers: Speakers | None = None
    audio_root: str | None = None
    split: str | None = None
    subset: str | None = None
    take: Take | None = None
    audio_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None

    # The dataset records these five with each group.
    root: str = no_option("")  # Relative audio paths start here.
    is_appended: bool = no_option(False)
    saved_cuts: str | None = no_option(None)  # The name of the file in inputs/ that has the group's cuts.
    read_digest: str = no_option("")  # A hash of the cuts that the paths gave.
    has_kept_cuts: bool = no_option(False)  # Some of the saved cuts no longer came from the paths.

    # These three say how the present run takes the group.
    is_recorded: bool = no_option(False)  # Its paths may then be gone.
    is_named: bool = no_option(False)  # The command names it.
    takes_cut_set: bool = no_option(False)  # The run's `CutSet` stands in place of its paths.

    def with_source(self, cut: Cut) -> Cut:
        """Puts the source before the ids in a cut, and sets its field `source`."""
        if "tracks" in cut:
            tracks = [track | {"cut": self.with_source(track["cut"])} for track in cut["tracks"]]
            return self.renamed(cut, "id") | {"tracks": tracks}
        cut = self.renamed(cut, "id")
        names = ["id", "recording_id", *(["speaker"] if self.source_speakers == "separate" else [])]
        if cut.get("supervisions"):
            cut["supervisions"] = [self.renamed(one, *names) for one in cut["supervisions"]]
        for part, name in ("recording", "id"), ("features", "recording_id"):
            if cut.get(part):
                cut[part] = self.renamed(cut[part], name)
        own = cuts.fields_of(cut, cuts.common_supervision(cut)).get(SOURCE)
        if own is not None and "start" in cut:
            cut = cuts.with_custom_field(cut, f"original_{SOURCE}", own)
        return cuts.with_custom_field(cut, SOURCE, self.source)

    def renamed(self, holder: dict[str, Any], *names: str) -> dict[str, Any]:
        return holder | {
            name: f"{self.source}/{holder[name]}" for name in names if holder.get(name) not in (None, "")
        }
