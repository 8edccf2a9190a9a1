"""Checks that the features and fields which a dataset's cuts take from other datasets are still there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common import cuts
from melmill.common.errors import MelmillError, Refused
from melmill.common.sources import LINK
from melmill.common.storage import StoragePath
from melmill.dataset import keys
from melmill.dataset.attach_rows import detach
from melmill.dataset.folder import Folder
from melmill.dataset.frames import Whereabouts
from melmill.dataset.versions import Version
from melmill.engine.partitions import Executor, collect
from melmill.inputs import published
from melmill.inputs.chunks import Chunk
from melmill.scan.table import Manifest, goes_on

Broken = dict[str, str]  # For the path of each other dataset, this says what is wrong and how to cure it.


def require_links(manifest: Manifest) -> None:
    for broken in collect(manifest.executor, broken_in_partition, manifest.partitions):
        for dataset, fault in broken.items():
            raise Refused(f"the cuts take features from {dataset}, which {fault}")


def has_links(manifest: Manifest) -> bool:
    return any(collect(manifest.executor, has_links_in_partition, manifest.partitions))


def broken_links(executor: Executor, version: Version) -> Broken:
    found = executor.read([partial(published.chunks_of, version)], partial(broken_in_chunk, version))
    return {
        path: fault
        for some in executor.values(found)
        if isinstance(some, dict)
        for path, fault in some.items()
    }


def cuts_that_may_link(scanned: pa.Table) -> Iterator[cuts.Cut]:
    is_linked = pc.fill_null(pc.match_substring(scanned["json"], f'"{keys.STORAGE_TYPE}'), False).to_numpy()
    return map(cuts.loads, scanned["json"].filter(is_linked & goes_on(scanned)).to_pylist())


def broken_in_partition(scanned: pa.Table) -> Broken:
    return check(cuts_that_may_link(scanned))


def has_links_in_partition(scanned: pa.Table) -> bool:
    return any(True for cut in cuts_that_may_link(scanned) for _ in links_in(cut))


def broken_in_chunk(version: Version, chunk: Chunk) -> Broken:
    text = chunk.lines.unpack()
    own_keys = len(chunk.numbers) * len(version.outputs)
    if text.count(b'"storage_key"') + text.count(f'"{LINK}stored/'.encode()) <= own_keys:
        return {}
    return check(cuts.loads(detach(one.text, one.keys)) for one in published.cuts_in(version, chunk))


def check(linked_cuts: Iterable[cuts.Cut]) -> Broken:
    wanted: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for cut in linked_cuts:
        for path, key in links_in(cut):
            wanted[path] += ((str(cut["id"]), address.checksum) for address in key.addresses)
    return {path: fault for path, rows in wanted.items() if (fault := fault_of(StoragePath.of(path), rows))}


def links_in(cut: cuts.Cut) -> Iterator[tuple[str, keys.Key]]:
    for field in keys.stored_by_melmill(cut):
        try:
            yield keys.location_of(cut, field)
        except (KeyError, ValueError, AttributeError):
            raise Refused(
                f"cut {cut['id']}: the storage_key of its {field or 'features'} is damaged"
            ) from None


def fault_of(dataset: StoragePath, rows: list[tuple[str, int]]) -> str | None:
    whereabouts = Whereabouts(dataset)
    try:
        index = whereabouts.index
    except MelmillError:
        return (
            "is not there. Put it back. If you have moved it, run `melmill run` on it in its new place, and "
            "then run this dataset on its cuts.jsonl.gz."
        )
    is_present = np.isin(index.shard_names, list(Folder(dataset).shards()))[index.shards]
    stored = np.concatenate([index.numbers["checksum"][is_present], whereabouts.kept.entries["checksum"]])
    lacking = np.flatnonzero(~np.isin(np.array([checksum for _, checksum in rows], np.uint64), stored))
    if not len(lacking):
        return None
    return (
        f"no longer holds those of cut {rows[lacking[0]][0]}. Run `melmill run` on it, and then run this "
        "dataset on its cuts.jsonl.gz."
    )
