"""The dataset card of a Hugging Face export."""

import json
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from melmill.common.secret_urls import public_copy
from melmill.common.words import counted, in_hours
from melmill.dataset.folder import Folder
from melmill.labels.transcribe import TEXT_MODEL
from melmill.maintain.exporting.base import ExportJob
from melmill.maintain.exporting.sounds import GAIN

OPENING = """---
configs:
- config_name: default
  data_files:
  - split: train
    path: data/train-*.parquet
tags:
- audio
- speech
- melmill
---

# Speech dataset"""


def write_card(job: ExportJob, folder: Path) -> None:
    (folder / "README.md").write_text("\n\n".join(paragraphs(job)) + "\n", "utf-8")


def paragraphs(job: ExportJob) -> Iterator[str]:
    dataset = Folder(job.dataset)
    info = dataset.info() or {}
    totals = info["totals"]
    yield OPENING
    yield (
        f"This dataset has {counted(totals['cuts'], 'cut')}, with {in_hours(totals['audio_hours'])} of "
        "audio. melmill made it. The licence and the credits of the corpus that it was made from apply to it."
    )
    if job.audio:
        rates = ", ".join(f"{rate:,}" for rate in sorted(job.survey.rates))
        yield (
            f"The column `audio` has {job.audio} files at {rates} Hz. Where a cut passed full scale, it has "
            f"been multiplied by `{GAIN}`."
        )
    yield "## Definitions"
    yield "Each of these columns has `[frames, num_features]` values, or one vector if `frame_shift` is 0."
    headers = (output.published_header() for output in dataset.outputs(info).values())
    names = "sampling_rate", "frame_shift", "num_features", "encoding"
    yield as_block(
        {
            one.name: {"definition": one.features} | {name: getattr(one, name) for name in names}
            for one in headers
        }
    )
    steps = info.get("steps")
    yield "## Steps"
    if steps:
        yield "These steps were applied in order. `kept_hours` is the audio that was left after each."
        yield as_block(steps)
    else:
        yield "The dataset records no steps."
    if labelling := [step for step in steps or () if "labels" in step]:
        yield "## Labels that models made"
        yield "Models or programs made these labels, and no person has checked them."
        yield as_block([{"made by": origin_of(step), "labels": made_by(step)} for step in labelling])
    if any(name.endswith(TEXT_MODEL) for name in job.survey.kinds):
        yield f"Where `{TEXT_MODEL}` names a model, that model wrote the cut's `text`."


def origin_of(step: dict[str, Any]) -> str:
    options = step["options"]
    return options.get("model") or options.get("kind") or "Silero VAD"


def made_by(step: dict[str, Any]) -> list[str]:
    others = {"segment": ["the start and the end of each cut"], "align": ["words"]}
    return [*step["labels"], *others.get(step["name"], ())]


def as_block(value: Any) -> str:
    """Returns JSON as a block of code, which no text inside it can end."""
    text = json.dumps(without_folders(public_copy(value)), indent=2).replace("`", "\\u0060")
    return f"```json\n{text}\n```"


def without_folders(value: Any) -> Any:
    """Reduces each local path to its last name, as a card is made to be shared."""
    if isinstance(value, dict):
        return {key: without_folders(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(without_folders, value))
    return posixpath.basename(value) if isinstance(value, str) and value.startswith("/") else value
