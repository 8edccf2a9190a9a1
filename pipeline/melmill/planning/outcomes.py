"""Settles what becomes of each row of a section: it is stored, missing, rejected or filtered out."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from melmill.dataset import schema
from melmill.dataset.catalog import UNREADABLE
from melmill.errors import AUDIO_IS_AWAY, REASONS, Reject
from melmill.partitions import Routed
from melmill.planning.join import is_open
from melmill.planning.rows import (
    FINGERPRINT,
    cut_numbers,
    is_first,
    per_cut,
    place_in_section,
    reject_fingerprints,
)
from melmill.planning.stored import ADDRESS, address_keys
from melmill.storage import StoragePath
from melmill.tables import column, is_set, joined, key_of, look_up, mixed, with_columns
from melmill.version import VERSION
from melmill.words import printable

LOW_64 = (1 << 64) - 1
VERDICT = ("reason", "filtered_by", "message", "source")


class Example(NamedTuple):
    cut_id: str
    source: str
    message: str


def settle(
    dataset: StoragePath,
    section: pa.Table,
    placement_tables: Iterable[pa.Table],
    failures: Mapping[int, Reject],
) -> pa.Table:
    """A row for each of the section's: its stored address, or nulls, and its `VERDICT`.

    `failures` are the workers' rejects, by the position of any of a cut's rows.
    """
    outcome = with_new_addresses(section, placement_tables)
    rejects = recall_rejects(dataset, section, is_missing(outcome))
    rejects |= zip(place_in_section(np.array(list(failures), np.uint64)).tolist(), failures.values())
    return with_rejects(section, outcome, rejects)


def with_new_addresses(verdicts: pa.Table, placement_tables: Iterable[pa.Table]) -> pa.Table:
    """Returns an outcome with the `VERDICT` of a section or of its earlier outcome."""
    placements = joined(placement_tables)
    owners = np.full(len(verdicts), -1)
    owners[place_in_section(column(placements, "position"))] = np.arange(len(placements))
    addresses = placements.drop_columns("position").take(pa.array(owners, mask=owners < 0))
    return with_columns(addresses, **{name: verdicts[name] for name in VERDICT})


def with_rejects(section: pa.Table, outcome: pa.Table, rejects: Mapping[int, Reject]) -> pa.Table:
    """`rejects` are by the places of rows in the section."""
    verdicts = {
        place: {"reason": reject.reason, "message": reject.message, "source": reject.source}
        for place, reject in rejects.items()
    }
    return with_verdicts(section, outcome, verdicts)


def with_verdicts(section: pa.Table, outcome: pa.Table, verdicts: Mapping[int, dict[str, str]]) -> pa.Table:
    """A verdict on one row holds for its whole cut."""
    if not verdicts:
        return outcome
    cuts = cut_numbers(section)
    by_cut = {int(cuts[place]): verdict for place, verdict in sorted(verdicts.items(), reverse=True)}
    places = np.flatnonzero(np.isin(cuts, list(by_cut)))
    changed = {}
    for name in next(iter(verdicts.values())):
        values = outcome[name].to_pylist()
        for place, cut in zip(places.tolist(), cuts[places].tolist()):
            values[place] = printable(by_cut[cut][name] or values[place] or "")
        changed[name] = pa.array(values, outcome[name].type)
    return with_columns(outcome, **changed)


def is_missing(outcome: pa.Table) -> np.ndarray:
    return is_open(outcome) & ~is_set(outcome, "shard")


def is_published(outcome: pa.Table) -> np.ndarray:
    return is_open(outcome) & is_set(outcome, "shard")


def route_paired(outcome: pa.Table) -> Routed:
    """Routes the address of each stored row that a cut has claimed to its part of the catalog."""
    paired = outcome.select(["part", "shard", "offset"]).filter(is_set(outcome, "shard"))
    return paired, column(paired, "part")


def is_away(rows: pa.Table) -> np.ndarray:
    """Returns whether each row is rejected only because its audio cannot be reached."""
    return pc.is_in(rows["reason"], pa.array(AUDIO_IS_AWAY, rows["reason"].type)).to_numpy()


def recall_rejects(dataset: StoragePath, section: pa.Table, among: np.ndarray) -> dict[int, Reject]:
    """Rejects again, unopened, the unchanged audio that this version found unusable before."""
    places = np.flatnonzero(among & ~column(section, "is_piped"))
    if not len(places):
        return {}
    try:
        with (dataset / "rejects.parquet").random_access() as source:
            file = pq.ParquetFile(source)
            if file.metadata.metadata[schema.METADATA] != VERSION.encode():
                return {}
            table = file.read(["reason", "message", "source", "fingerprint"], use_threads=False)
    except UNREADABLE:
        return {}
    lasting = [name for name, reason in REASONS.items() if reason.lasting]
    earlier = table.filter(np.isin(column(table, "reason"), lasting))
    known = schema.from_hex(earlier["fingerprint"].to_pylist())
    found = look_up(mixed(*reject_fingerprints(section).T)[places], mixed(*known.T))
    rows = earlier.drop_columns("fingerprint").take(found[found >= 0]).to_pylist()
    return {place: Reject(**row) for place, row in zip(places[found >= 0].tolist(), rows)}


@dataclass
class Tally:
    """Counts of cuts, unless the name says otherwise. Those of sections add up."""

    kept: int = 0  # neither rejected nor filtered out
    kept_seconds: float = 0.0
    with_text: int = 0  # These are among the kept ones.
    missing: int = 0
    missing_rows: int = 0
    missing_seconds: float = 0.0
    missing_cost: float = 0.0
    computed: int = 0  # kept, and missing when the run began
    computed_seconds: float = 0.0
    old_rows: int = 0  # They are reused, and melmill 0.2 stored them.
    digest: int = 0  # of all that the published files take from the rows
    rejects: Counter[str] = field(default_factory=Counter)
    unreachable: Counter[str] = field(default_factory=Counter)  # They are kept, although their audio is away.
    filtered: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    examples: dict[str, Example] = field(default_factory=dict)  # by reason
    filtered_example: str | None = None

    def __add__(self, other: "Tally") -> "Tally":
        names = [one.name for one in fields(self) if "example" not in one.name]
        sums = {name: getattr(self, name) + getattr(other, name) for name in names}
        return Tally(
            **sums,
            examples=other.examples | self.examples,
            filtered_example=self.filtered_example or other.filtered_example,
        )

    @property
    def rejected(self) -> int:
        return self.rejects.total()


def tally(section: pa.Table, outcome: pa.Table, first_outcome: pa.Table) -> Tally:
    firsts = is_first(section)
    seconds = column(section, "seconds").astype(float)
    kept = is_open(outcome)
    missing = is_missing(outcome)
    computed = kept & is_missing(first_outcome)
    named = with_columns(outcome.select(VERDICT), id=section["id"])
    rejected = named.filter(firsts & is_set(outcome, "reason"))
    unreachable = with_columns(named, reason=section["unreachable"]).filter(
        firsts & is_published(outcome) & is_set(section, "unreachable")
    )
    faulty = joined([unreachable, rejected])
    reasons, first_of_each = np.unique(column(faulty, "reason"), return_index=True)
    examples = faulty.take(first_of_each).to_pylist()
    filtered = named.take(np.flatnonzero(is_set(outcome, "filtered_by"))[:1]).to_pylist()
    return Tally(
        filtered_example=next((f"cut {row['id']}: {row['message']}" for row in filtered), None),
        kept=int((kept & firsts).sum()),
        with_text=int((kept & firsts & column(section, "has_text")).sum()),
        kept_seconds=seconds[kept].sum().item(),
        missing=int(np.count_nonzero(per_cut(section, missing))),
        missing_rows=int(missing.sum()),
        missing_seconds=seconds[missing].sum().item(),
        missing_cost=column(section, "cost")[missing].sum(dtype=float).item(),
        computed=int(np.count_nonzero(per_cut(section, computed))),
        computed_seconds=seconds[computed].sum().item(),
        old_rows=int((column(outcome.select(["samples_hash"]).drop_null(), "samples_hash") == 0).sum()),
        digest=digest_of(section, outcome),
        rejects=count_values(rejected["reason"]),
        unreachable=count_values(unreachable["reason"]),
        filtered=count_values(outcome["filtered_by"].filter(firsts)),
        warnings=count_values(section["warning"].filter(kept)),
        examples={r: Example(row["id"], row["source"], row["message"]) for r, row in zip(reasons, examples)},
    )


def count_values(values: pa.ChunkedArray) -> Counter[str]:
    return Counter({row["values"]: row["counts"] for row in values.drop_null().value_counts().to_pylist()})


def digest_of(section: pa.Table, outcome: pa.Table) -> int:
    """A sum, so that the order in which sections are added does not matter."""
    published = is_published(outcome)
    own = key_of(section, "position", "shown_hash", "id_hash", "change_mark", *FINGERPRINT)
    total = int(
        mixed(own[published], address_keys(outcome.select(["shard", "offset"]).filter(published))).sum()
    )
    left_out = ~published & ~is_missing(outcome)  # a plan with missing rows is never published
    others = with_columns(outcome.select(VERDICT), label=section["label"], line=section["line"])
    rows = zip(*others.filter(left_out).to_pydict().values())
    verdicts = np.array([schema.hash_id(str(row)) for row in rows], np.uint64)
    return (total + int(mixed(own[left_out], verdicts).sum())) & LOW_64


def only_addresses(outcome: pa.Table, chosen: np.ndarray) -> pa.Table:
    """Returns the `ADDRESS` of the chosen rows, and nulls for the others."""
    return outcome.select(ADDRESS).take(pa.array(np.arange(len(outcome)), mask=~chosen))
