"""`melmill verify --recompute` and `--sources`: computes published cuts again, and compares.

A cut is compared only if its fingerprint is still that of its stored row. If its audio or the resampler has
changed since, the row is not wrong, and the next run replaces it anyway.
"""

import random
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from melmill import cuts, untrusted
from melmill.commands.comparing import ComparingPool
from melmill.commands.reading import read_manifest
from melmill.commands.revisions import Revisions
from melmill.config.features import from_mapping
from melmill.dataset import catalog, keys
from melmill.dataset.folder import Folder
from melmill.dataset.schema import Header
from melmill.errors import Reject
from melmill.executors.choice import Executors
from melmill.inputs.base import Chunk, Item, ReadSettings, no_cut
from melmill.inputs.probes import Prober
from melmill.lhotse_internals import resampler_in_use
from melmill.planning import stored as stored_rows
from melmill.planning.outcomes import is_published, only_addresses
from melmill.planning.plan import make_plan
from melmill.planning.scan import scan
from melmill.planning.settings import Marks, ScanSettings
from melmill.publishing import published
from melmill.storage import StoragePath
from melmill.tables import Packed

OTHER_NUMBERS = "the extractor now gives other numbers; `melmill run --replace` computes them"
CHANGED = "the audio, the resampler or the model has changed since; `melmill run` computes them"
WHY_NOT = {
    "no_audio": "they are published without audio; `melmill run` adds it where it can",
    "needs_commands": "they come from shell commands; pass --allow-commands",
}


@dataclass
class Comparison:
    compared: int = 0
    not_compared: Counter[str] = field(default_factory=Counter)  # by why
    wrong_rows: list[tuple[str, int, str]] = field(default_factory=list)  # shard, offset, cut id

    def skip(self, reasons: Counter[str]) -> None:
        for reason, count in reasons.items():
            self.not_compared[WHY_NOT.get(reason, f"they would now be rejected as {reason}")] += count

    def added_to(self, marks: dict[str, list[int]]) -> dict[str, list[int]]:
        for shard, offset, _ in self.wrong_rows:
            marks.setdefault(shard, []).append(offset)
        return marks


def compare_with_audio(
    executors: Executors, folder: Folder, count: int | None, allow_commands: bool, allow_code: bool
) -> Comparison:
    """`count` random cuts, or all."""
    info = folder.info() or {}
    header = Header.from_mapping(info)
    chosen_extractor = from_mapping(header.features, allows_code=allow_code or allow_commands).extractor
    extractor = chosen_extractor.continuing(header.features)
    if Revisions(folder, extractor, header).change_since(header.revision):
        return Comparison(not_compared=Counter({OTHER_NUMBERS: info["totals"]["cuts"]}))
    reading = ReadSettings(StoragePath(info["audio_root"]), folder.place, uuid.uuid4().hex, allow_commands)
    settings = ScanSettings(
        reading, extractor, header, resampler_in_use(), channels=info.get("channels"), marks=Marks.IGNORED
    )
    total = info["totals"]["cuts"]
    chosen = None if count is None or count >= total else np.sort(random.sample(range(1, total + 1), count))
    part = partial(chosen_chunks, folder.place, chosen)
    planner, manifest = read_manifest(
        executors, [], [part], partial(scan, settings), least_seconds=total * published.SECONDS_PER_CUT
    )
    plan = make_plan(
        planner, settings, manifest, stored_rows.load(planner, folder.place, catalog.list_shards(folder))
    )
    comparison = Comparison(not_compared=+Counter({CHANGED: plan.tally.missing}))
    comparison.skip(plan.tally.rejects)
    pool = ComparingPool(executors, planner, settings)
    addresses = planner.map(published_addresses, plan.outcomes)
    for receipt in pool.compare(manifest, addresses, pool.load_of(manifest, addresses), "Verifier"):
        comparison.compared += receipt.cuts
        comparison.wrong_rows += receipt.wrong_rows
        comparison.skip(Counter(reject.reason for reject in receipt.rejects.values()))
    return comparison


def chosen_chunks(dataset: StoragePath, lines: np.ndarray | None) -> Iterator[Chunk]:
    field = published.field_of(dataset)
    for chunk in published.chunks_of(dataset):
        if lines is not None:
            first = chunk.numbers[0]
            numbers = lines[(first <= lines) & (lines <= chunk.numbers[-1])].tolist()
            texts = chunk.lines.unpack().split(b"\n") if numbers else []
            chunk = Chunk(
                chunk.label, numbers, Packed.of(b"\n".join(texts[number - first] for number in numbers))
            )
        if chunk.numbers:
            yield chunk._replace(to_cuts=partial(as_inputs, field))


def as_inputs(field: str | None, items: Iterable[Item], prober: Prober) -> Iterator[Item]:
    for number, cut, text in items:
        if not prober.settings.allow_commands and untrusted.has_commands(cut):
            yield Item(number, no_cut(cut["id"], Reject("needs_commands", "")))
        else:
            detached = keys.detach(text or b"", field)
            yield Item(number, cuts.loads(detached), detached)


def published_addresses(outcome: pa.Table) -> pa.Table:
    return only_addresses(outcome, is_published(outcome))
