"""Decoded audio on its way from a CPU worker to a GPU worker.

The samples of a whole shard lie in one NumPy array. Ray's object store and the helpers' sockets carry such
an array as it is, so it is never pickled.
"""

from typing import NamedTuple

import numpy as np

from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.unit_decoder import DecodedRow, ShardAudio

ALIGNMENT = 8


class PackedAudio(NamedTuple):
    rows: list[DecodedRow]  # Their samples are empty, and only show the type.
    spans: list[slice]  # Each row has these bytes of `samples`.
    samples: np.ndarray
    receipt: Receipt


def pack(audio: ShardAudio) -> PackedAudio:
    decoded_rows = []
    spans = []
    parts = [np.empty(0, np.uint8)]
    size = 0
    for decoded in audio.rows:
        samples = np.ascontiguousarray(decoded.signal.samples)
        decoded_rows.append(
            decoded._replace(signal=decoded.signal._replace(samples=np.empty(0, samples.dtype)))
        )
        spans.append(slice(size, size + samples.nbytes))
        gap = np.zeros(-samples.nbytes % ALIGNMENT, np.uint8)
        parts += [samples.view(np.uint8), gap]
        size += samples.nbytes + gap.nbytes
    return PackedAudio(decoded_rows, spans, np.concatenate(parts), audio.receipt)


def unpack(packed: PackedAudio) -> ShardAudio:
    decoded_rows = []
    for decoded, span in zip(packed.rows, packed.spans):
        samples = packed.samples[span].view(decoded.signal.samples.dtype)
        decoded_rows.append(decoded._replace(signal=decoded.signal._replace(samples=samples)))
    return ShardAudio(None, decoded_rows, packed.receipt)
