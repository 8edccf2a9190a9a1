"""The formats with one file for each cut's audio and for each of its arrays: NeMo's, and audiofolder."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from melmill.inputs.folder_survey import EXPORTED_MANIFEST
from melmill.inputs.records import EXPORTED_ID
from melmill.maintain.exports.base import ExportFormat, ExportJob, Shard, Written
from melmill.maintain.exports.examples import COLUMNS, as_json, as_npy, examples_in, of_kind

NEMO_NAMES = {"language": "lang"}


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


def json_lines(records: Iterable[dict[str, Any]]) -> bytes:
    return "".join(as_json(record) + "\n" for record in records).encode()


def write_nemo(job: ExportJob, shard: Shard) -> Written:
    records = (
        {NEMO_NAMES.get(name, name): value for name, value in record.items()}
        for record in write_files(job, shard, "audio_filepath")
    )
    return Written({EXPORTED_MANIFEST: json_lines(records)})


def write_audiofolder(job: ExportJob, shard: Shard) -> Written:
    """Gives every line the same keys and types, as `datasets` makes columns of them."""
    kinds = {"file_name": "text"} if job.audio else {}
    kinds |= job.survey.kinds | dict.fromkeys([*map(path_key, job.survey.arrays), EXPORTED_ID], "text")
    records = (
        {name: of_kind(record.get(name), kind) for name, kind in kinds.items()}
        for record in write_files(job, shard, "file_name")
    )
    return Written({"metadata.jsonl": json_lines(records)})


NEMO = ExportFormat(write_nemo)
AUDIOFOLDER = ExportFormat(write_audiofolder, COLUMNS)
