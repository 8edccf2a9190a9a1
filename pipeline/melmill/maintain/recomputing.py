"""`melmill verify --recompute` and `--sources`: computes published cuts again, and compares.

A cut is compared only if its fingerprint is still that of its stored row. If its audio or the resampler has
changed since, the row is not wrong, and the next run replaces it anyway.
"""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common import cuts, untrusted
from melmill.common.errors import Reject
from melmill.common.storage import StoragePath
from melmill.common.tables import Compressed, nulled
from melmill.compute.comparing import Comparison
from melmill.compute.worker.checkers import Verifier
from melmill.config.features import from_mapping
from melmill.config.job import Job
from melmill.config.options import RunOptions, VerifyOptions
from melmill.dataset import keys
from melmill.dataset.folder import Folder
from melmill.engine.choice import Executors
from melmill.inputs import published
from melmill.inputs.chunks import Chunk, Item
from melmill.inputs.lengths import LengthReader
from melmill.inputs.new_cuts import no_cut
from melmill.plan.outputs import Output
from melmill.plan.plan import ChangeMarks
from melmill.plan.planning import plan
from melmill.plan.revisions import Revisions
from melmill.plan.rows import ADDRESS, is_published
from melmill.scan.scanning import scan_readers

OTHER_NUMBERS = "the extractor now gives other numbers; `melmill run --replace` computes them"
CHANGED = "the audio, the resampler or the model has changed since; `melmill run` computes them"
WHY_NOT = {
    "no_audio": "they are published without audio; `melmill run` adds it where it can",
    "needs_commands": "they come from shell commands; pass --allow-commands",
}


@dataclass
class Recomputed:
    compared: int = 0
    not_compared: Counter[str] = field(default_factory=Counter)  # The keys say why.
    # Each has its shard, its offset and its cut's id.
    wrong_rows: list[tuple[str, int, str]] = field(default_factory=list)

    def skip(self, reasons: Counter[str]) -> None:
        for reason, count in reasons.items():
            self.not_compared[WHY_NOT.get(reason, f"they would now be rejected as {reason}")] += count

    def added_to(self, marks: dict[str, list[int]]) -> dict[str, list[int]]:
        for shard, offset, _ in self.wrong_rows:
            marks.setdefault(shard, []).append(offset)
        return marks


def compare_with_audio(executors: Executors, folder: Folder, options: VerifyOptions) -> Recomputed:
    info = folder.info() or {}
    total = info["totals"]["cuts"]
    header = folder.published_header()
    extractor = from_mapping(
        header.features, allows_code=options.allow_code or options.allow_commands
    ).extractor
    output = Output(extractor.continuing(header.features), header, folder.place)
    if not total or Revisions(output).change_since(header.revision):
        return Recomputed(not_compared=+Counter({OTHER_NUMBERS: total}))
    as_published = RunOptions(
        output=folder.place.url,
        field=header.field,
        channels=info.get("channels"),
        allow_commands=options.allow_commands,
    )
    settings = Job(as_published, extractor, ()).scan_settings()
    settings = replace(settings, reading=replace(settings.reading, root=StoragePath(info["audio_root"])))
    count = total if options.sources else options.recompute
    chosen = None if count >= total else np.sort(random.sample(range(1, total + 1), count))
    reader = partial(chosen_chunks, folder.place, chosen)
    manifest = scan_readers(executors, settings, [reader], total * published.SECONDS_PER_CUT)
    planned = plan(manifest, output, ChangeMarks.IGNORED)

    result = Recomputed(not_compared=+Counter({CHANGED: planned.tally.missing}))
    result.skip(planned.tally.rejects)
    addresses = planned.executor.map(addresses_to_compare, planned.rows)
    for receipt in Comparison(planned, addresses).run(executors, Verifier):
        result.compared += receipt.cuts
        result.wrong_rows += receipt.wrong_rows
        result.skip(Counter(reject.reason for reject in receipt.rejects.values()))
    return result


def chosen_chunks(dataset: StoragePath, lines: np.ndarray | None) -> Iterator[Chunk]:
    field = published.field_of(dataset)
    for chunk in published.chunks_of(dataset):
        if lines is not None:
            first = chunk.numbers[0]
            numbers = lines[(first <= lines) & (lines <= chunk.numbers[-1])].tolist()
            texts = chunk.lines.unpack().split(b"\n") if numbers else []
            chunk = Chunk(
                chunk.label, numbers, Compressed.of(b"\n".join(texts[number - first] for number in numbers))
            )
        if chunk.numbers:
            yield chunk._replace(to_cuts=partial(as_inputs, field))


def as_inputs(field: str | None, items: Iterable[Item], lengths: LengthReader) -> Iterator[Item]:
    for number, cut, text in items:
        if not lengths.settings.allow_commands and untrusted.has_commands(cut):
            yield Item(number, no_cut(cut["id"], Reject("needs_commands", "")))
        else:
            detached = keys.detach(text or b"", field)
            yield Item(number, cuts.loads(detached), detached)


def addresses_to_compare(rows: pa.Table) -> pa.Table:
    return nulled(rows.select(ADDRESS), ~is_published(rows))
