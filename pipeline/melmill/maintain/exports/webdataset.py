"""Tar shards for the `webdataset` library. A sample's key is a number, and its id is in its JSON."""

import io
import tarfile

from melmill.inputs.records import EXPORTED_ID
from melmill.maintain.exports.base import ExportFormat, ExportJob, Shard, Written
from melmill.maintain.exports.examples import as_json, as_npy, examples_in
from melmill.maintain.exports.loose_files import file_name


def write(job: ExportJob, shard: Shard) -> Written:
    with tarfile.open(shard.folder / f"shard-{shard.number:06d}.tar", "w") as archive:
        for example in examples_in(job, shard):
            members = {"json": as_json(example.fields | {EXPORTED_ID: example.fields["id"]}).encode()}
            members |= {str(job.audio): example.audio} if example.audio else {}
            members |= {f"{file_name(name)}.npy": as_npy(values) for name, values in example.arrays.items()}
            for suffix, content in members.items():
                member = tarfile.TarInfo(f"{example.name}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return Written({})


FORMAT = ExportFormat(write)
