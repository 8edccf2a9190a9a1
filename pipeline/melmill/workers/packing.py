"""Decoded audio on its way from a CPU worker to a GPU worker.

The samples of a whole shard lie in one NumPy array. Ray's object store and the helpers' sockets carry such
an array as it is, so it is never pickled.
"""

from typing import NamedTuple

import numpy as np

from melmill.workers.receipts import Receipt
from melmill.workers.unit_decoder import Piece, Portion

ALIGNMENT = 8


class PackedPortion(NamedTuple):
    pieces: list[Piece]  # Their samples are empty, and only show the type.
    spans: list[slice]  # Each piece's bytes in `samples`.
    samples: np.ndarray
    receipt: Receipt


def pack(portion: Portion) -> PackedPortion:
    pieces = []
    spans = []
    parts = [np.empty(0, np.uint8)]
    size = 0
    for piece in portion.pieces:
        samples = np.ascontiguousarray(piece.signal.samples)
        pieces.append(piece._replace(signal=piece.signal._replace(samples=np.empty(0, samples.dtype))))
        spans.append(slice(size, size + samples.nbytes))
        gap = np.zeros(-samples.nbytes % ALIGNMENT, np.uint8)
        parts += [samples.view(np.uint8), gap]
        size += samples.nbytes + gap.nbytes
    return PackedPortion(pieces, spans, np.concatenate(parts), portion.receipt)


def unpack(packed: PackedPortion) -> Portion:
    pieces = []
    for piece, span in zip(packed.pieces, packed.spans):
        samples = packed.samples[span].view(piece.signal.samples.dtype)
        pieces.append(piece._replace(signal=piece.signal._replace(samples=samples)))
    return Portion(None, pieces, packed.receipt)
