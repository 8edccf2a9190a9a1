"""`melmill verify --recompute` and `--sources`: computes published cuts again, and compares.

A cut is compared only if its fingerprint is still that of its stored row. If its audio or the resampler has
changed since, the row is not wrong, and the next run replaces it anyway.
"""

import json
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common import cuts, untrusted
from melmill.common.errors import Reject
from melmill.common.origins import SOURCE_CUT
from melmill.common.storage import StoragePath
from melmill.common.tables import nulled
from melmill.compute.comparison import Comparison
from melmill.compute.worker.checkers import Verifier
from melmill.config.features import from_mapping
from melmill.config.job import Job
from melmill.config.options import RunOptions, VerifyOptions
from melmill.config.outputs import Request
from melmill.dataset.attach_rows import detach
from melmill.dataset.folder import Folder
from melmill.dataset.keys import AUDIO
from melmill.dataset.versions import Version
from melmill.engine.choice import Executors
from melmill.inputs import published
from melmill.inputs.chunks import Chunk, Item
from melmill.inputs.groups import InputGroup
from melmill.inputs.lengths import LengthReader
from melmill.inputs.new_cuts import no_cut
from melmill.plan.outputs import Output
from melmill.plan.planner import plan
from melmill.plan.revisions import Revisions
from melmill.plan.rows import ADDRESS, is_published
from melmill.plan.rules import ChangeMarks
from melmill.scan.first_pass import scan_readers
from melmill.scan.join_chunks import assemble
from melmill.scan.published_form import without_recording
from melmill.scan.table import Manifest

OTHER_NUMBERS = "the extractor now gives other numbers; `melmill run --replace` computes them"
CHANGED = "the audio, the resampler or the model has changed since; `melmill run` computes them"
WHY_NOT = {
    "no_audio": "they are published without audio; `melmill run` adds it where it can",
    "needs_commands": "they come from shell commands; pass --allow-commands",
}


@dataclass
class Recomputed:
    output: Output
    compared: int = 0
    not_compared: Counter[str] = field(default_factory=Counter)  # The keys say why.
    # Each has its shard, its offset and its cut's id.
    wrong_rows: list[tuple[str, int, str]] = field(default_factory=list)

    def skip(self, reasons: Counter[str]) -> None:
        for reason, count in reasons.items():
            self.not_compared[WHY_NOT.get(reason, f"they would now be rejected as {reason}")] += count

    def mark_wrong_rows(self) -> None:
        folder = Folder(self.output.place)
        marks = folder.wrong_rows()
        for shard, offset, _ in self.wrong_rows:
            marks.setdefault(shard, []).append(offset)
        folder.mark_wrong_rows(marks)


def published_output(version: Version, place: StoragePath, allows_code: bool) -> Output:
    header = version.header_of(place)
    extractor = from_mapping(header.features, allows_code=allows_code).extractor
    return Output(extractor.continuing(header.features), header, place)


def compare_with_audio(executors: Executors, version: Version, options: VerifyOptions) -> list[Recomputed]:
    info = version.info
    total = info["totals"]["cuts"]
    allows_code = options.allow_code or options.allow_commands
    outputs = [published_output(version, output, allows_code) for output in version.outputs.values()]
    if not total:
        return []
    as_published = RunOptions(
        output=version.dataset.url, channels=info.get("channels"), allow_commands=options.allow_commands
    )
    requests = tuple(Request(output.extractor, output.header.field) for output in outputs)
    groups = (InputGroup(root=info["audio_root"]),)
    settings = replace(Job(as_published, requests, (), groups=groups).scan_settings(), stores_audio=False)
    count = total if options.sources else options.recompute
    chosen = None if count >= total else np.sort(random.sample(range(total), count))
    reader = partial(chosen_chunks, version, chosen)
    executor, chunks = scan_readers(executors, settings, [reader], total * published.SECONDS_PER_CUT)
    manifest = assemble(executor, settings, chunks)
    return [compare_output(executors, manifest, output, total) for output in outputs]


def compare_output(executors: Executors, manifest: Manifest, output: Output, total: int) -> Recomputed:
    if Revisions(output).change_since(output.header.revision):
        return Recomputed(output, not_compared=Counter({OTHER_NUMBERS: total}))
    planned = plan(manifest, output, ChangeMarks.IGNORED)
    result = Recomputed(output, not_compared=+Counter({CHANGED: planned.tally.missing}))
    result.skip(planned.tally.rejects)
    addresses = planned.executor.map(addresses_to_compare, planned.rows)
    for receipt in Comparison(planned, addresses).run(executors, Verifier):
        result.compared += receipt.cuts
        result.wrong_rows += receipt.wrong_rows
        result.skip(Counter(reject.reason for reject in receipt.rejects.values()))
    return result


def chosen_chunks(version: Version, numbers: np.ndarray | None) -> Iterator[Chunk]:
    for chunk in published.chunks_of(version) if numbers is None else published.chunks_with(version, numbers):
        yield chunk._replace(to_cuts=partial(as_inputs, list(version.outputs)))


def as_inputs(fields: list[str | None], items: Iterable[Item], lengths: LengthReader) -> Iterator[Item]:
    for number, cut, text in items:
        if AUDIO in fields:
            source = cut.get("custom", {}).get(SOURCE_CUT, "{}")
            text = cuts.dumps(
                cuts.audio_only(without_recording(cut)) | json.loads(source) | {"id": cut["id"]}
            )
        elif len(fields) == 1:
            text = detach(text or b"", fields)
        # Otherwise the features stay, as they tell the scan that the cut was resampled only for them.
        cut = cuts.loads(text or b"")
        if not lengths.settings.allow_commands and untrusted.has_commands(cut):
            yield Item(number, no_cut(cut["id"], Reject("needs_commands", "")))
        else:
            yield Item(number, cut, text)


def addresses_to_compare(rows: pa.Table) -> pa.Table:
    return nulled(rows.select(ADDRESS), ~is_published(rows))
