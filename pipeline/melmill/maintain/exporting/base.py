"""What the writers of all formats are given, and what they give back."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from melmill.common.cuts import Cut
from melmill.common.storage import StoragePath

Lists = dict[str, bytes]  # This is what one shard adds to the files that all shards share.


class ArrayType(NamedTuple):
    dtype: str
    inner_shape: tuple[int | None, ...]  # This is the shape after the first axis. None is for any size.


class Survey(NamedTuple):
    """What all the cuts have, for the formats in which every shard has the same columns."""

    kinds: dict[str, str]  # These are the kinds of the plain fields, as in `examples.kind_of`.
    arrays: dict[str, ArrayType]
    rates: frozenset[int]  # These are the sampling rates of the exported audio.


class ExportJob(NamedTuple):
    dataset: StoragePath
    outputs: dict[str | None, str]  # These are the folders of its outputs, by their fields.
    audio_root: StoragePath
    target: StoragePath
    audio: str | None  # This is the codec, if the audio is wanted.
    survey: Survey = Survey({}, {}, frozenset())


class Shard(NamedTuple):
    number: int
    cuts: list[Cut]
    folder: Path  # The shard's files are written here, and will be moved to the job's target.


class Written(NamedTuple):
    lists: Lists
    without_audio: int = 0  # These cuts lost their recordings.


class ExportFormat(NamedTuple):
    write: Callable[[ExportJob, Shard], Written]
    codecs: tuple[str, ...] = ("flac", "wav", "opus", "none")  # The first is the default.
    needs_survey: bool = True
    names_its_folder: bool = False  # Its files hold absolute paths, which its readers cannot open in a store.
    # Without audio, it copies a cut's shell commands as they are, and runs none.
    keeps_commands: bool = False
    # This is called once all shards are written, with the folder of the shared files.
    finish: Callable[[ExportJob, Path], None] | None = None
