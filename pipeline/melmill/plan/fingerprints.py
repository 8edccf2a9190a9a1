"""Hashes what decides each cut's numbers in one output. Any change here makes every dataset compute again."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from melmill.common.cut_rates import at_rate, resampled
from melmill.common.cuts import count_samples, duration_of, is_streamable, loads
from melmill.common.errors import Reject
from melmill.common.secret_urls import without_secrets
from melmill.common.tables import column, from_records, is_set, with_changes, with_columns
from melmill.common.words import printable
from melmill.plan.outputs import Output
from melmill.plan.rows import IDENTITY
from melmill.scan.audio_identity import AudioIdentity
from melmill.scan.settings import ScanSettings
from melmill.scan.table import audio_json_of


class Processing(NamedTuple):
    """The parts of a fingerprint that depend on the output's sampling rate, and what follows from them."""

    span: bytes = b""
    transforms: bytes = b""
    samples: int = 0
    offset: float = 0.0  # The cut starts this many seconds into its first source.
    is_streamable: bool = True
    reason: str | None = None  # A cut that cannot be resampled has a reason.
    message: str | None = None


TEXT, BYTES = pa.large_string(), pa.large_binary()
PROCESSING = pa.schema(
    zip(Processing._fields, [BYTES, BYTES, pa.int64(), pa.float64(), pa.bool_(), TEXT, TEXT])
)


def rates_of(output: Output, cuts: pa.Table) -> np.ndarray:
    """Returns the sampling rate at which the output takes each cut."""
    rate = output.header.sampling_rate
    return np.full(len(cuts), rate) if rate else np.maximum(1, column(cuts, "own_rate").astype(np.int64))


def processing_of(settings: ScanSettings, output: Output, cuts: pa.Table) -> pa.Table:
    """Returns the `Processing` and the `context` of each cut. Plain cuts that need no resampling are done
    with a few array calls.
    """
    rates = rates_of(output, cuts)
    is_simple = (column(cuts, "plain_rate") == rates) & (not output.extractor.is_seeded)
    first, samples = (
        count_all_samples(column(cuts, name) * is_simple, rates) for name in ("start", "duration")
    )
    spans = join_texts(b"[[", pa.array(first).cast(TEXT), b", ", pa.array(samples).cast(TEXT), b"]]")
    table = from_records([Processing(transforms=b"[]")], PROCESSING).take(np.zeros(len(cuts), int))
    table = with_columns(table, span=spans, samples=samples, offset=cuts["start"])

    others = np.flatnonzero(is_set(cuts, "paths") & ~is_simple)
    needed = cuts.select(["id", "start", "duration", "plain_rate", "plain_duration"])
    needed = with_columns(needed, json=audio_json_of(cuts), rate=rates).take(others)
    rows = [
        process(settings, output, cut) for batch in needed.to_batches(10_000) for cut in batch.to_pylist()
    ]
    table = with_changes(table, others, from_records(rows, PROCESSING))
    if not output.extractor.reads_cut:
        return with_columns(table, context=pa.nulls(len(table), BYTES))
    texts = pc.coalesce(cuts["channel_json"], cuts["json"]).to_numpy()
    contexts = pa.array([text and output.extractor.context(json.loads(text)) for text in texts], BYTES)
    return with_columns(table, context=contexts, transforms=join_texts(table["transforms"], contexts))


def process(settings: ScanSettings, output: Output, cut: dict[str, Any]) -> Processing:
    rate = cut["rate"]
    found = AudioIdentity(settings, rate)
    if cut["plain_rate"]:
        recording = {"sampling_rate": cut["plain_rate"], "duration": cut["plain_duration"]}
        recording = recording if cut["plain_rate"] == rate else resampled(recording, rate)
        found.add_span(recording, cut["start"], cut["duration"])
        duration, offset, streams = cut["duration"], cut["start"], True
    else:
        try:
            found.add_cut(loaded := at_rate(loads(cut["json"]), rate), 0)
        except Reject as reject:
            return Processing(reason=reject.reason, message=printable(reject.message))
        duration, offset, streams = duration_of(loaded), found.start, is_streamable(loaded)
    if output.extractor.is_seeded:
        found.transforms.append(["dither", cut["id"]])
    texts = ascii(found.span).encode(), ascii(found.transforms).encode()
    return Processing(*texts, count_samples(duration, rate), offset, streams)


def count_all_samples(seconds: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Does what `count_samples` does, for an array."""
    counts = np.floor(seconds * rates + 0.5).astype(np.int64)
    near_a_half = np.flatnonzero(seconds * rates - counts >= 0.499)
    counts[near_a_half] = list(map(count_samples, seconds[near_a_half].tolist(), rates[near_a_half].tolist()))
    return counts


def identities_of(output: Output, cuts: pa.Table, processing: pa.Table) -> pa.Table:
    """Returns the `IDENTITY` and the `former_content` of each cut. They are 0 for a cut without
    usable audio.
    """
    salt = (output.definition_hash + output.header.revision).encode()
    rest = join_texts(processing["span"], cuts["channels"], processing["transforms"], salt)
    has_audio = is_set(cuts, "paths")

    def hashes(function: Callable[[bytes], bytes], dtype: str, *texts: Any) -> np.ndarray:
        digests = b"".join(map(function, join_texts(*texts).to_numpy(zero_copy_only=False)))
        return np.frombuffer(digests, f">{dtype}").astype(dtype).reshape(len(cuts), -1).T * has_audio

    high, low = hashes(xxhash.xxh3_128_digest, "u8", cuts["paths"], cuts["stamps"], cuts["sizes"], rest)
    (content,) = (former,) = hashes(xxhash.xxh3_64_digest, "u8", cuts["paths"], cuts["sizes"], rest)
    if is_set(cuts, "former_paths").any():
        (former,) = hashes(xxhash.xxh3_64_digest, "u8", cuts["former_paths"], cuts["sizes"], rest)
    texts = cuts["paths"], cuts["stamps"], processing["span"], cuts["channels"], processing["transforms"]
    parts = [hashes(xxhash.xxh32_digest, "u4", text)[0] for text in texts]
    (paths_key,) = hashes(xxhash.xxh3_64_digest, "u8", cuts["paths"])
    (processing_key,) = hashes(xxhash.xxh3_64_digest, "u8", *texts[2:])
    identity = [high, low, content, *parts, cuts["change_mark"], paths_key, processing_key]
    return pa.table([*identity, former], [*IDENTITY, "former_content"])


def join_texts(*texts: Any) -> Any:
    """Joins columns and constants row by row. A null counts as empty."""
    typed = (
        pa.scalar(text, BYTES) if isinstance(text, bytes) else text.cast(BYTES) for text in (*texts, b"")
    )
    return pc.binary_join_element_wise(*typed, null_handling="replace")


def path_hash(path: str) -> int:
    """Returns the `paths_hash` of a cut that is made from just this file."""
    return xxhash.xxh32_intdigest(ascii([without_secrets(path)]).encode())
