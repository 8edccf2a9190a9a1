"""Writes the files that make stored rows a dataset. Each stands alone, and appears whole."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from melmill.config.features import from_mapping, lhotse_type
from melmill.dataset import cmvn, keys, schema
from melmill.dataset.catalog import Catalog
from melmill.dataset.folder import Folder
from melmill.dataset.schema import INDEX, METADATA, REJECTS, SIGNS, Header, printable
from melmill.planning.cuts import count_samples, loads
from melmill.planning.manifest import Manifest
from melmill.storage import Place
from melmill.version import VERSION

BLOCK_ROWS = 50_000
FEATURES_MARK = b',"features":{"type":"'


@dataclass
class Publication:
    folder: Folder
    header: Header
    manifest: Manifest
    catalog: Catalog
    placed: np.ndarray  # each manifest row's position in the catalog; negative if its cut is rejected

    def digest(self) -> str:
        """Of all that the published files depend on."""
        shards = [shard.name for shard in self.catalog.shards]
        context = (VERSION, self.folder.place.url, self.header, shards, sorted(self.catalog.unusable))
        digest = xxhash.xxh3_128(ascii(context).encode() + self.manifest.digest())
        digest.update(self.placed.data)
        digest.update(self.catalog.buffer)
        return digest.hexdigest()

    def is_published(self) -> bool:
        info = self.folder.info() or {}
        return info.get("digest") == self.digest() and not altered_files(self.folder, info)

    def commit(
        self, notes: dict[str, Any], check_claim: Callable[[], None], with_rejects: bool = True
    ) -> None:
        """Stages every file before any appears, so a full disk leaves the earlier publication whole."""
        place, live = self.folder.place, self.catalog.live(self.placed)
        frames = int(self.catalog.entries["frames"][live].sum())
        sums = cmvn.live_sums(self.folder, self.header.layout, self.catalog, live)
        names = [
            "catalog.parquet",
            "rejects.parquet",
            "cmvn.txt",
            "cmvn.pt",
            "index.parquet",
            "cuts.jsonl.gz",
        ]
        info = self.header.to_mapping() | notes | {"digest": self.digest()}
        with ExitStack() as stack:
            staged = {name: stack.enter_context(place.scratch()) for name in [*names, "dataset.json"]}
            self.catalog.write(staged["catalog.parquet"], self.catalog.shards)
            self.write_cuts(staged["cuts.jsonl.gz"], staged["index.parquet"])
            write(staged["cmvn.txt"], cmvn.kaldi_form(sums, frames))
            write(staged["cmvn.pt"], cmvn.lhotse_form(sums, frames))
            if with_rejects:
                self.write_rejects(staged["rejects.parquet"])
            else:
                write(staged["rejects.parquet"], (place / "rejects.parquet").read())
            info["totals"] = self.totals(live, frames, pq.read_metadata(staged["rejects.parquet"]).num_rows)
            info["files"] = {name: Place(staged[name]).digest() for name in names}
            write(staged["dataset.json"], json.dumps(info, indent=1).encode() + b"\n")
            check_claim()
            for name, path in staged.items():
                (place / name).take(path)

    def totals(self, live: np.ndarray, frames: int, rejected: int) -> dict[str, Any]:
        rows, stored, sizes = self.manifest.rows, self.placed >= 0, self.catalog.entries["page"]["size"]
        shares = [sizes[s.rows][~live[s.rows]].sum() / sizes[s.rows].sum() for s in self.catalog.shards]
        superseded = sum(round(share * shard.size) for share, shard in zip(shares, self.catalog.shards))
        unusable = self.catalog.unusable
        return {
            "cuts": int((stored & (rows["first_frame"] == 0)).sum()),
            "rejected": rejected,
            "audio_hours": float(rows["seconds"][stored].sum(dtype=float)) / 3600,
            "frames": frames,
            "shards": len(shares) + len(unusable),
            "bytes": sum(shard.size for shard in self.catalog.shards) + sum(unusable.values()),
            "superseded_bytes": superseded + sum(unusable.values()),
        }

    def write_rejects(self, path: str) -> None:
        rows = self.manifest.rows
        rejected = np.flatnonzero((rows["reason"] > 0) & (rows["first_frame"] == 0))
        with (
            open(path, "wb") as file,
            pq.ParquetWriter(file, REJECTS.with_metadata({METADATA: VERSION})) as writer,
        ):
            for first in range(0, len(rejected), BLOCK_ROWS):
                block = rows[rejected[first : first + BLOCK_ROWS]]
                records = [
                    loads(self.manifest.text(row))
                    | {"manifest": self.manifest.where(row), "fingerprint": digits}
                    for row, digits in zip(block, schema.to_hex(block["fingerprint"]))
                ]
                columns = [[printable(record[name]) for record in records] for name in REJECTS.names]
                writer.write_table(pa.table(columns, REJECTS))

    def blocks(self) -> Iterator[np.ndarray]:
        """The stored rows' numbers, some whole cuts at a time."""
        stored = np.flatnonzero(self.placed >= 0)
        starts = np.flatnonzero(self.manifest.rows["first_frame"][stored] == 0)
        yield from filter(len, np.split(stored, starts[BLOCK_ROWS::BLOCK_ROWS]))

    def write_cuts(self, cuts_path: str, index_path: str) -> None:
        names, numbers = [shard.name for shard in self.catalog.shards], self.catalog.shard_numbers()
        index_schema = INDEX.with_metadata({METADATA: json.dumps(self.header.to_mapping())})
        options = {"compression": "zstd", "use_dictionary": ["shard"], "write_page_checksum": True}
        attach = attacher(self.header, self.folder.place)
        with (
            open(cuts_path, "wb") as cuts_file,
            gzip.GzipFile("", "wb", 2, cuts_file, mtime=0) as cuts,
            open(index_path, "wb") as index_file,
            pq.ParquetWriter(index_file, index_schema, **options) as index,
        ):
            for block in self.blocks():
                rows, entries = self.manifest.rows[block], self.catalog.entries[self.placed[block]]
                shards = [names[number] for number in numbers[self.placed[block]].tolist()]
                where = [
                    entries["page"]["offset"],
                    entries["page"]["size"],
                    entries["frames"],
                    entries["checksum"],
                ]
                addresses = list(zip(shards, *(column.tolist() for column in where)))
                starts = np.flatnonzero(rows["first_frame"] == 0)
                ends, labels = [*starts[1:].tolist(), len(rows)], []
                for text, start, end in zip(self.manifest.shown(rows[starts]), starts.tolist(), ends):
                    cut = loads(text)
                    cuts.write(attach(text, cut, addresses[start:end]))
                    labels += [(str(cut["id"]), cut["duration"], transcript(cut))] * (end - start)
                columns = dict(zip(("id", "duration", "text"), zip(*labels)))
                columns |= dict(zip(("offset", "size", "num_frames", "checksum"), where))
                columns |= {name: entries[name] for name in ("row_group", "row", "first_frame")}
                columns |= dict(zip(SIGNS, entries["signs"].T)) | {"shard": shards, "id_hash": rows["id"]}
                index.write_table(pa.table([columns[name] for name in INDEX.names], index_schema))


def attacher(header: Header, dataset: Place) -> Callable[[bytes, dict[str, Any], list[tuple]], bytes]:
    """Appends features to a cut's own text, so that every other field stays as it was written."""
    rate, hop, layout = header.sampling_rate, header.hop, header.layout
    constant = {
        "type": lhotse_type(from_mapping(header.features).definition),
        "num_features": header.num_features,
        "frame_shift": header.frame_shift,
        "sampling_rate": rate,
        "storage_type": keys.STORAGE_TYPE,
        "storage_path": dataset.url,
    }
    opening = ',"features":' + json.dumps(constant, separators=(",", ":"))[:-1]

    def attach(text: bytes, cut: dict[str, Any], addresses: list[tuple]) -> bytes:
        samples = count_samples(cut["duration"], rate)
        frames = (samples + hop // 2) // hop
        recording = json.dumps(cut.get("recording", cut)["id"])
        features = (
            f'{opening},"storage_key":"{keys.format_key(layout, frames, addresses)}","num_frames":{frames},'
            f'"start":{cut["start"]},"duration":{round(samples / rate, 8)},'
            f'"channels":{cut["channel"]},"recording_id":{recording}'
        )
        return text[:-1] + features.encode() + b"}}\n"

    return attach


def detach(line: bytes) -> bytes:
    return line[: line.rindex(FEATURES_MARK)] + b"}"


def transcript(cut: dict[str, Any]) -> str:
    texts = [str(text) for s in cut.get("supervisions") or () if (text := s.get("text")) is not None]
    return printable(" ".join(texts))


def altered_files(folder: Folder, info: dict[str, Any]) -> list[str]:
    places = {name: folder.place / name for name in info["files"]}
    return [
        name for name, place in places.items() if not place.exists() or place.digest() != info["files"][name]
    ]


def write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
