"""Turns one chunk of a manifest into rows. A plain function, so it runs in the driver or in a Ray task."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from melmill.dataset.schema import hash_id
from melmill.errors import Reject
from melmill.inputs.lines import Chunk, blaming
from melmill.job import Job
from melmill.planning import cuts
from melmill.planning.fingerprint import Fingerprinter, Recipe
from melmill.planning.manifest import CODES, GLUED, ROW, SEEKS, STREAMS, Packed, Scanned, rejection_text
from melmill.planning.moves import Moves
from melmill.planning.prepare import Prepared, Preparer, check_fields
from melmill.planning.stamps import Stamp, stamp_all

MAX_HOURS = 1000
MAX_WHOLE_HOURS = 4  # for cuts that Lhotse must load in one piece
# Formats that seek to the sample, so that several workers can share one file.
SEEKABLE = (".wav", ".flac", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")
NO_HASHES = ((0, 0), (0, (0,) * 5), 0)


class Found(NamedTuple):
    """A cut, with only what is still needed once its line has been read."""

    line: int
    cut_id: str
    text: bytes
    shown: bytes = b""
    samples: int = 0
    streamable: bool = False
    recipe: Recipe | None = None
    reason: int = 0


@contextmanager
def collector_paused() -> Iterator[None]:
    """It would walk a chunk's many small objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def scan(job: Job, token: str, chunk: Chunk) -> Scanned:
    """`token` is new for each command, and tells how long a listing of a store may be trusted."""
    job.adopt()
    moves = Moves(job.options.moved_audio)
    preparer, fingerprinter, found = Preparer(job, moves), Fingerprinter(job, moves), []
    with blaming(chunk) as items:
        for line, text, parent in items:
            check_fields(parent)
            try:
                children = preparer.expand(parent, text)
            except Reject as reject:
                found.append(rejected(line, parent["id"], reject))
                continue
            for cut in children:
                try:
                    prepared = preparer.finish(cut, text if cut is parent else None)
                    found.append(measure(job, line, prepared, fingerprinter.recipe(prepared.cut)))
                except Reject as reject:
                    found.append(rejected(line, cut["id"], reject))
    stamps = stamp_all({path for one in found if one.recipe for path in one.recipe.files}, token)
    return Scanned(chunk.label, *tabulate(job, found, fingerprinter, stamps), preparer.filtered)


def rejected(line: int, cut_id: str, reject: Reject) -> Found:
    return Found(line, str(cut_id), rejection_text(cut_id, reject), reason=CODES[reject.reason])


def measure(job: Job, line: int, prepared: Prepared, recipe: Recipe) -> Found:
    cut, spec, source = prepared.cut, job.spec, "".join(recipe.sources[:1])
    samples, streamable = cuts.count_samples(prepared.duration, spec.sampling_rate), cuts.is_streamable(cut)
    frames, hours = spec.num_frames(samples), MAX_HOURS if streamable else MAX_WHOLE_HOURS
    if samples <= 0 or frames == 0 or samples + spec.shift // 2 < spec.shift:
        raise Reject("too_short", f"its {samples} samples make no frame", source)
    if prepared.duration > hours * 3600 or frames >= 2**31:
        raise Reject("too_long", f"a cut of this kind may last {hours} hours, and 2^31 frames", source)
    text = cuts.dumps({"id": cut["id"]}) if job.options.dry_run else prepared.text
    shown = b"" if job.options.dry_run else prepared.shown
    return Found(line, str(cut["id"]), text, shown, samples, streamable, recipe)


def tabulate(
    job: Job, found: list[Found], fingerprinter: Fingerprinter, stamps: dict[str, Stamp | Reject]
) -> tuple[np.ndarray, Packed]:
    rows: list[tuple] = []
    spec, texts, at = job.spec, [], 0
    row_seconds = job.row_frames * spec.shift / spec.sampling_rate
    for cut in found:
        own = [stamps[path] for path in cut.recipe.files] if cut.recipe else []
        known = [stamp for stamp in own if not isinstance(stamp, Reject)]
        if len(known) < len(own):
            cut = rejected(cut.line, cut.cut_id, next(stamp for stamp in own if isinstance(stamp, Reject)))
        tail = (cut.reason, at, len(cut.text), len(cut.shown), 0, cut.line)
        fingerprint, origin, former = fingerprinter.hashes(cut.recipe, known) if cut.recipe else NO_HASHES
        head = (fingerprint, hash_id(cut.cut_id), origin, former)
        if cut.recipe is None:
            rows.append((*head, 0, 0, 0, SEEKS, *tail))
        else:
            frames, left, start = (
                spec.num_frames(cut.samples),
                cut.samples / spec.sampling_rate,
                cut.recipe.start,
            )
            joint = SEEKS if "".join(cut.recipe.sources[:1]).lower().endswith(SEEKABLE) else STREAMS
            for first in range(0, frames, job.row_frames):
                last = first + job.row_frames >= frames
                rows.append((*head, first, left if last else row_seconds, start, joint, *tail))
                left -= row_seconds
                # The Whisper scale needs the whole cut's maximum, and Lhotse loads some cuts only whole.
                if spec.whisper_scale or not cut.streamable:
                    joint = GLUED
                else:
                    start += row_seconds
        texts += [cut.text, cut.shown]
        at += len(cut.text) + len(cut.shown)
    return np.array(rows, ROW), Packed.of(b"".join(texts))
