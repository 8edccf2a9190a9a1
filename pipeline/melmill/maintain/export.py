"""`melmill export`: copies of a dataset for tools that cannot import melmill."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial, reduce
from importlib.util import find_spec
from typing import Any, NamedTuple

from melmill.common import untrusted
from melmill.common.channels import keeps_channels
from melmill.common.cuts import Cut
from melmill.common.errors import MelmillError, Refused, explain, unless_error
from melmill.common.storage import StoragePath
from melmill.common.validation import updated
from melmill.common.words import counted
from melmill.config.options import ExportOptions
from melmill.dataset.folder import Folder
from melmill.dataset.index import reading_published
from melmill.dataset.keys import AUDIO, relocate
from melmill.dataset.versions import Version, published_version
from melmill.engine.choice import Executors
from melmill.engine.partitions import Handles, call
from melmill.engine.shared_paths import SharedPathCheck, require_shared
from melmill.inputs.splits import ALL_SPLITS
from melmill.maintain.executors import executor_for
from melmill.maintain.exports import for_lhotse, huggingface, kaldi, loose_files, webdataset
from melmill.maintain.exports.base import Exported, ExportFormat, ExportJob, Lists, Shard
from melmill.maintain.exports.draft_folder import DraftFolder, drafted
from melmill.maintain.exports.plain_files import has_link
from melmill.maintain.exports.shareable import shareable
from melmill.scan.selection import by_condition, filter_of, in_split, meeting
from melmill.steps.filter_fields import Filter
from melmill.steps.text import Text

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


class Part(NamedTuple):
    """The cuts of one split that an export takes."""

    version: Version
    split: str | None
    condition: Filter | None
    shard_seconds: float


def export(options: ExportOptions) -> dict[str, Any]:
    version = published_version(options.dataset, options.version)
    kind = FORMATS[options.to]
    job = job_of(options, kind, version)
    condition = filter_of(options.filter) if options.filter else None
    names = file_names_of_splits(version, options.split)
    parts = {
        name: Part(version, split, condition, options.shard_hours * 3600) for split, name in names.items()
    }
    readers = {name: partial(chunks_to_export, part) for name, part in parts.items()}
    with drafted(job.target) as draft, Executors(options.executor, options.address) as executors:
        executor = executor_for(executors, Folder(version.dataset), SLOWDOWN)
        if not job.target.remote:
            require_shared(executor, SharedPathCheck([draft.place.url]))
        if kind.surveyor:
            surveys = executor.read(list(readers.values()), partial(survey_chunk, job, kind))
            job = job._replace(survey=call(executor, join_surveys, kind, Handles(surveys)))
        splits = {}
        for name, reader in readers.items():
            own_job, own_draft = job._replace(split=name), draft
            if name and not kind.names_splits:
                own_job = own_job._replace(target=job.target / name)
                own_draft = DraftFolder(draft.place / name)
            if written := executor.read([reader], partial(export_chunk, own_job, kind, own_draft)):
                splits[name] = call(executor, join_lists, kind, own_draft, Handles(written))
        if condition and not splits:
            call(executor, by_condition, version, None, condition)  # It names a field that no cut has.
            raise Refused("no cut meets the conditions, so nothing was exported")
        if kind.finish and splits:
            with draft.local_folder() as folder:
                kind.finish(job, folder, splits)
    totals = reduce(Exported.plus, splits.values(), Exported())
    return {
        "output": str(job.target),
        "format": options.to,
        "version": version.number,
        "cuts": totals.cuts,
        "splits": {name: own.cuts for name, own in splits.items() if name},
        "without_audio": totals.without_audio,
    }


def file_names_of_splits(version: Version, wanted: str | None) -> dict[str | None, str | None]:
    """Returns a name for each split that is to be exported, which suits a file and Hugging Face's
    `datasets`.
    """
    in_split(version, None if wanted in version.splits else wanted)
    splits = [split for split in version.splits if wanted in (None, ALL_SPLITS, split)]
    names: dict[str | None, str | None] = {
        split: re.sub(r"\W", "_", split[:100], flags=re.ASCII) for split in splits
    }
    if len(set(names.values())) < len(names):
        raise Refused(f"the names of the splits {', '.join(splits)} are too alike: export each with --split")
    return names or {None: None}


def job_of(options: ExportOptions, kind: ExportFormat, version: Version) -> ExportJob:
    target = StoragePath.typed(options.output)
    info = version.info
    outputs = {field: output.url for field, output in version.outputs.items()}
    has_audio = kind.codecs and (kind.has_audio_by_default or AUDIO in outputs)
    codec = options.audio or (kind.codecs[0] if has_audio else "none")
    if codec not in (*kind.codecs, "none"):
        holds = f"only {', '.join(kind.codecs)}" if kind.codecs else "no audio of its own"
        raise Refused(f"--to {options.to} holds {holds}: leave --audio out, or use --to shar")
    if keeps_channels(info.get("channels")):
        require_channels(options.to, codec, outputs)
    if target.remote and kind.names_its_folder:
        raise Refused(
            f"{target}: --to {options.to} goes to a local or shared disk, where its readers expect it"
        )
    if options.to == "lilcom" and not find_spec("lilcom"):
        raise Refused("--to lilcom needs the lilcom package: pip install lilcom")
    if options.to == "kaldi" and "\n" in target.url:
        raise Refused("an scp file cannot name a folder with a line break")
    steps = [step["options"] for step in info.get("steps") or () if step["name"] == Text.name]
    return ExportJob(
        version=version,
        outputs=outputs,
        audio_root=StoragePath.of(info.get("audio_root") or "."),
        target=target,
        audio=None if codec == "none" else codec,
        keeps_original_text=options.original_text,
        text_steps=tuple(updated(Text(), options) for options in steps if options["replace"]),
        has_filtered_cuts=bool(options.filter or version.splits) or has_filtered_cuts(version.find_files()),
    )


def require_channels(to: str, codec: str, outputs: Iterable[str | None]) -> None:
    """Refuses a format that cannot hold channels that stay together."""
    has_arrays = any(field != AUDIO for field in outputs)
    if to == "kaldi":
        reason = "Kaldi has one channel for each utterance"
    elif to in ("lilcom", "shar") and has_arrays:
        reason = "Lhotse without melmill takes an array's first axis for time"
    elif to in ("lilcom", "shar") and codec == "none":
        reason = "this dataset has nothing but audio"
    else:
        return
    raise Refused(
        f"--to {to} cannot hold channels that stay together, as {reason}. Export with --to huggingface or "
        "--to webdataset, or run again with --channels split."
    )


def has_filtered_cuts(files: StoragePath) -> bool:
    if not (files / "filtered.parquet").exists():
        return False
    with reading_published(files / "filtered.parquet") as file:
        return file.metadata.num_rows > 0


def chunks_to_export(part: Part) -> Iterator[ExportChunk]:
    chunk = ExportChunk(0, [])
    seconds = 0.0
    known = set(part.version.info.get("label_types") or ())
    for one in meeting(part.version, in_split(part.version, part.split), part.condition, known):
        seconds += one.cut["duration"]
        if chunk.lines and (seconds > part.shard_seconds or len(chunk.lines) >= CHUNK_CUTS):
            yield chunk
            chunk = ExportChunk(chunk.number + 1, [])
            seconds = one.cut["duration"]
        chunk.lines.append(one.text)
    if part.condition:
        part.condition.check_fields(known)
    if chunk.lines:
        yield chunk


def cuts_in(job: ExportJob, kind: ExportFormat, chunk: ExportChunk) -> list[Cut]:
    keeps_recordings = kind.keeps_recordings and not job.audio
    cuts = []
    for line in chunk.lines:
        cut = json.loads(line)
        relocate(cut, job.outputs)
        try:
            cut = shareable(
                job, cut, bool(job.audio) or (keeps_recordings and has_link(cut.get("recording")))
            )
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refused(
                f"cut {cut['id']!r}: its alignment or a field is malformed: {explain(error)}"
            ) from None
        may_run_code = not keeps_recordings and untrusted.may_run_code(line)
        cuts.append(untrusted.without_commands(cut) if may_run_code else cut)
    return cuts


def survey_chunk(job: ExportJob, kind: ExportFormat, chunk: ExportChunk) -> Any:
    assert kind.surveyor
    return kind.surveyor.of_shard(job, cuts_in(job, kind, chunk))


def join_surveys(kind: ExportFormat, surveys: Iterable[Any]) -> Any:
    assert kind.surveyor
    return kind.surveyor.join(map(unless_error, surveys))


def export_chunk(
    job: ExportJob, kind: ExportFormat, draft: DraftFolder, chunk: ExportChunk
) -> tuple[Exported, Lists]:
    cuts = cuts_in(job, kind, chunk)
    seconds = sum(cut["duration"] for cut in cuts)
    with draft.local_folder() as folder:
        written = kind.write(job, Shard(chunk.number, cuts, folder))
    return Exported(len(cuts), seconds, written.without_audio), written.lists


def join_lists(
    kind: ExportFormat, draft: DraftFolder, shards: Iterable[tuple[Exported, Lists] | MelmillError]
) -> Exported:
    total = Exported()
    with draft.local_folder() as folder, ExitStack() as stack:
        files = {}
        for exported, lists in map(unless_error, shards):
            total = total.plus(exported)
            for name, content in lists.items():
                if name not in files:
                    files[name] = stack.enter_context(open(folder / name, "wb"))
                files[name].write(content)
        stack.close()
        if kind.finish_split:
            kind.finish_split(folder)
    return total


def describe(result: dict[str, Any]) -> str:
    text = f"Exported {counted(result['cuts'], 'cut')} as {result['format']} to {result['output']}."
    if splits := result["splits"]:
        text += f" The splits are {', '.join(f'{name} with {count:,}' for name, count in splits.items())}."
    if count := result["without_audio"]:
        text += (
            f" The recording is left out for {counted(count, 'cut')}: the audio cannot be reached, "
            "or the cut starts within it, which Shar holds only with --audio."
        )
    return text
