"""`speaker_hours`: drops rare speakers, and caps frequent ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.cuts import Cut
from melmill.common.errors import Refused
from melmill.common.speakers import turns_of
from melmill.common.tables import column
from melmill.dataset.schema import hash_id, hash_ids
from melmill.steps.base import CorpusStep, Decision

DESCRIBED = pa.schema({"speakers": pa.list_(pa.uint64())})


@dataclass(frozen=True)
class SpeakerHours(CorpusStep):
    """A cut counts with its whole duration for each of its speakers.

    The memory has the cuts that were kept.
    """

    name = "speaker_hours"
    takes_one_value = False
    memory_file = "speaker_hours.parquet"

    min: float = 0.0
    max: float | None = None

    def check(self) -> None:
        if self.min < 0 or (self.max is not None and self.max < max(self.min, 1e-9)):
            raise Refused("min must be 0 or more, and max above 0 and at least min")

    @property
    def reads(self) -> set[str]:
        return {"speaker"}

    def described(self, cuts: Iterable[Cut]) -> pa.Table:
        return pa.table(
            [[sorted({hash_id(turn.speaker) for turn in turns_of(cut)}) for cut in cuts]], DESCRIBED
        )

    def decide(self, cuts: pa.Table, memory: pa.Table | None) -> Decision:
        lists = cuts["speakers"].combine_chunks()
        owners = pc.list_parent_indices(lists).to_numpy()
        _, speakers = np.unique(lists.flatten().to_numpy(), return_inverse=True)
        hours = column(cuts, "duration")[owners] / 3600
        ids = hash_ids(cuts["id"])
        messages = np.full(len(cuts), None, object)
        if self.max is not None:
            # The published cuts come first, so that new audio displaces none. The hash mixes the recordings.
            is_new = ~np.isin(ids, column(memory, "id_hash")) if memory else np.ones(len(cuts), bool)
            order = np.lexsort([ids[owners], is_new[owners], speakers])
            totals = np.cumsum(hours[order])
            before = (totals - hours[order])[speakers[order].searchsorted(speakers[order])]
            messages[owners[order[totals - before > self.max + 1e-9]]] = (
                f"its speaker has {self.max:g} h already"
            )
        is_rare = np.bincount(speakers, hours)[speakers] < self.min - 1e-9
        messages[owners[is_rare]] = f"its speaker has less than {self.min:g} h"
        kept = pa.table({"id_hash": ids[~messages.astype(bool)]})
        return Decision(pa.table({"message": pa.array(messages, pa.string())}), kept)

    def attach(self, cut: Cut, label: dict[str, Any]) -> Iterator[Any]:
        yield cut
