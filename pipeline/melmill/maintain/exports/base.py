"""What the writers of all formats are given, and what they give back."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from melmill.common.cuts import Cut
from melmill.common.storage import StoragePath
from melmill.dataset.versions import Version
from melmill.steps.text import Text

Lists = dict[str, bytes]  # One shard adds these bytes to the files that all shards share.


class ArrayType(NamedTuple):
    dtype: str
    inner_shape: tuple[int | None, ...]  # The shape leaves out the first axis. None is for any size.


class Columns(NamedTuple):
    """What all the cuts have, for the formats in which every shard has the same columns."""

    kinds: dict[str, str]  # Each plain field has a kind, as in `examples.kind_of`.
    arrays: dict[str, ArrayType]
    rates: frozenset[int]  # The exported audio has these sampling rates.
    written_by_models: int = 0  # These two count cuts.
    edited: int = 0


class ExportJob(NamedTuple):
    version: Version
    outputs: dict[str | None, str]  # Each output has its folder here, by its field.
    audio_root: StoragePath
    target: StoragePath
    audio: str | None  # If the audio is wanted, it gets this codec.
    keeps_original_text: bool
    text_steps: tuple[Text, ...]  # These steps have made replacements in the transcripts.
    has_filtered_cuts: bool
    split: str | None = None  # The split that is being written, under a name that any file may have.
    survey: Any = None  # The format's `Surveyor` has found this.


class Surveyor(NamedTuple):
    """Looks at all the cuts first, for a format in which the shards must agree."""

    of_shard: Callable[[ExportJob, list[Cut]], Any]
    join: Callable[[Iterable[Any]], Any]


class Shard(NamedTuple):
    number: int
    cuts: list[Cut]
    folder: Path  # The shard's files are written here, and will be moved to the job's target.


class Written(NamedTuple):
    lists: Lists
    without_audio: int = 0  # These cuts lost their recordings.


class Exported(NamedTuple):
    cuts: int = 0
    seconds: float = 0.0
    without_audio: int = 0

    def plus(self, other: "Exported") -> "Exported":
        return Exported(
            self.cuts + other.cuts, self.seconds + other.seconds, self.without_audio + other.without_audio
        )


class ExportFormat(NamedTuple):
    write: Callable[[ExportJob, Shard], Written]
    surveyor: Surveyor | None = None
    codecs: tuple[str, ...] = ("flac", "wav", "opus")
    has_audio_by_default: bool = True  # Otherwise it has audio only where the dataset stores a waveform.
    names_its_folder: bool = False  # Its files hold absolute paths, which its readers cannot open in a store.
    # Without audio of its own, a cut keeps its recording. A shell command is then copied, and not run.
    keeps_recordings: bool = False
    names_splits: bool = False  # Its files have their split in their names. Otherwise each gets a folder.
    finish_split: Callable[[Path], None] | None = None  # It takes the folder that has a split's lists.
    # Once all splits are written, it is called with the export's folder and with the totals of each split.
    finish: Callable[[ExportJob, Path, dict[str | None, Exported]], None] | None = None
