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

from melmill.commands.maintenance import executor_for
from melmill.commands.reading import require_shared
from melmill.dataset.folder import Folder
from melmill.errors import MelmillError, Refused
from melmill.executors.choice import Executors
from melmill.partitions import Many, call
from melmill.publishing.exports import ExportedPart, ExportPart, export_part
from melmill.publishing.published import published_cuts
from melmill.storage import StoragePath
from melmill.words import counted
from melmill.workers.shared_paths import SharedPathCheck

PART_SECONDS = 2 * 3600
PART_CUTS = 5000
SLOWDOWN = 10  # against only reading the shards
# The files to which every part adds.
LISTS = {"lilcom": ["cuts.jsonl.gz"], "kaldi": ["feats.scp", "utt2num_frames", "utt2spk", "text"], "shar": []}


def export(
    dataset: str, to: str, output: str, address: str | None = None, executor: str = "auto"
) -> dict[str, Any]:
    folder = Folder.published(dataset)
    target = StoragePath.of(output)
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
        with Executors(executor, address) as executors:
            runner = executor_for(executors, folder, SLOWDOWN)
            require_shared(runner, SharedPathCheck([str(staging)]))
            exported = runner.read(
                [partial(parts, folder.place)], partial(export_part, folder.place, to, staging)
            )
            total, without_audio = call(runner, join_lists, to, staging, Many(exported))
        for path in sorted(staging.iterdir(), key=lambda path: path.name in LISTS[to]):
            path.rename(staging.parent / path.name)
    finally:
        shutil.rmtree(staging)
        if not existed:
            with suppress(OSError):
                staging.parent.rmdir()  # only if nothing was exported
    return {"output": target.url, "format": to, "cuts": total, "without_audio": without_audio}


def parts(dataset: StoragePath) -> Iterator[ExportPart]:
    part = ExportPart(0, [])
    seconds = 0.0
    for one in published_cuts(dataset):
        part.lines.append(one.text)
        seconds += one.cut["duration"]
        if seconds >= PART_SECONDS or len(part.lines) >= PART_CUTS:
            yield part
            part = ExportPart(part.number + 1, [])
            seconds = 0
    if part.lines:
        yield part


def join_lists(to: str, staging: Path, exported: Iterable[ExportedPart | MelmillError]) -> tuple[int, int]:
    """Returns the number of cuts, and of those that lost their recordings."""
    total = without_audio = 0
    with ExitStack() as stack:
        files = {name: stack.enter_context(open(staging / name, "wb")) for name in LISTS[to]}
        for part in exported:
            if isinstance(part, MelmillError):
                raise part
            total += part.cuts
            without_audio += part.without_audio
            for name, content in part.lists.items():
                files[name].write(content)
    for name in LISTS[to] if to == "kaldi" else ():  # Kaldi's scripts want them sorted
        (staging / name).write_bytes(b"".join(sorted((staging / name).read_bytes().splitlines(True))))
    if to == "kaldi":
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
