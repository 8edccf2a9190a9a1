"""The dataset card of a Hugging Face export."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from melmill.common.secret_urls import public_copy
from melmill.common.transcripts import TEXT_MODEL
from melmill.common.words import counted, in_hours
from melmill.dataset.schema import TRAIN
from melmill.maintain.exports.base import Exported, ExportJob
from melmill.maintain.exports.sounds import GAIN
from melmill.steps.conditions import parse_all
from melmill.steps.edits import EDITED

# This matches the folders of a path that is a whole text, or a quoted one in an extractor's config.
FOLDERS = re.compile(r'(^|(?<=")|(?<=:))/(?!/)[^"]*/')
OPENING = """---
configs:
- config_name: default
  data_files:
{}
tags:
- audio
- speech
- melmill
---

# Speech dataset"""


def write_card(job: ExportJob, folder: Path, splits: dict[str | None, Exported]) -> None:
    (folder / "README.md").write_text("\n\n".join(paragraphs(job, splits)) + "\n", "utf-8")


def paragraphs(job: ExportJob, splits: dict[str | None, Exported]) -> Iterator[str]:
    version = job.version
    names = [name or TRAIN for name in splits]
    yield OPENING.format("\n".join(f'  - split: "{name}"\n    path: data/{name}-*.parquet' for name in names))
    totals = reduce(Exported.plus, splits.values())
    yield (
        f"This dataset has {counted(totals.cuts, 'cut')}, with {in_hours(totals.seconds / 3600)} of "
        "audio. melmill made it. The licence and the credits of the corpus that it was made from apply to it."
    )
    if job.audio:
        rates = ", ".join(f"{rate:,}" for rate in sorted(job.survey.rates))
        yield (
            f"The column `audio` has {job.audio} files at {rates} Hz. Where a cut passed full scale, it has "
            f"been multiplied by `{GAIN}`."
        )
        yield "`source_recording`, `source_offset` and `source_channel` say where in the corpus a cut lies."
    yield "## Definitions"
    yield "Each of these columns has `[frames, num_features]` values, or one vector if `frame_shift` is 0."
    headers = map(version.header_of, version.outputs.values())
    shown = "sampling_rate", "frame_shift", "num_features", "encoding"
    yield as_block(
        {
            one.name: {"definition": one.features} | {name: getattr(one, name) for name in shown}
            for one in headers
        }
    )
    steps = version.info.get("steps")
    yield "## Steps"
    if steps:
        yield "These steps were applied in order. `kept_hours` is the audio that was left after each."
        yield as_block(list(map(without_values, steps)))
    else:
        yield "The dataset records no steps."
    if labelling := [step for step in steps or () if "labels" in step]:
        yield "## Labels that models made"
        yield "Models or programs made these labels, and no person has checked them all."
        yield as_block([{"made by": origin_of(step), "labels": made_by(step)} for step in labelling])
    if count := job.survey.written_by_models:
        yield f"A model wrote the `text` of {counted(count, 'cut')}, and `{TEXT_MODEL}` names it."
    if count := job.survey.edited:
        yield f"`{EDITED}` marks {counted(count, 'cut')} whose text, speaker or language was corrected."


def without_values(step: dict[str, Any]) -> dict[str, Any]:
    """Reduces a step's conditions to their fields, and its patterns to their number.

    Their values are often just what the step was to remove, such as a name.
    """
    options = dict(step["options"])
    if "keep" in options:
        conditions = parse_all(tuple(options.pop("keep")))
        options["conditions_on"] = sorted({condition.field for condition in conditions})
    if "replace" in options:
        options["replacements"] = len(options.pop("replace"))
    return step | {"options": options}


def origin_of(step: dict[str, Any]) -> str:
    options = step["options"]
    return options.get("model") or options.get("kind") or "Silero VAD"


def made_by(step: dict[str, Any]) -> list[str]:
    ends = "the start and the end of each cut"
    others = {"segment": [ends], "segment_text": [ends, "words"], "align": ["words"], "diarize": ["speaker"]}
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
    return FOLDERS.sub("", value) if isinstance(value, str) else value
