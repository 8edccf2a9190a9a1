"""Every option of every command. The flags, the keys of a config and `melmill.run` are derived from these.

Each class is a group in the help. An option's first type is the one that its value is converted to. The other
types tell editors what else `melmill.run` accepts.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from melmill.config.flags import at_least, like, option, step_flag, switch, tuning, up_to
from melmill.dataset.measures import MEASURES
from melmill.inputs.groups import SourceName, Speakers, Take
from melmill.labels.align import Align
from melmill.labels.diarize import Diarize
from melmill.labels.score import Score
from melmill.labels.segment import Segment
from melmill.labels.segment_text import SegmentText
from melmill.labels.transcribe import Transcribe
from melmill.steps.cut_into_windows import CutIntoWindows
from melmill.steps.drop_duplicates import DropDuplicates
from melmill.steps.drop_overlap import DropOverlap
from melmill.steps.filter_audio import FilterAudio
from melmill.steps.filter_duration import FilterDuration
from melmill.steps.filter_fields import Filter
from melmill.steps.holdout import Holdout
from melmill.steps.normalize_loudness import NormalizeLoudness
from melmill.steps.perturb_speed import PerturbSpeed
from melmill.steps.perturb_volume import PerturbVolume
from melmill.steps.resample import Resample
from melmill.steps.shuffle import Shuffle
from melmill.steps.speaker_hours import SpeakerHours
from melmill.steps.text import Text
from melmill.steps.trim_to_supervision_groups import TrimToSupervisionGroups
from melmill.steps.trim_to_supervisions import TrimToSupervisions

Path = str | os.PathLike[str]
PoolSize = Annotated[str, like(r"[1-9]\d{0,5}(:[1-9]\d{0,5})?", "a count, or MIN:MAX")]
ShardHours = Annotated[float, up_to(100)]
Channels = Annotated[
    str,
    like(
        r"mix|mean|split|keep|cent(re|er)|\d{1,4}(,\d{1,4}){0,999}",
        "mix, mean, split, keep, centre, a channel's number, or several such as 0,2",
    ),
]
Move = Annotated[str, like(r"[^=]+=.+", "OLD_PREFIX=NEW_PREFIX")]
Allowance = Annotated[str, like(r"\d{1,12}|\d{1,3}(\.\d+)?%", "a count, or a share such as 0.1%")]


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Datasets and tables."""

    split: str | None = option(
        "NAME|all", "which of the splits in a dataset's folder to take; all keeps them apart"
    )
    subset: str | None = option("NAME|all", "which of its configurations to take, such as a language")
    take: Take | None = option("audio|shards|tables", "what to read in a folder that has several of these")
    audio_column: str | None = option("NAME", "the column that has the audio, if that is in doubt")
    text_column: str | int | None = option(
        "NAME|N|none",
        "the column that has the transcript, or its number; or the subtitles' language, or a tier",
    )
    id_column: str | None = option(
        "NAME|none", "the column that has the id; with none, file names are the ids"
    )


@dataclass(frozen=True, kw_only=True)
class GrowthOptions:
    """Adding to a dataset."""

    append: bool = switch("add the inputs to those that the dataset has, with its steps and outputs")
    source: SourceName | None = option("NAME", "put NAME/ before the inputs' ids, and set the field source")
    source_speakers: Speakers | None = option(
        "same|separate", "whether a speaker's name that another source uses too means the same person"
    )


@dataclass(frozen=True, kw_only=True)
class EditOptions:
    """Corrections."""

    edits: Sequence[Path] | Path = option(
        "FILE",
        "correct texts, speakers and languages, or drop cuts; the dataset keeps these",
        (),
        repeats=True,
    )
    drop_stale_edits: bool = switch("let go of the corrections whose cuts or speakers no longer exist")


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """Features."""

    features: Any = option(
        "NAME|FILE",
        "the main features: a name that `melmill features` lists, a file, or none",
        "fbank",
        is_raw=True,
    )
    set: Mapping[str, Any] | Sequence[str] = option(
        "KEY=VALUE",
        "change an option: mel_opts.num_bins=40, a field's codes.codebooks=8, or a step's segment.max=20",
        (),
        is_raw=True,
        repeats=True,
    )
    encoding: Literal["compact", "float16", "float32"] | None = option(
        "NAME", "compact, float16 or float32, for the main features (default: what suits them)"
    )
    field: str | Sequence[str] = option(
        "NAME[=EXTRACTOR]",
        "also store an extractor's result as a field; with only a NAME, store --features as that",
        (),
        is_raw=True,
        repeats=True,
    )
    # Only a config or Python can map names to extractors.
    fields: Mapping[str, Any] | None = option(None, "", is_raw=True)
    allow_code: bool = switch("run the python: code that a config or a file names")
    replace: bool = switch(
        "allow other outputs, definitions or encodings than the dataset has, or another corpus"
    )
    recompute: Sequence[str] | str = option(
        "NAME", "compute this output or label again, whatever its fingerprints say", (), repeats=True
    )


@dataclass(frozen=True, kw_only=True)
class AudioOptions:
    """Audio."""

    audio_root: Path | None = option(
        "DIR", "where relative audio paths start (default: the current directory)"
    )
    moved_audio: Sequence[Move] | Mapping[Path, Path] = option(
        "OLD=NEW", "the audio under the prefix OLD is now under NEW, unchanged", (), repeats=True
    )
    trust_stored: bool = switch("reuse stored cuts without looking at their audio, which may be gone")
    channels: Channels | int | Sequence[int] | None = option(
        "mix|mean|split|keep|centre|N[,N]", "what to do with a cut that has several channels"
    )
    allow_commands: bool = switch("run the shell commands that the manifest names as sources")
    max_rejects: Allowance | int = tuning("N|P%", "exit with 0 despite this many rejects", "0")
    decode_timeout: Annotated[float, up_to(86400)] = tuning(
        "SECONDS", "reject a cut whose decoder or extractor stands still this long", 120.0
    )


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """Steps, applied in this order."""

    diarize: bool = step_flag(Diarize, None, None, "find who speaks when, with one id for each person")
    segment_text: Path = step_flag(
        SegmentText, "model", "MODEL", "cut recordings at the sentences of their texts, with a CTC model"
    )
    segment: bool = step_flag(Segment, None, None, "divide recordings into cuts of speech, with Silero VAD")
    trim_to_supervisions: bool = step_flag(TrimToSupervisions, None, None, "make one cut of each supervision")
    trim_to_supervision_groups: float = step_flag(
        TrimToSupervisionGroups,
        "max_pause",
        "PAUSE",
        "make one cut of supervisions at most PAUSE seconds apart",
    )
    max_group_duration: float = step_flag(
        TrimToSupervisionGroups, "max_duration", "SECONDS", "divide longer groups between their supervisions"
    )
    cut_into_windows: float = step_flag(CutIntoWindows, "duration", "SECONDS", "divide cuts into windows")
    min_duration: float = step_flag(FilterDuration, "min", "SECONDS", "drop shorter cuts")
    max_duration: float = step_flag(FilterDuration, "max", "SECONDS", "drop longer cuts")
    text_unicode: str = step_flag(Text, "unicode", "FORM", "normalize transcripts to NFC, NFD, NFKC or NFKD")
    text_case: str = step_flag(Text, "case", "lower|upper", "change the case of transcripts")
    text_replace: Sequence[str] = step_flag(
        Text, "replace", "REGEX=>TEXT", "replace in transcripts; the original stays in original_text", True
    )
    filter: Sequence[str] = step_flag(
        Filter, "keep", "CONDITION", "keep the cuts for which it holds, such as 'dnsmos >= 3'", True
    )
    filter_audio: Sequence[str] = step_flag(
        FilterAudio,
        "keep",
        "CONDITION",
        f"keep by {', '.join(MEASURES)}, such as 'silence < 0.8'",
        True,
    )
    drop_overlap: Path | Sequence[Path] = step_flag(
        DropOverlap, "datasets", "DATASET", "drop the cuts whose audio that dataset also holds", True
    )
    drop_duplicates: bool = step_flag(
        DropDuplicates, None, None, "keep only the first cut with the same audio"
    )
    score: Any = step_flag(
        Score,
        "kind",
        "KIND",
        "label cuts with dnsmos, audio or python:MODULE:FUNCTION; conditions can use labels",
        True,
    )
    transcribe: Path = step_flag(
        Transcribe, "model", "MODEL", "transcribe cuts with Whisper, Parakeet or another recognizer"
    )
    align: Path = step_flag(Align, "model", "MODEL", "find the times of the words with a CTC model")
    min_speaker_hours: float = step_flag(
        SpeakerHours, "min", "HOURS", "drop the speakers who have less audio"
    )
    max_speaker_hours: float = step_flag(SpeakerHours, "max", "HOURS", "keep at most so much of each speaker")
    holdout: Sequence[str] | str = step_flag(
        Holdout, "sizes", "NAME=SIZE,...", "set splits aside, such as dev=2h,test=5%%; the rest is train"
    )
    holdout_by: str = step_flag(
        Holdout, "by", "FIELD", "keep each value in one split (default: the speaker, or else the recording)"
    )
    resample: int = step_flag(Resample, "sampling_rate", "RATE", "resample before the speed copies are made")
    normalize_loudness: float = step_flag(
        NormalizeLoudness, "target", "LUFS", "scale each cut to this loudness"
    )
    perturb_speed: Sequence[float] | str = step_flag(
        PerturbSpeed, "factors", "FACTORS", "add copies at other speeds, such as 0.9,1.1"
    )
    perturb_volume: Sequence[float] | str = step_flag(
        PerturbVolume, "factors", "FACTORS", "add copies at other volumes, such as 0.5,2"
    )
    shuffle: int = step_flag(Shuffle, "seed", "SEED", "publish the cuts in a random order")


@dataclass(frozen=True, kw_only=True)
class ExecutorOptions:
    """Where the work runs."""

    executor: Literal["auto", "ray", "local"] = tuning(
        "NAME", "ray, local, or auto, which is local for up to a minute's work", "auto"
    )
    address: str | None = tuning(
        "ADDRESS",
        "the Ray cluster: HOST:PORT, auto or local (default: the job's, RAY_ADDRESS, or an embedded one)",
    )


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """Workers."""

    backend: Literal["auto", "native", "torch", "kaldifeat"] = tuning(
        "NAME", "who computes a front end: auto, native, torch or kaldifeat", "auto"
    )
    device: Literal["auto", "cpu", "cuda"] = tuning(
        "NAME", "cpu, cuda, or auto, which uses GPUs for models and CPUs for the mel kernel", "auto"
    )
    workers: PoolSize | int | None = tuning("N|MIN:MAX", "the number of CPU workers (default: one per CPU)")
    gpu_workers: PoolSize | int | None = tuning(
        "N|MIN:MAX", "the number of GPU workers (default: as many as fit)"
    )
    gpu_fraction: Annotated[float, up_to(1)] = tuning(
        "SHARE", "each GPU worker's share of a GPU and its memory", 0.5
    )
    batch_seconds: Annotated[float, up_to(3600)] | None = tuning(
        "SECONDS", "the audio in one call of the kernel (default: 60, or 1200 on a GPU)"
    )
    chunk_size: Annotated[int, at_least(1)] | None = tuning(
        "FRAMES", "the frames that kaldifeat computes at once"
    )
    shard_hours: ShardHours = tuning("HOURS", "the most audio in one shard", 2.0)


@dataclass(frozen=True)
class RunOptions(
    WorkerOptions,
    ExecutorOptions,
    StepOptions,
    AudioOptions,
    FeatureOptions,
    EditOptions,
    GrowthOptions,
    InputOptions,
):
    """Compute what is missing, then publish."""

    inputs: Sequence[Path] | Path | Iterable[Any] = option(
        "INPUT",
        "manifests, corpus files or folders, or patterns (default: those that the dataset records)",
        (),
        is_positional=True,
        repeats=True,
        is_raw=True,
    )
    output: Path | None = option("DATASET", "the dataset's folder or URL", short="-o")
    _: KW_ONLY
    config: Path | None = option(
        "NAME|FILE", "any of these options as YAML, or a recipe such as librispeech; flags override it"
    )
    # Only a config or Python can list steps.
    steps: Sequence[str | Mapping[str, Any]] = option(None, "", (), is_raw=True)
    leave_shards: bool = switch("rewrite no shard, although shards/ then holds unpublished rows too")
    dry_run: bool = switch("say what would be computed and why, and write nothing")
    quiet: bool = switch("show no progress")


@dataclass(frozen=True)
class FeaturesOptions:
    """List what --features takes."""


@dataclass(frozen=True)
class DatasetOptions:
    dataset: str = option("DATASET", "the dataset's folder or URL", is_positional=True)


@dataclass(frozen=True)
class VersionOptions(DatasetOptions):
    version: str | None = option("N|TAG", "the version to take (default: the latest)")


@dataclass(frozen=True)
class StatusOptions(DatasetOptions):
    """Show totals, versions, rejects and past runs."""

    config: bool = switch("print the latest version's recipe as a config instead")


@dataclass(frozen=True)
class TagOptions(VersionOptions):
    """Name a version, which compact then keeps."""

    name: str = option("NAME", "the tag", is_positional=True)
    delete: bool = switch("remove the tag")


@dataclass(frozen=True)
class VerifyOptions(ExecutorOptions, VersionOptions):
    """Check every shard, and mark what is damaged for the next run."""

    recompute: Annotated[int, at_least(0)] = tuning("N", "compare N random cuts with their audio", 0)
    sources: bool = switch("compare every cut with its audio")
    allow_commands: bool = switch("also compare the cuts whose source is a shell command")
    allow_code: bool = switch("run the python: extractor that the dataset names")


@dataclass(frozen=True)
class CompactOptions(ExecutorOptions, DatasetOptions):
    """End the earlier versions that have no tag, drop their rows, and merge small shards."""

    shard_hours: ShardHours = tuning("HOURS", "merge shards up to this much audio", 2.0)
    drop_missing: bool = switch("also drop the rows whose audio is missing or unreadable")
    dry_run: bool = switch("say which versions would end, and change nothing")


@dataclass(frozen=True)
class ExportOptions(ExecutorOptions, VersionOptions):
    """Write a copy that other tools read without melmill."""

    to: Literal["huggingface", "webdataset", "nemo", "audiofolder", "shar", "lilcom", "kaldi"] = option(
        "FORMAT", "huggingface, webdataset, nemo, audiofolder, shar, lilcom or kaldi", is_required=True
    )
    output: str = option("DIR", "a new or empty folder, or its URL", short="-o", is_required=True)
    audio: Literal["flac", "wav", "opus", "none"] | None = option(
        "CODEC", "add the cuts' audio as flac, wav or opus, or none (the default depends on the format)"
    )
    split: str | None = option("NAME", "export only this split (default: all of them, kept apart)")
    filter: Sequence[str] = option("CONDITION", "export only the cuts for which it holds", (), repeats=True)
    original_text: bool = switch("keep the transcripts as they were before the steps changed them")
    shard_hours: ShardHours = tuning("HOURS", "the most audio in one shard", 2.0)


@dataclass(frozen=True)
class ReportOptions(VersionOptions):
    """Write an HTML page about the dataset."""

    output: str | None = option("FILE", "default: report.html or cut.html, in the dataset", short="-o")
    cut: str | None = option("ID", "draw this cut alone")
    listen: bool = switch("put audio into the page, and write a file for corrections beside it")
