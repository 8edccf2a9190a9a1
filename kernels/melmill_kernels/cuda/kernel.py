"""Lays out a ragged batch and launches mel.cu on it: once, or twice for the Whisper scale."""

import ctypes
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from melmill_kernels import tables
from melmill_kernels.cuda.card import Card
from melmill_kernels.cuda.source import program
from melmill_kernels.spec import Segment, Spec, as_float

OFFSETS = ("start", "count", "origin", "frames", "first_frame", "out_frame", "first_tile")
SEGMENT = np.dtype([*((name, "i8") for name in OFFSETS), ("seed", "u4"), ("top", "i4")])
CONSTANTS = "window circle positions filter_bands filter_weights cepstral_bands cepstral_weights"


class Arguments(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in f"{CONSTANTS} samples segments out quantized".split()),
        ("frame_stride", ctypes.c_int64),
        ("column_stride", ctypes.c_int64),
        ("num_segments", ctypes.c_int32),
        ("is_int16", ctypes.c_int32),
        ("per_step", ctypes.c_float),
    ]


class CudaKernel:
    def __init__(self, spec: Spec, card: Card) -> None:
        self.spec, self.card, self.program = spec, card, program(spec)
        constants = [
            spec.window.astype(np.float32),
            tables.unit_circle(spec.fft_size),
            tables.positions(tables.complex_size(spec.fft_size), list(self.program.radices)),
            *tables.banded(spec.filters),
            *(() if spec.cepstra is None else tables.banded(spec.cepstra)),
        ]
        self.constants = {
            n: torch.from_numpy(a).to(card.device) for n, a in zip(CONSTANTS.split(), constants)
        }

    def __call__(self, segments: Sequence[Segment], step: float = 0.0) -> Tensor:
        """The segments' frames end to end, on the card: float32 or, given a step, int16 multiples of it."""
        narrow = all(segment.samples.dtype == np.int16 for segment in segments)
        signals = [segment.samples if narrow else as_float(segment.samples) for segment in segments]
        staged = self.card.staging(sum(map(len, signals)), torch.int16 if narrow else torch.float32)
        if signals:
            np.concatenate(signals, out=staged.numpy())
        table = self.table([(len(segment.samples), *segment[1:]) for segment in segments])
        return self.run(staged.to(self.card.device, non_blocking=True), table, step)

    def table(self, rows: Sequence[tuple]) -> np.ndarray:
        """Describes segments that lie end to end. A row is a `Segment` with a count in place of samples."""
        table = np.zeros(len(rows), SEGMENT)
        if rows:
            *columns, ceilings = zip(*rows)
            for name, column in zip(("count", "origin", "frames", "first_frame", "seed"), columns):
                table[name] = column
            bits = np.nan_to_num(np.array(ceilings, np.float32), nan=-3e38).view(np.int32)
            table["top"] = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
        tiles = -(-table["frames"] // self.program.tile)
        for name, sizes in ("start", table["count"]), ("out_frame", table["frames"]), ("first_tile", tiles):
            table[name] = np.cumsum(sizes) - sizes
        return table

    def whole(self, lengths: Sequence[int]) -> np.ndarray:
        """The table for whole signals of these lengths."""
        spec = self.spec
        return self.table(
            [(n, -spec.left, spec.num_frames(n), 0, seed, np.nan) for seed, n in enumerate(lengths)]
        )

    def run(
        self,
        samples: Tensor,
        table: np.ndarray,
        step: float = 0.0,
        out: Tensor | None = None,
        **constants: Tensor,
    ) -> Tensor:
        """Computes from samples already on the card. `constants` replace the definition's own tables."""
        device, shape = self.card.device, (int(table["frames"].sum()), self.spec.dim)
        if out is None:
            out = torch.empty(shape, dtype=torch.int16 if step else torch.float32, device=device)
        if not out.numel():
            return out
        two_passes = self.spec.whisper_scale
        exact = torch.empty(shape, dtype=torch.float32, device=device) if step and two_passes else out
        staged = self.card.staging(table.nbytes, torch.uint8)
        staged.numpy()[:] = table.view(np.uint8)
        segments = staged.to(device, non_blocking=True)
        tensors = {**self.constants, **constants, "samples": samples, "segments": segments, "out": exact}
        arguments = Arguments(
            **{name: tensor.data_ptr() for name, tensor in tensors.items()},
            quantized=out.data_ptr() if step else None,
            frame_stride=out.stride(0),
            column_stride=out.stride(1),
            num_segments=len(table),
            is_int16=samples.dtype == torch.int16,
            per_step=1 / step if step else 0,
        )
        blocks = int(table["first_tile"][-1] - (-table["frames"][-1] // self.program.tile))
        self.card.launch(self.program, "features", blocks, self.program.shared_bytes, arguments)
        if two_passes:
            self.card.launch(self.program, "rescale", blocks, 0, arguments)
        return out
