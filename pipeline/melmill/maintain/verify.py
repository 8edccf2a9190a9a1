"""`melmill verify`: finds damage, and notes it for the next run to heal."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from melmill.common.errors import Damaged, MelmillError
from melmill.common.storage import StoragePath
from melmill.common.tables import concatenated
from melmill.common.words import counted
from melmill.config.options import VerifyOptions
from melmill.dataset import catalog, rows
from melmill.dataset.catalog import Listed
from melmill.dataset.folder import INPUTS, Folder
from melmill.dataset.frames import RowReader, Whereabouts
from melmill.dataset.header import Header
from melmill.dataset.lock import claim
from melmill.dataset.rows import Address
from melmill.dataset.schema import ADDRESS_NUMBERS, INDEX
from melmill.dataset.shard import is_intact
from melmill.dataset.versions import RECIPE_FILE, Version, find_version
from melmill.engine.choice import Executors
from melmill.engine.partitions import Executor, call, collect
from melmill.inputs import saved_cuts
from melmill.maintain.compare_with_audio import compare_with_audio
from melmill.maintain.executors import executor_for, partitions_for
from melmill.plan.index_rows import index_ranges, published_addresses, read_index_range
from melmill.plan.stored import group_by_shard
from melmill.publish.editions import altered_files, altered_in_edition
from melmill.publish.links import broken_links

THREADS = 8
LISTED_PROBLEMS = 20


class ShardFindings(NamedTuple):
    faults: dict[str, str]  # The keys are shards.
    published: set[str]  # Published cuts depend on these shards.
    rows: int
    known_wrong_rows: int  # An earlier `verify` found so many of the published rows wrong.


class OutputFindings(NamedTuple):
    problems: dict[str, str]
    shards: int
    rows: int


def verify(options: VerifyOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    with ExitStack() as stack:
        executors = stack.enter_context(Executors(options.executor, options.address))
        try:
            stack.enter_context(claim(folder.place))
            is_writable = True
        except OSError:
            is_writable = False
        executor = executor_for(executors, folder)
        version = find_version(folder.place, options.version)
        is_latest = version.number == find_version(folder.place, None).number
        altered = call(executor, altered_files if is_latest else altered_in_edition, version)
        problems = dict.fromkeys(altered, "missing, or not as it was published")
        has_sound_files = not problems
        problems |= dict.fromkeys(
            call(executor, damaged_inputs, version) if is_latest else (), "missing or damaged"
        )
        check = (
            partial(check_output, executor, version, is_writable)
            if is_latest
            else partial(check_rows, executor, version)
        )
        checked = list(map(check, version.outputs.values()))
        labels = [check(label) for label in version.labels if Folder(label).has_shards()]
        for one in *checked, *labels:
            problems |= one.problems
        links = broken_links(executor, version) if has_sound_files else {}
        problems |= {path: f"the cuts take features from it, and it {fault}" for path, fault in links.items()}

        comparisons = []
        if (options.recompute or options.sources) and has_sound_files:
            comparisons = compare_with_audio(executors, version, options)
        for comparison in comparisons:
            fault = "differs from its audio" + (f", in {comparison.output.name}" if len(checked) > 1 else "")
            problems |= {f"cut {cut_id}": fault for _, _, cut_id in comparison.wrong_rows}
            if is_writable:
                comparison.mark_wrong_rows()
    not_compared = {
        f"{one.output.name}: {why}" if len(checked) > 1 else why: count
        for one in comparisons
        for why, count in one.not_compared.items()
    }
    return {
        "ok": not problems,
        "version": version.number,
        "is_latest": is_latest,
        "shards": sum(one.shards for one in checked),
        "rows": sum(one.rows for one in checked),
        "recomputed": max((one.compared for one in comparisons), default=0),
        "not_compared": not_compared,
        "problems": problems,
        "broken_links": len(links),
        "read_only": not is_writable,
    }


def damaged_inputs(latest: Version) -> list[str]:
    recipe = Folder(latest.find_files()).load(RECIPE_FILE) or {}
    names = (str(group.get("saved_cuts")) for group in recipe.get("groups", ()))
    return [
        f"{INPUTS}/{name}"
        for name in filter(saved_cuts.FILE_NAME.fullmatch, names)
        if not saved_cuts.is_saved(latest.dataset, name)
    ]


def check_rows(executor: Executor, version: Version, output: StoragePath) -> OutputFindings:
    """Checks an output of an earlier version, whose rows may have moved. They are looked for as a reader
    would.
    """
    files = version.files_of(output)
    find = partial(unreadable_cuts, output, files, version.header_of(output))
    found = collect(executor, find, index_ranges(files, executor.cpus))
    prefix = Folder(version.dataset).prefix_of(output)
    fault = "has a row that is missing or damaged" + (f" in {prefix}" if prefix else "")
    problems = {f"cut {cut_id}": fault for ids, _, _ in found for cut_id in ids}
    return OutputFindings(
        problems, len({name for _, names, _ in found for name in names}), sum(one[2] for one in found)
    )


def unreadable_cuts(
    output: StoragePath, files: StoragePath, header: Header, groups: range
) -> tuple[list[str], set[str], int]:
    """Returns the ids of those cuts, the shards that the rows were published in, and the number of rows."""
    listed = read_index_range(files, ["id", "shard", *ADDRESS_NUMBERS], groups).to_pylist()
    reader = RowReader(output)

    def can_be_read(row: dict[str, Any]) -> bool:
        try:
            if header.is_label:
                reader.whereabouts = reader.whereabouts or Whereabouts(output)
                return next(reader.whereabouts.places(row["checksum"]), None) is not None
            reader.read(header.layout, Address.of(row), slice(None))
        except MelmillError:
            return False
        return True

    return (
        [row["id"] for row in listed if not can_be_read(row)],
        {row["shard"] for row in listed},
        len(listed),
    )


def check_output(
    executor: Executor, version: Version, is_writable: bool, place: StoragePath
) -> OutputFindings:
    output = Folder(place)
    prefix = Folder(version.dataset).prefix_of(place)
    if not (header := output.header()):
        return OutputFindings({prefix: "missing"}, 0, 0)
    listings = catalog.divide(listing := catalog.list_shards(output), partitions_for(listing))
    by_listing = published_addresses(executor, output.place, listings)
    findings = collect(executor, partial(check_shards, output.place, header), listings, by_listing)
    faults = {name: fault for one in findings for name, fault in one.faults.items()}
    published = {name for one in findings for name in one.published}

    # Damage that is known, and that no published cut depends on, only waits for `compact`.
    names = {listed.name for listed in listing}
    known = output.damaged() & names
    news = {name: fault for name, fault in faults.items() if name in published or name not in known}
    by_shard = dict.fromkeys(known & published, "found damaged before") | news
    problems = {f"{prefix}shards/{name}": fault for name, fault in by_shard.items()}
    if wrong := sum(one.known_wrong_rows for one in findings):
        rows_in = counted(wrong, "row") + (f" in {prefix}" if prefix else "")
        problems[rows_in] = "found before to differ from the audio"
    if is_writable:
        output.mark_damaged(known | faults.keys() & names)
    return OutputFindings(problems, len(names | published), sum(one.rows for one in findings))


def check_shards(
    dataset: StoragePath, header: Header, listing: list[Listed], published: Iterable[pa.Table]
) -> ShardFindings:
    by_shard = group_by_shard(concatenated(published, INDEX))

    def fault(listed: Listed) -> str:
        if not is_intact(dataset / listed.folder / listed.name):
            return "cut off or altered"
        has_features = listed.name in by_shard and not header.is_label
        try:
            for row in by_shard[listed.name].to_pylist() if has_features else ():
                rows.read_stored(dataset, header.layout, Address.of(row))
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
    return ShardFindings(faults, set(by_shard), sum(map(len, by_shard.values())), wrong)


def describe(result: dict[str, Any]) -> str:
    problems = result["problems"]
    listed = list(problems.items())[:LISTED_PROBLEMS]
    lines = [
        f"{name} {problem}" if name.startswith("cut ") else f"{name}: {problem}" for name, problem in listed
    ]
    lines += [
        f"Not compared, {counted(count, 'cut')}: {why}" for why, count in result["not_compared"].items()
    ]
    checked = f"Checked {counted(result['shards'], 'shard')} and {counted(result['rows'], 'row')}"
    if result["recomputed"]:
        checked += f", and computed {counted(result['recomputed'], 'cut')} again"
    if not problems:
        verdict = "all is well."
    elif result["broken_links"] or not result["is_latest"]:
        verdict = f"{counted(len(problems), 'problem')}."
    elif result["read_only"]:
        verdict = f"{counted(len(problems), 'problem')}. To heal, verify with write access, then run again."
    else:
        verdict = f"{counted(len(problems), 'problem')}. `melmill run` heals the dataset."
    return "\n".join([*lines, f"{checked}: {verdict}"])
