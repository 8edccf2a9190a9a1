"""`melmill export`: copies of a dataset for tools that cannot import melmill."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from melmill.common import untrusted
from melmill.common.cuts import Cut
from melmill.common.errors import MelmillError, Refused
from melmill.common.storage import StoragePath
from melmill.common.words import counted
from melmill.config.options import ExportOptions
from melmill.dataset.folder import Folder
from melmill.dataset.keys import relocate
from melmill.engine.choice import Executors
from melmill.engine.partitions import Handles, call
from melmill.engine.shared_paths import SharedPathCheck, require_shared
from melmill.inputs.published import published_cuts
from melmill.maintain.executors import executor_for
from melmill.maintain.exporting import for_lhotse, huggingface, kaldi, loose_files, webdataset
from melmill.maintain.exporting.base import ExportFormat, ExportJob, Shard, Survey, Written
from melmill.maintain.exporting.examples import join_surveys, survey_of
from melmill.maintain.exporting.staging import Staging, staged

FORMATS = {
    "huggingface": huggingface.FORMAT,
    "webdataset": webdataset.FORMAT,
    "nemo": loose_files.NEMO,
    "audiofolder": loose_files.AUDIOFOLDER,
    "shar": for_lhotse.SHAR,
    "lilcom": for_lhotse.LILCOM,
    "kaldi": kaldi.FORMAT,
}
CHUNK_CUTS = 50_000  # A task holds its shard's cuts in memory, so no shard has more.
SLOWDOWN = 10  # Exporting takes this many times as long as reading the shards.


class ExportChunk(NamedTuple):
    number: int
    lines: list[bytes]


def export(options: ExportOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    kind = FORMATS[options.to]
    job = job_of(options, kind, folder)
    readers = [partial(chunks_to_export, folder.place, options.shard_hours * 3600)]
    with staged(job.target) as staging, Executors(options.executor, options.address) as executors:
        executor = executor_for(executors, folder, SLOWDOWN)
        if not job.target.remote:
            require_shared(executor, SharedPathCheck([staging.place.url]))
        if kind.needs_survey:
            surveys = executor.read(readers, partial(survey_chunk, job))
            job = job._replace(survey=call(executor, join_surveys, Handles(surveys)))
        written = executor.read(readers, partial(export_chunk, job, kind, staging))
        total, without_audio = call(executor, join_lists, job, kind, staging, Handles(written))
    return {"output": str(job.target), "format": options.to, "cuts": total, "without_audio": without_audio}


def job_of(options: ExportOptions, kind: ExportFormat, folder: Folder) -> ExportJob:
    target = StoragePath.typed(options.output)
    codec = options.audio or kind.codecs[0]
    if codec not in kind.codecs:
        raise Refused(f"--to {options.to} holds no audio of its own: leave --audio out, or use --to shar")
    if target.remote and kind.names_its_folder:
        raise Refused(
            f"{target}: --to {options.to} goes to a local or shared disk, where its readers expect it"
        )
    if options.to == "lilcom" and not find_spec("lilcom"):
        raise Refused("--to lilcom needs the lilcom package: pip install lilcom")
    if options.to == "kaldi" and "\n" in target.url:
        raise Refused("an scp file cannot name a folder with a line break")
    info = folder.info() or {}
    outputs = {field: output.place.url for field, output in folder.outputs(info).items()}
    audio_root = StoragePath.of(info.get("audio_root") or ".")
    return ExportJob(folder.place, outputs, audio_root, target, None if codec == "none" else codec)


def chunks_to_export(dataset: StoragePath, most_seconds: float) -> Iterator[ExportChunk]:
    chunk = ExportChunk(0, [])
    seconds = 0.0
    for one in published_cuts(dataset):
        seconds += one.cut["duration"]
        if chunk.lines and (seconds > most_seconds or len(chunk.lines) >= CHUNK_CUTS):
            yield chunk
            chunk = ExportChunk(chunk.number + 1, [])
            seconds = one.cut["duration"]
        chunk.lines.append(one.text)
    if chunk.lines:
        yield chunk


def cuts_in(job: ExportJob, chunk: ExportChunk, kind: ExportFormat | None = None) -> list[Cut]:
    cuts = list(map(json.loads, chunk.lines))
    for cut in cuts:
        relocate(cut, job.outputs)
    if kind and kind.keeps_commands and not job.audio:
        return cuts
    return [
        untrusted.without_commands(cut) if untrusted.may_run_code(line) else cut
        for cut, line in zip(cuts, chunk.lines)
    ]


def survey_chunk(job: ExportJob, chunk: ExportChunk) -> Survey:
    return survey_of(job, cuts_in(job, chunk))


def export_chunk(
    job: ExportJob, kind: ExportFormat, staging: Staging, chunk: ExportChunk
) -> tuple[int, Written]:
    with staging.local_folder() as folder:
        return len(chunk.lines), kind.write(job, Shard(chunk.number, cuts_in(job, chunk, kind), folder))


def join_lists(
    job: ExportJob, kind: ExportFormat, staging: Staging, shards: Iterable[tuple[int, Written] | MelmillError]
) -> tuple[int, int]:
    """Returns the number of cuts, and of those that lost their recordings."""
    total = without_audio = 0
    with staging.local_folder() as folder:
        with ExitStack() as stack:
            files = {}
            for shard in shards:
                if isinstance(shard, MelmillError):
                    raise shard
                count, written = shard
                total += count
                without_audio += written.without_audio
                for name, content in written.lists.items():
                    if name not in files:
                        files[name] = stack.enter_context(open(folder / name, "wb"))
                    files[name].write(content)
        if kind.finish and total:
            kind.finish(job, folder)
    return total, without_audio


def describe(result: dict[str, Any]) -> str:
    text = f"Exported {counted(result['cuts'], 'cut')} as {result['format']} to {result['output']}."
    if count := result["without_audio"]:
        text += (
            f" The recording is left out for {counted(count, 'cut')}: the audio cannot be reached, "
            "or the cut starts within it, which Shar holds only with --audio."
        )
    return text
