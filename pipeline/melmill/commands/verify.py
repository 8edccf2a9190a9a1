"""`melmill verify`: finds damage, and notes it for the next run to heal."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from melmill.commands.published import PublishedCut, published_cuts
from melmill.config.features import from_mapping
from melmill.config.options import Options
from melmill.dataset import rows
from melmill.dataset.folder import Folder
from melmill.dataset.index import Index
from melmill.dataset.lock import claim
from melmill.dataset.publish import altered_files, detach
from melmill.dataset.shard import is_intact
from melmill.errors import Damaged, MelmillError
from melmill.inputs.lines import Chunk
from melmill.job import Job
from melmill.planning.cuts import loads
from melmill.planning.manifest import Manifest, Packed
from melmill.planning.scan import scan
from melmill.planning.units import gather
from melmill.progress import counted
from melmill.storage import Place
from melmill.workers.backends import LARGEST_ERROR, NativeCpu
from melmill.workers.decode import Rejected
from melmill.workers.supervisor import Supervisor

THREADS = 8
PROBLEMS_SHOWN = 20


def verify(dataset: str, recompute: int = 0, allow_commands: bool = False) -> dict[str, Any]:
    folder = Folder.published(dataset)
    with claim(folder.place):
        info, shards = folder.info() or {}, folder.shards()
        problems = dict.fromkeys(altered_files(folder, info), "missing, or not as it was published")
        try:
            index = Index.load(folder.place)
        except MelmillError:
            index = None
        by_shard = rows_by_shard(index) if index is not None else {}

        def fault(name: str) -> str:
            if name not in shards:
                return "missing"
            if not is_intact(folder.place / "shards" / name):
                return "cut off or altered"
            try:
                for row in by_shard.get(name, ()):
                    assert index is not None
                    rows.read_stored(folder.place, index.header.layout, index.address(row))
            except Damaged:
                return "a row does not match its checksum"
            return ""

        names = sorted(shards.keys() | by_shard.keys())
        with ThreadPoolExecutor(THREADS) as pool:
            faults = {name: found for name, found in zip(names, pool.map(fault, names)) if found}
        checked = 0
        if recompute and not problems:
            for cut, wrong, message in recomputed(folder, info, recompute, allow_commands, set(faults)):
                checked += 1
                faults |= dict.fromkeys(wrong, f"cut {cut} differs from its audio")
                problems |= {f"cut {cut}": message} if message else {}
        # Damage that is known, and that no published cut depends on, only waits for `compact`.
        known = folder.damaged() & shards.keys()
        problems |= {f"shards/{n}": found for n, found in faults.items() if n in by_shard or n not in known}
        problems |= {f"shards/{n}": "found damaged before" for n in known & by_shard.keys() - faults.keys()}
        folder.mark_damaged(known | faults.keys() & shards.keys())
    counts = {"shards": len(names), "rows": sum(map(len, by_shard.values())), "recomputed": checked}
    return {"ok": not problems, **counts, "problems": problems}


def rows_by_shard(index: Index) -> dict[str, np.ndarray]:
    order = np.argsort(index.shards, kind="stable")
    ends = np.cumsum(np.bincount(index.shards, minlength=len(index.shard_names)))
    return dict(zip(index.shard_names, np.split(order, ends[:-1])))


def sample(folder: Folder, count: int, allow_commands: bool, skipped: set[str]) -> list[PublishedCut]:
    """Evenly from the cuts that still have their recording."""
    chosen: list[PublishedCut] = []
    random, seen = np.random.default_rng(), 0
    for one in published_cuts(folder):
        kinds = {source["type"] for source in one.cut.get("recording", {}).get("sources", ())}
        if (
            kinds
            and (allow_commands or "command" not in kinds)
            and not skipped & {a.shard for a in one.addresses}
        ):
            seen += 1
            if len(chosen) < count:
                chosen.append(one)
            elif (place := random.integers(seen)) < count:
                chosen[place] = one
    return chosen


def recomputed(
    folder: Folder, info: dict[str, Any], count: int, allow_commands: bool, skipped: set[str]
) -> Iterator[tuple[str, set[str], str]]:
    """Each sampled cut's id, its shards that disagree with its audio, and why it could not be computed."""
    definition = from_mapping(info["features"]).definition
    options = Options(definition=definition, encoding=info["encoding"], allow_commands=allow_commands)
    job = replace(Job.of(options), root=Place(info["audio_root"]))
    backend, layout = NativeCpu(job), job.header.layout
    largest = LARGEST_ERROR[definition.name] + (layout.step / 2 if layout.encoding == "compact" else 0)
    relative = 1e-3 if layout.encoding == "float16" or not job.spec.log else 0
    with closing(Supervisor(job, stores=False)) as supervisor:
        for one in sample(folder, count, allow_commands, skipped):
            wrong: set[str] = set()
            message = ""
            with Manifest() as manifest:
                manifest.add(scan(job, "", Chunk("cuts.jsonl.gz, line", [0], Packed.of(detach(one.text)))))
                unit = gather(manifest, np.arange(len(manifest.rows)))
            if unit.rows["reason"][0]:
                yield one.cut["id"], wrong, f"cannot be computed again: {loads(unit.texts[0])['message']}"
                continue
            pieces = (piece for decoded in supervisor.run(unit) for piece in decoded.items)
            for piece, address in zip(pieces, one.addresses, strict=True):
                if isinstance(piece, Rejected):
                    message = f"cannot be computed again: {piece.reject.message}"
                    continue
                stored = rows.to_features(rows.read_stored(folder.place, layout, address), layout)
                if not np.allclose(stored, backend([piece.segment])(), relative, largest):
                    wrong.add(address.shard)
            yield one.cut["id"], wrong, message


def describe(result: dict[str, Any]) -> str:
    problems = result["problems"]
    lines = [f"{name}: {problem}" for name, problem in list(problems.items())[:PROBLEMS_SHOWN]]
    checked = f"Checked {counted(result['shards'], 'shard')} and {counted(result['rows'], 'row')}"
    checked += f", and computed {counted(result['recomputed'], 'cut')} again" * bool(result["recomputed"])
    verdict = (
        f"{counted(len(problems), 'problem')}. `melmill run` heals the dataset."
        if problems
        else "all is well."
    )
    return "\n".join([*lines, f"{checked}: {verdict}"])
