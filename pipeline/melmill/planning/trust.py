"""Reuses stored rows without a look at their audio: a cut takes the identity of a row with its path and span.

`--trust-stored` does that for every cut. Any run does it for a published cut whose audio cannot be reached.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill import cuts
from melmill.audio.stamps import stamp_all
from melmill.dataset.catalog import CatalogPart
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.schema import Header
from melmill.dataset.shard import read_notes
from melmill.errors import Reject
from melmill.partitions import Executor, Many, Routed
from melmill.planning import stored as stored_rows
from melmill.planning.fingerprint import Fingerprinter, differences
from melmill.planning.join import is_open, join_partitions
from melmill.planning.manifest import Manifest
from melmill.planning.outcomes import is_away
from melmill.planning.rows import BLIND_TRAITS, IDENTITY, ROWS, place_in_section, section_of
from melmill.planning.settings import ScanSettings
from melmill.planning.stored import Stored
from melmill.tables import column, hash_ranges, joined, key_of, look_up, with_columns
from melmill.words import printable

Tables = Iterable[pa.Table]
Choice = Callable[[pa.Table], np.ndarray]  # It chooses some rows of a section.


def trust_stored(executor: Executor, settings: ScanSettings, manifest: Manifest, stored: Stored) -> Manifest:
    """Only the cuts that find no stored row have their audio looked at."""
    trusted = find_rows(executor, settings, manifest, stored, is_open, only_published=False)
    return manifest._replace(sections=executor.map(partial(adopt, settings), manifest.sections, trusted))


def keep_unreachable(
    executor: Executor, settings: ScanSettings, manifest: Manifest, stored: Stored
) -> Manifest:
    """Takes back the reject of each published cut whose audio is missing or unreadable."""
    if not stored.bytes or not any(executor.values(executor.map(has_audio_away, manifest.sections))):
        return manifest
    trusted = find_rows(executor, settings, manifest, stored, is_away, only_published=True)
    return manifest._replace(sections=executor.map(take_back_rejects, manifest.sections, trusted))


def has_audio_away(section: pa.Table) -> bool:
    return bool(is_away(section).any())


def find_rows(
    executor: Executor,
    settings: ScanSettings,
    manifest: Manifest,
    stored: Stored,
    is_wanted: Choice,
    only_published: bool,
) -> list[Many]:
    """Returns, for each section, the `position` of each row that found a stored row, and that `IDENTITY`."""
    count = join_partitions(executor, manifest, stored)
    published = stored_rows.published_by_part(executor, settings.reading.dataset, stored.listings)
    wanted = executor.exchange(partial(route_wanted, is_wanted, count), count, manifest.sections)
    route = partial(route_held, settings, only_published, count)
    held = executor.exchange(route, count, stored.numbers, stored.parts, published)
    return executor.exchange(route_trusted, len(manifest.sections), wanted, held)


def route_wanted(is_wanted: Choice, count: int, section: pa.Table) -> Routed:
    rows = section.select(["position", "id_hash", *BLIND_TRAITS]).filter(is_wanted(section))
    return rows, hash_ranges(key_of(rows, *BLIND_TRAITS), count)


def route_held(
    settings: ScanSettings,
    only_published: bool,
    count: int,
    number: int,
    part: CatalogPart,
    published: Tables,
) -> Routed:
    rows = stored_rows.rows_of(number, part)
    rows = with_columns(rows, is_published=stored_rows.is_among(rows, published))
    rows = of_this_definition(settings, rows.filter(rows["is_published"]) if only_published else rows)
    return rows, hash_ranges(key_of(rows, *BLIND_TRAITS), count)


def of_this_definition(settings: ScanSettings, rows: pa.Table) -> pa.Table:
    """Returns those of some stored rows that this run's definition gave, as their shards' headers tell."""

    def fits(shard: dict[str, Any]) -> bool:
        place = settings.reading.dataset / (KEPT if shard["in_kept"] else SHARDS) / shard["shard"]
        try:
            header = Header.from_mapping(read_notes(place))
        except (ValueError, KeyError, TypeError, OSError):
            return False  # The rows of a shard that cannot be read are computed again.
        is_same = not differences(header, settings.header, type(settings.extractor))
        return is_same and header.revision == settings.header.revision

    firsts = np.unique(
        rows["shard"].combine_chunks().dictionary_encode().indices.to_numpy(), return_index=True
    )[1]
    shards = rows.select(["shard", "in_kept"]).take(firsts).to_pylist()
    with ThreadPoolExecutor(16) as pool:
        fitting = [shard["shard"] for shard, fit in zip(shards, pool.map(fits, shards)) if fit]
    return rows.filter(pc.is_in(rows["shard"], pa.array(fitting, pa.string())))


def route_trusted(wanted_tables: Tables, held_tables: Tables) -> Routed:
    """Of several versions, the published one counts, or else the latest."""
    wanted = joined(wanted_tables)
    held = joined(held_tables)
    held = held.take(np.lexsort((column(held, "age"), column(held, "is_published"))))
    found = look_up(key_of(wanted, *BLIND_TRAITS), key_of(held, *BLIND_TRAITS))
    positions = column(wanted, "position")[found >= 0]
    return with_columns(held.select(IDENTITY).take(found[found >= 0]), position=positions), section_of(
        positions
    )


def with_identities(section: pa.Table, trusted: pa.Table) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns the section's new columns, and the places of the rows that have changed."""
    places = place_in_section(column(trusted, "position"))
    numbers = {name: column(section, name).copy() for name in (*IDENTITY, "former_content")}
    for name in IDENTITY:
        numbers[name][places] = column(trusted, name)
    numbers["former_content"][places] = column(trusted, "content")
    return numbers, places


def take_back_rejects(section: pa.Table, trusted_tables: Tables) -> pa.Table:
    numbers, places = with_identities(section, joined(trusted_tables))
    is_kept = np.isin(np.arange(len(section)), places)
    return with_columns(
        section,
        **numbers,
        reason=pc.if_else(is_kept, None, section["reason"]),
        unreachable=pc.if_else(is_kept, section["reason"], section["unreachable"]),
    )


def adopt(settings: ScanSettings, section: pa.Table, trusted_tables: Tables) -> pa.Table:
    numbers, places = with_identities(section, joined(trusted_tables))

    is_new = is_open(section)
    is_new[places] = False
    new = section.select(["text", "shown"]).filter(is_new).to_pylist()
    fingerprinter = Fingerprinter(settings)
    found = [fingerprinter.ingredients(cuts.loads(row["text"] or row["shown"])) for row in new]
    stamps = stamp_all({path for ingredients in found for path in ingredients.files}, settings.reading.token)
    verdicts = {name: section[name].to_pylist() for name in ("reason", "message")}
    for place, ingredients in zip(np.flatnonzero(is_new), found):
        own = [stamps[path] for path in ingredients.files]
        if failure := next((stamp for stamp in own if isinstance(stamp, Reject)), None):
            verdicts["reason"][place] = failure.reason
            verdicts["message"][place] = printable(failure.message)
        else:
            for name, value in fingerprinter.hasher(ingredients, own)(ingredients.span)._asdict().items():  # type: ignore[arg-type]
                numbers[name][place] = value
    texts = {name: pa.array(values, ROWS.field(name).type) for name, values in verdicts.items()}
    return with_columns(section, **numbers, **texts)
