"""Brings a dataset of an earlier release up to date before a run plans, so the stages see only today's rows.

dataset/old_formats.py reads the old files. A row from before 0.3 has no change mark, so it matches no file as
it is. The run therefore compares it with its audio, as it would any row whose file has been touched.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, is_set
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.folder import FIRST_MEASURES, KEPT, LABELS, SHARDS, Folder
from melmill.engine.partitions import collect
from melmill.labels.measures import LABEL_NAME
from melmill.plan.matcher import all_rows, match
from melmill.plan.plan import Plan
from melmill.plan.rows import FINGERPRINT, KEYS, MANIFEST_HASHES
from melmill.plan.rules import Rule
from melmill.plan.stored import LOCATION

FIRST_LENGTHS = "probes.json"  # 0.1 cached the lengths of audio here, and some of them are wrong.


def lacks(key: str, rows: pa.Table) -> np.ndarray:
    return column(rows, key) == 0


# A stored row gets these keys from the cut that the rule pairs it with.
KEY_RULES = {
    KEYS: (
        Rule(FINGERPRINT, partial(lacks, "paths_key")),
        Rule((*MANIFEST_HASHES, "id_hash"), partial(lacks, "paths_key")),
    ),
    ("processing_key",): (Rule((*MANIFEST_HASHES[1:], "id_hash"), partial(lacks, "processing_key")),),
}


def migrate_folder(dataset: Folder) -> None:
    """Moves the measures of 0.3 to their label. Call it under the lock."""
    if (dataset.place / FIRST_LENGTHS).exists():
        (dataset.place / FIRST_LENGTHS).delete()
    old = Folder(dataset.place / FIRST_MEASURES)
    if not old.place.exists():
        return
    label = dataset.place / LABELS / LABEL_NAME
    shards = [f"{subfolder}/{name}" for subfolder in (SHARDS, KEPT) for name in old.shards(subfolder)]
    for name in *shards, "catalog.parquet", "index.parquet", "dataset.json":
        if (old.place / name).exists() and not (label / name).exists():
            (old.place / name).move_to(label / name)
        (old.place / name).delete()


def with_keys_in_old_rows(plan: Plan) -> Plan:
    """Takes a plan that has no addresses yet, and gives the stored rows from before 0.4 their cuts' keys."""
    if not plan.stored.shards or not any(collect(plan.executor, has_old_rows, plan.stored.partitions)):
        return plan
    for keys, rules in KEY_RULES.items():
        paired = match(plan, has_keys, rules, all_rows(plan.stored))
        plan = plan.amended(plan.executor.exchange(partial(new_keys, keys), plan.stored.route, paired.rows))
    return plan


def has_old_rows(partition: CatalogPartition) -> bool:
    return not all(shard.entries["paths_key"].all() for _, shard in partition.shards)


def has_keys(rows: pa.Table) -> np.ndarray:
    return ~lacks("paths_key", rows)


def new_keys(keys: tuple[str, ...], rows: pa.Table) -> pa.Table:
    return rows.select([*LOCATION, *keys]).filter(is_set(rows, "shard"))
