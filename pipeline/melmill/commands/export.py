"""`melmill export`: copies of a dataset for tools that cannot import melmill."""

import gzip
import json
import os
import shutil
import struct
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from melmill.commands.published import published_cuts
from melmill.dataflow.lazy import LazyRay
from melmill.dataset.folder import Folder
from melmill.dataset.index import read_frames
from melmill.dataset.keys import parse_key, read_for_lhotse
from melmill.dataset.publish import transcript
from melmill.errors import Refused
from melmill.planning.cuts import Cut, dumps, to_lhotse
from melmill.progress import counted
from melmill.storage import Place, store_settings
from melmill.workers.visibility import Landmarks

PART_SECONDS, PART_CUTS = 2 * 3600, 5000
Lists = dict[str, bytes]  # what a part adds to the files that all parts share


def export(dataset: str, to: str, output: str, address: str | None = None) -> dict[str, Any]:
    folder, target = Folder.published(dataset), Place.of(output)
    if target.remote:
        raise Refused(f"{target}: exports go to a local or shared disk, where their readers expect them")
    if target.exists() and (target.info().is_file or os.listdir(target.url)):
        raise Refused(f"{target} is in use: name a new or empty folder")
    if to == "lilcom" and not find_spec("lilcom"):
        raise Refused("--to lilcom needs the lilcom package: pip install lilcom")
    if to == "kaldi":
        check_kaldi_names(folder, target)
    staging, total = Path(target.url, f".unfinished-{uuid.uuid4().hex}"), 0
    staging.mkdir(parents=True)
    try:
        (marker := staging / ".marker").touch()
        work = partial(export_part, folder.place, to, staging, store_settings())
        with LazyRay(address) as ray, ExitStack() as stack:
            names = {"lilcom": ["cuts.jsonl.gz"], "kaldi": ["feats.scp", "utt2num_frames", "utt2spk", "text"]}
            files = {name: stack.enter_context(open(staging / name, "wb")) for name in names.get(to, ())}
            landmarks = Landmarks([str(marker), folder.place / "dataset.json"])
            for count, lists in ray.map(work, enumerate(parts(folder)), 1, landmarks.check):
                total += count
                for name, content in lists.items():
                    files[name].write(content)
        marker.unlink()
        for name in names["kaldi"] if to == "kaldi" else ():  # Kaldi's scripts want them sorted
            (staging / name).write_bytes(b"".join(sorted((staging / name).read_bytes().splitlines(True))))
        for path in sorted(staging.iterdir(), key=lambda path: path.name in files):
            path.rename(staging.parent / path.name)
    finally:
        shutil.rmtree(staging)
    return {"output": target.url, "format": to, "cuts": total}


def check_kaldi_names(folder: Folder, target: Place) -> None:
    if "\n" in target.url:
        raise Refused("an scp file cannot name a folder with a line break")
    for one in published_cuts(folder):
        if (cut_id := str(one.cut["id"])).split() != [cut_id]:
            raise Refused(f"cut {cut_id!r}: Kaldi's keys cannot hold spaces")


def parts(folder: Folder) -> Iterator[list[bytes]]:
    texts, seconds = [], 0.0
    for one in published_cuts(folder):
        texts.append(one.text)
        seconds += one.cut["duration"]
        if seconds >= PART_SECONDS or len(texts) >= PART_CUTS:
            yield texts
            texts, seconds = [], 0.0
    if texts:
        yield texts


def export_part(
    dataset: Place, to: str, staging: Path, settings: dict[str, str], part: tuple[int, list[bytes]]
) -> tuple[int, Lists]:
    os.environ.update(settings)
    number, texts = part
    writer = {"lilcom": to_lilcom, "kaldi": to_kaldi, "shar": to_shar}[to]
    return len(texts), writer(dataset, [json.loads(text) for text in texts], staging, number)


def to_lilcom(dataset: Place, cuts: list[Cut], staging: Path, number: int) -> Lists:
    from lhotse import LilcomChunkyWriter

    name, layout = f"feats-{number:06d}.lca", parse_key(cuts[0]["features"]["storage_key"])[0]
    # lilcom rounds anew. Finer than its default, that adds at most a quarter of the error already there.
    power = int(np.log2(layout.step)) - 2 if layout.encoding == "compact" else -10
    with LilcomChunkyWriter(staging / name, tick_power=power) as writer:
        for cut in cuts:
            key = writer.write(str(cut["id"]), read_for_lhotse(dataset, cut["features"]["storage_key"]))
            cut["features"] |= {
                "storage_type": writer.name,
                "storage_path": str(staging.parent / name),
                "storage_key": key,
            }
    return {"cuts.jsonl.gz": gzip.compress(b"".join(dumps(cut) + b"\n" for cut in cuts), 2)}


def to_shar(dataset: Place, cuts: list[Cut], staging: Path, number: int) -> Lists:
    from lhotse.shar import SharWriter

    import melmill.lhotse  # noqa: F401

    options = {"shard_size": len(cuts), "shard_offset": number, "warn_unused_fields": False}
    with SharWriter(staging, fields={"features": "numpy"}, **options) as writer:
        for cut in cuts:
            cut["features"]["storage_path"] = dataset.url
            writer.write(to_lhotse(cut))
    return {}


def to_kaldi(dataset: Place, cuts: list[Cut], staging: Path, number: int) -> Lists:
    name = f"feats-{number:06d}.ark"
    lines: dict[str, list[str]] = {"feats.scp": [], "utt2num_frames": [], "utt2spk": [], "text": []}
    with open(staging / name, "wb") as archive:
        for cut in cuts:
            layout, _, addresses = parse_key(cut["features"]["storage_key"])
            values, speakers = (
                read_frames(dataset, layout, addresses),
                [s.get("speaker") for s in cut.get("supervisions") or ()],
            )
            archive.write(f"{cut['id']} ".encode())
            speaker = "_".join(str(next(filter(None, speakers), cut["id"])).split())
            fields = [
                f"{staging.parent / name}:{archive.tell()}",
                len(values),
                speaker,
                " ".join(transcript(cut).split()),
            ]
            archive.write(b"\0BFM " + struct.pack("<bibi", 4, len(values), 4, layout.dim) + values.tobytes())
            for listed, value in zip(lines.values(), fields):
                listed.append(f"{cut['id']} {value}\n")
    return {file: os.fsencode("".join(listed)) for file, listed in lines.items()}


def describe(result: dict[str, Any]) -> str:
    return f"Exported {counted(result['cuts'], 'cut')} as {result['format']} to {result['output']}."
