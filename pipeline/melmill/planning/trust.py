"""`--trust-stored`: a cut takes the fingerprint of a stored row that differs at most in its audio's stamp.

Only the cuts that find no such row have their audio looked at.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from melmill import cuts
from melmill.audio.stamps import stamp_all
from melmill.dataset.catalog import CatalogPart, Listed
from melmill.dataset.schema import Header
from melmill.dataset.shard import read_notes
from melmill.errors import Reject
from melmill.partitions import Executor, Routed
from melmill.planning import stored as stored_rows
from melmill.planning.fingerprint import Fingerprinter, differences
from melmill.planning.join import is_open, join_partitions
from melmill.planning.manifest import Manifest
from melmill.planning.rows import BLIND_TRAITS, IDENTITY, ROWS, place_in_section, section_of
from melmill.planning.settings import ScanSettings
from melmill.planning.stored import Stored
from melmill.tables import column, hash_ranges, joined, key_of, look_up, with_columns
from melmill.words import printable

Tables = Iterable[pa.Table]


def trust_stored(executor: Executor, settings: ScanSettings, manifest: Manifest, stored: Stored) -> Manifest:
    count = join_partitions(executor, manifest, stored)
    published = stored_rows.published_by_part(executor, settings.reading.dataset, stored.listings)
    wanted = executor.exchange(partial(route_wanted, count), count, manifest.sections)
    held = executor.exchange(
        partial(route_held, settings, count), count, stored.numbers, stored.parts, published
    )
    trusted = executor.exchange(route_trusted, len(manifest.sections), wanted, held)
    return manifest._replace(sections=executor.map(partial(adopt, settings), manifest.sections, trusted))


def route_wanted(count: int, section: pa.Table) -> Routed:
    rows = section.select(["position", "id_hash", *BLIND_TRAITS]).filter(is_open(section))
    return rows, hash_ranges(key_of(rows, *BLIND_TRAITS), count)


def route_held(
    settings: ScanSettings, count: int, number: int, part: CatalogPart, published: Tables
) -> Routed:
    def has_our_definition(listed: Listed) -> bool:
        header = Header.from_mapping(read_notes(settings.reading.dataset / listed.folder / listed.name))
        return not differences(header, settings.header, type(settings.extractor))

    with ThreadPoolExecutor(16) as pool:
        fits = list(pool.map(has_our_definition, (listed for listed, _ in part.shards)))
    rows = stored_rows.rows_of(
        number, replace(part, shards=[one for one, fit in zip(part.shards, fits) if fit])
    )
    rows = with_columns(rows, is_published=stored_rows.is_among(rows, published))
    return rows, hash_ranges(key_of(rows, *BLIND_TRAITS), count)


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


def adopt(settings: ScanSettings, section: pa.Table, trusted_tables: Tables) -> pa.Table:
    trusted = joined(trusted_tables)
    places = place_in_section(column(trusted, "position"))
    numbers = {name: column(section, name).copy() for name in (*IDENTITY, "former_content")}
    for name in IDENTITY:
        numbers[name][places] = column(trusted, name)
    numbers["former_content"][places] = column(trusted, "content")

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
