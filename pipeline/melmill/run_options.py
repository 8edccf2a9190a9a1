"""The keyword arguments of `melmill.run`, for editors and type checkers. See `melmill run --help`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

Path = str | os.PathLike[str]
StepOptions = Mapping[str, Any]


class RunOptions(TypedDict, total=False):
    config: Path
    features: Any  # a name, a file, a mapping, or an extractor
    set: Mapping[str, Any] | Sequence[str]
    encoding: Literal["compact", "float16", "float32"]
    field: str
    replace: bool
    allow_code: bool

    split: str
    subset: str
    take: Literal["audio", "shards", "tables"]
    audio_column: str
    text_column: str
    id_column: str

    audio_root: Path
    moved_audio: str | Sequence[str] | Mapping[Path, Path]
    trust_stored: bool
    channels: Literal["mix", "split"] | int
    allow_commands: bool
    max_rejects: int | str
    decode_timeout: float

    steps: Sequence[str | Mapping[str, Any]]
    trim_to_supervisions: bool | StepOptions
    cut_into_windows: float | StepOptions
    filter_duration: StepOptions
    min_duration: float
    max_duration: float
    text: StepOptions
    text_unicode: Literal["NFC", "NFD", "NFKC", "NFKD"]
    text_case: Literal["lower", "upper"]
    text_replace: str | Sequence[str]
    filter: str | Sequence[str]
    resample: int | StepOptions
    perturb_speed: Sequence[float] | str | StepOptions
    filter_audio: str | Sequence[str]
    drop_overlap: Path | Sequence[Path]
    drop_duplicates: bool
    shuffle: int

    executor: Literal["auto", "ray", "local"]
    backend: Literal["auto", "native", "torch", "kaldifeat"]
    device: Literal["auto", "cpu", "cuda"]
    address: str
    workers: int | str
    gpu_workers: int | str
    gpu_fraction: float
    batch_seconds: float
    chunk_size: int
    shard_hours: float
    leave_shards: bool

    dry_run: bool
    quiet: bool
