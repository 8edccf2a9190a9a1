"""`melmill export`: copies of a dataset for tools that cannot import melmill."""

import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from melmill.common.errors import MelmillError, Refused
from melmill.common.storage import StoragePath
from melmill.common.words import counted
from melmill.config.options import ExportOptions
from melmill.dataset.folder import Folder
from melmill.engine.choice import Executors
from melmill.engine.partitions import Handles, call
from melmill.engine.shared_paths import SharedPathCheck, require_shared
from melmill.inputs.published import published_cuts
from melmill.maintain.executors import executor_for
from melmill.maintain.export_formats import ExportChunk, ExportedChunk, export_chunk

CHUNK_SECONDS = 2 * 3600
CHUNK_CUTS = 5000
SLOWDOWN = 10  # Exporting takes this many times as long as reading the shards.
LAST_FILES = ("cuts.jsonl.gz", "feats.scp", "wav.scp")  # Readers open these first, so they appear last.


def export(options: ExportOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    to = options.to
    target = StoragePath.of(options.output)
    if target.remote:
        raise Refused(f"{target}: exports go to a local or shared disk, where their readers expect them")
    if (existed := target.exists()) and (target.info().is_file or os.listdir(target.url)):
        raise Refused(f"{target} is in use: name a new or empty folder")
    if to == "lilcom" and not find_spec("lilcom"):
        raise Refused("--to lilcom needs the lilcom package: pip install lilcom")
    if to == "kaldi" and "\n" in target.url:
        raise Refused("an scp file cannot name a folder with a line break")
    staging = Path(target.url, f".unfinished-{uuid.uuid4().hex}")
    staging.mkdir(parents=True)
    try:
        with Executors(options.executor, options.address) as executors:
            executor = executor_for(executors, folder, SLOWDOWN)
            require_shared(executor, SharedPathCheck([str(staging)]))
            exported = executor.read(
                [partial(chunks_to_export, folder.place)], partial(export_chunk, folder.place, to, staging)
            )
            total, without_audio = call(executor, join_lists, to, staging, Handles(exported))
        for path in sorted(staging.iterdir(), key=lambda path: path.name in LAST_FILES):
            path.rename(staging.parent / path.name)
    finally:
        shutil.rmtree(staging)
        if not existed:
            with suppress(OSError):
                staging.parent.rmdir()  # This fails, as it should, if anything was exported.
    return {"output": target.url, "format": to, "cuts": total, "without_audio": without_audio}


def chunks_to_export(dataset: StoragePath) -> Iterator[ExportChunk]:
    chunk = ExportChunk(0, [])
    seconds = 0.0
    for one in published_cuts(dataset):
        chunk.lines.append(one.text)
        seconds += one.cut["duration"]
        if seconds >= CHUNK_SECONDS or len(chunk.lines) >= CHUNK_CUTS:
            yield chunk
            chunk = ExportChunk(chunk.number + 1, [])
            seconds = 0
    if chunk.lines:
        yield chunk


def join_lists(to: str, staging: Path, exported: Iterable[ExportedChunk | MelmillError]) -> tuple[int, int]:
    """Returns the number of cuts, and of those that lost their recordings."""
    total = without_audio = 0
    with ExitStack() as stack:
        files = {}
        for chunk in exported:
            if isinstance(chunk, MelmillError):
                raise chunk
            total += chunk.cuts
            without_audio += chunk.without_audio
            for name, content in chunk.lists.items():
                if name not in files:
                    files[name] = stack.enter_context(open(staging / name, "wb"))
                files[name].write(content)
    for name in files if to == "kaldi" else ():  # Kaldi's scripts need these files sorted.
        (staging / name).write_bytes(b"".join(sorted((staging / name).read_bytes().splitlines(True))))
    if to == "kaldi" and files:
        write_spk2utt(staging)
    return total, without_audio


def write_spk2utt(folder: Path) -> None:
    utterances = defaultdict(list)
    for utterance, speaker in map(bytes.split, (folder / "utt2spk").read_bytes().splitlines()):
        utterances[speaker].append(utterance)
    lines = (b" ".join([speaker, *utterances[speaker]]) + b"\n" for speaker in sorted(utterances))
    (folder / "spk2utt").write_bytes(b"".join(lines))


def describe(result: dict[str, Any]) -> str:
    text = f"Exported {counted(result['cuts'], 'cut')} as {result['format']} to {result['output']}."
    if count := result["without_audio"]:
        text += (
            f" The recording is left out for {counted(count, 'cut')}: the audio cannot be reached, "
            "or the cut starts within it, which Shar cannot hold."
        )
    return text
