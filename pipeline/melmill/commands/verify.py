"""`melmill verify`: finds damage, and notes it for the next run to heal."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from melmill.commands.links import broken_links
from melmill.commands.maintenance import executor_for, parts_for
from melmill.commands.recomputing import Comparison, compare_with_audio
from melmill.dataset import catalog, rows
from melmill.dataset.catalog import Listed
from melmill.dataset.folder import Folder
from melmill.dataset.lock import claim
from melmill.dataset.rows import Address
from melmill.dataset.schema import ADDRESS_NUMBERS, INDEX, Header, Layout
from melmill.dataset.shard import is_intact
from melmill.errors import Damaged
from melmill.executors.choice import Executors
from melmill.partitions import call
from melmill.planning.stored import group_by_shard, published_by_part
from melmill.storage import StoragePath
from melmill.tables import joined
from melmill.words import counted

THREADS = 8
PROBLEMS_SHOWN = 20


class Findings(NamedTuple):
    faults: dict[str, str]  # by shard
    published: set[str]  # the shards that published cuts depend on
    rows: int
    known_wrong_rows: int  # published, though an earlier `verify` found them wrong


def verify(
    dataset: str,
    recompute: int = 0,
    allow_commands: bool = False,
    sources: bool = False,
    address: str | None = None,
    executor: str = "auto",
    allow_code: bool = False,
) -> dict[str, Any]:
    folder = Folder.published(dataset)
    with ExitStack() as stack:
        executors = stack.enter_context(Executors(executor, address))
        try:
            stack.enter_context(claim(folder.place))
            is_writable = True
        except OSError:
            is_writable = False
        runner = executor_for(executors, folder)
        layout = Header.from_mapping(folder.info() or {}).layout
        listings = catalog.divide(listing := catalog.list_shards(folder), parts_for(listing))
        problems = dict.fromkeys(
            call(runner, Folder.altered_files, folder), "missing, or not as it was published"
        )
        has_sound_files = not problems
        by_part = published_by_part(runner, folder.place, listings)
        parts = runner.values(runner.map(partial(check_part, folder.place, layout), listings, by_part))
        faults = {name: fault for part in parts for name, fault in part.faults.items()}
        published = {name for part in parts for name in part.published}

        # Damage that is known, and that no published cut depends on, only waits for `compact`.
        names = {listed.name for listed in listing}
        known = folder.damaged() & names
        problems |= {f"shards/{name}": "found damaged before" for name in known & published}
        problems |= {
            f"shards/{name}": fault
            for name, fault in faults.items()
            if name in published or name not in known
        }
        if wrong := sum(part.known_wrong_rows for part in parts):
            problems[counted(wrong, "row")] = "found before to differ from the audio"

        links = broken_links(runner, folder.place) if has_sound_files else {}
        problems |= {path: f"the cuts take features from it, and it {fault}" for path, fault in links.items()}
        comparison = Comparison()
        if (recompute or sources) and has_sound_files:
            comparison = compare_with_audio(
                executors, folder, None if sources else recompute, allow_commands, allow_code
            )
            problems |= {f"cut {cut_id}": "differs from its audio" for _, _, cut_id in comparison.wrong_rows}
        if is_writable:
            folder.mark_damaged(known | faults.keys() & names)
            folder.mark_wrong_rows(comparison.added_to(folder.wrong_rows()))
    return {
        "ok": not problems,
        "shards": len(names | published),
        "rows": sum(part.rows for part in parts),
        "recomputed": comparison.compared,
        "not_compared": dict(comparison.not_compared),
        "problems": problems,
        "broken_links": len(links),
        "read_only": not is_writable,
    }


def check_part(
    dataset: StoragePath, layout: Layout, listing: list[Listed], published: Iterable[pa.Table]
) -> Findings:
    by_shard = group_by_shard(joined(published, INDEX))

    def fault(listed: Listed) -> str:
        if not is_intact(dataset / listed.folder / listed.name):
            return "cut off or altered"
        try:
            for row in by_shard[listed.name].to_pylist() if listed.name in by_shard else ():
                rows.read_stored(
                    dataset, layout, Address(listed.name, *(row[name] for name in ADDRESS_NUMBERS))
                )
        except Damaged:
            return "a row does not match its checksum"
        return ""

    with ThreadPoolExecutor(THREADS) as pool:
        faults = {listed.name: found for listed, found in zip(listing, pool.map(fault, listing)) if found}
    faults |= dict.fromkeys(by_shard.keys() - {listed.name for listed in listing}, "missing")
    marked = [listed for listed in listing if listed.wrong_rows and listed.name in by_shard]
    wrong = sum(
        len({*listed.wrong_rows} & {*by_shard[listed.name]["offset"].to_pylist()}) for listed in marked
    )
    return Findings(faults, set(by_shard), sum(map(len, by_shard.values())), wrong)


def describe(result: dict[str, Any]) -> str:
    problems = result["problems"]
    shown = list(problems.items())[:PROBLEMS_SHOWN]
    lines = [
        f"{name} {problem}" if name.startswith("cut ") else f"{name}: {problem}" for name, problem in shown
    ]
    lines += [
        f"Not compared, {counted(count, 'cut')}: {why}" for why, count in result["not_compared"].items()
    ]
    checked = f"Checked {counted(result['shards'], 'shard')} and {counted(result['rows'], 'row')}"
    if result["recomputed"]:
        checked += f", and computed {counted(result['recomputed'], 'cut')} again"
    if not problems:
        verdict = "all is well."
    elif result["broken_links"]:
        verdict = f"{counted(len(problems), 'problem')}."
    elif result["read_only"]:
        verdict = f"{counted(len(problems), 'problem')}. To heal, verify with write access, then run again."
    else:
        verdict = f"{counted(len(problems), 'problem')}. `melmill run` heals the dataset."
    return "\n".join([*lines, f"{checked}: {verdict}"])
