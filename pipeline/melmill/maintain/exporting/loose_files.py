"""The formats with one file for each cut's audio and for each of its arrays: NeMo's, and audiofolder."""

import csv
import io
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from melmill.inputs.folder_survey import EXPORTED_MANIFEST
from melmill.inputs.records import EXPORTED_ID
from melmill.maintain.exporting.base import ExportFormat, ExportJob, Shard, Written
from melmill.maintain.exporting.examples import as_json, as_npy, examples_in


def file_name(field: str) -> str:
    """Returns a field's name in a form that cannot name another folder."""
    return quote(field, safe="")


def path_key(field: str) -> str:
    return f"{field}_filepath"


def write_files(job: ExportJob, shard: Shard, audio_key: str) -> Iterator[dict[str, Any]]:
    """Yields each cut's fields, with the relative paths of the files that it has written."""
    folder = f"data/{shard.number:06d}"
    (shard.folder / folder).mkdir(parents=True, exist_ok=True)
    for example in examples_in(job, shard):
        files = {audio_key: (str(job.audio), example.audio)} if example.audio else {}
        for name, values in example.arrays.items():
            files[path_key(name)] = f"{file_name(name)}.npy", as_npy(values)
        paths = {key: f"{folder}/{example.name}.{suffix}" for key, (suffix, _) in files.items()}
        for key, (_, content) in files.items():
            (shard.folder / paths[key]).write_bytes(content)
        yield paths | example.fields | {EXPORTED_ID: example.fields["id"]}


def write_nemo(job: ExportJob, shard: Shard) -> Written:
    lines = (as_json(record) + "\n" for record in write_files(job, shard, "audio_filepath"))
    return Written({EXPORTED_MANIFEST: "".join(lines).encode()})


def write_audiofolder(job: ExportJob, shard: Shard) -> Written:
    names = ["file_name"] if job.audio else []
    names += [*job.survey.kinds, *map(path_key, job.survey.arrays), EXPORTED_ID]
    writer = csv.DictWriter(table := io.StringIO(), names, extrasaction="ignore")
    if shard.number == 0:
        writer.writeheader()
    for record in write_files(job, shard, "file_name"):
        nested = {name: as_json(value) for name, value in record.items() if isinstance(value, list | dict)}
        writer.writerow(record | nested)
    return Written({"metadata.csv": table.getvalue().encode()})


NEMO = ExportFormat(write_nemo, needs_survey=False)
AUDIOFOLDER = ExportFormat(write_audiofolder)
