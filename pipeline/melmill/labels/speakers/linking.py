"""Gives the speakers of all recordings their ids.

The speaker who is first given an id is its *founder*. Any other takes the id of the nearest founder within
the threshold, or founds one. So ids never merge or drift, and what has been published holds.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.tables import column, is_set, look_up
from melmill.steps.base import Decision

SPEAKER = pa.struct({"key": pa.uint64(), "seconds": pa.float64(), "vector": pa.large_binary()})
DESCRIBED = pa.schema({"speakers": pa.list_(SPEAKER)})
# The memory has a row for each speaker of a recording. Only a founder has its vector there. `basis` hashes
# the models and options, whose change starts the ids anew.
MEMORY = pa.schema(
    {"key": pa.uint64(), "founder": pa.uint64(), "vector": pa.large_binary(), "basis": pa.uint64()}
)
CANDIDATES = 4


def speaker_id(founder: int) -> str:
    return f"spk-{founder >> 8:014x}"


def link(cuts: pa.Table, memory: pa.Table | None, threshold: float | None, basis: int) -> Decision:
    """Returns the `founders` of each cut's speakers. Without a threshold, each speaker is its own."""
    memory = MEMORY.empty_table() if memory is None else memory.filter(column(memory, "basis") == basis)
    lists = cuts["speakers"].combine_chunks()
    speakers = pa.Table.from_struct_array(lists.flatten())
    keys = column(speakers, "key")
    founders = np.append(column(memory, "founder"), np.uint64(0))[look_up(keys, column(memory, "key"))]
    is_new = founders == 0
    if threshold is None:
        founders = keys
    elif is_new.any():
        find_founders(founders, speakers, lists, memory.filter(is_set(memory, "vector")), threshold)
        new = np.flatnonzero(is_new)[np.unique(keys[is_new], return_index=True)[1]]
        vectors = pc.if_else(founders[new] == keys[new], speakers["vector"].take(new), None)
        added = pa.table([keys[new], founders[new], vectors, np.full(len(new), basis, np.uint64)], MEMORY)
        memory = pa.concat_tables([memory, added])
    values = {
        "founders": pa.ListArray.from_arrays(lists.offsets, founders),
        "message": pa.nulls(len(cuts), pa.string()),
    }
    return Decision(pa.table(values), memory)


def find_founders(
    founders: np.ndarray, speakers: pa.Table, lists: pa.Array, known: pa.Table, threshold: float
) -> None:
    """Fills in the `founders` that are 0. The speakers with the most speech have the best vectors, and go
    first.
    """
    from usearch.index import Index

    keys = column(speakers, "key")
    vectors = speakers["vector"]
    owners, offsets = pc.list_parent_indices(lists).to_numpy(), lists.offsets.to_numpy()
    index = Index(ndim=len(vectors[0].as_py()) // 2, metric="cos", dtype="f16")
    # With one thread, the index is the same in every run.
    for key, vector in zip(column(known, "key").tolist(), known["vector"]):
        index.add(key, np.frombuffer(vector.as_py(), "<f2"), threads=1)
    decided: dict[int, int] = {}  # The same audio may be there twice.
    order = np.lexsort([keys, -column(speakers, "seconds")])
    for at in order[founders[order] == 0].tolist():
        key = int(keys[at])
        if key not in decided:
            vector = np.frombuffer(vectors[at].as_py(), "<f2")
            taken = founders[offsets[owners[at]] : offsets[owners[at] + 1]].tolist()
            near: Any = index.search(vector, CANDIDATES, threads=1).to_list() if len(index) else []
            # Two speakers of one recording are two people.
            fitting = (one for one, distance in near if distance <= threshold and one not in taken)
            decided[key] = next(fitting, key)
            if decided[key] == key:
                index.add(key, vector, threads=1)
        founders[at] = decided[key]
