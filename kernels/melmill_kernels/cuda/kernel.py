"""Lays out a ragged batch and launches mel.cu on it: once, and up to twice more for a finish."""

import ctypes
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from melmill_kernels import tables
from melmill_kernels.cuda.card import Card
from melmill_kernels.cuda.source import program
from melmill_kernels.spec import Segment, Spec, as_float

# These mirror `Segment` and `Arguments` in mel.cu.
LONGS = "start count origin frames kept first_frame first_tile unfinished_frame out_frame has_moments"
SEGMENT = np.dtype([*((name, "i8") for name in LONGS.split()), ("seed", "u4"), ("top", "i4")])
POINTERS = """
    window circle positions filter_bands filter_weights cepstral_bands cepstral_weights gains offsets
    samples segments moments unfinished out quantized
"""
NO_TOP = -3e38


class Arguments(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_void_p) for name in POINTERS.split()),
        ("frame_stride", ctypes.c_int64),
        ("column_stride", ctypes.c_int64),
        ("num_segments", ctypes.c_int32),
        ("is_int16", ctypes.c_int32),
        ("per_step", ctypes.c_float),
    ]


class CudaKernel:
    def __init__(self, spec: Spec, card: Card) -> None:
        self.spec = spec
        self.card = card
        self.program = program(spec)
        constants = tables.constants(spec, list(self.program.radices))
        self.constants = {name: torch.from_numpy(table).to(card.device) for name, table in constants.items()}

    def __call__(self, segments: Sequence[Segment], step: float = 0.0) -> Tensor:
        """The segments' frames end to end, on the card: float32 or, given a step, int16 multiples of it."""
        narrow = all(segment.samples.dtype == np.int16 for segment in segments)
        signals = [segment.samples if narrow else as_float(segment.samples) for segment in segments]
        staged = self.card.draft(sum(map(len, signals)), torch.int16 if narrow else torch.float32)
        if signals:
            np.concatenate(signals, out=staged.numpy())
        known = {}
        if any(segment.moments is not None for segment in segments):
            unknown = np.zeros((2, self.spec.dim))
            moments = np.stack([unknown if one.moments is None else one.moments for one in segments])
            known["moments"] = torch.from_numpy(moments).to(self.card.device, torch.float32)
        return self.run(
            staged.to(self.card.device, non_blocking=True), self.table(segments), step, None, **known
        )

    def table(self, segments: Sequence[Segment]) -> np.ndarray:
        """Describes segments whose samples lie end to end."""
        table = np.zeros(len(segments), SEGMENT)
        table["count"] = [len(segment.samples) for segment in segments]
        table["has_moments"] = [segment.moments is not None for segment in segments]
        for name in "origin", "frames", "kept", "first_frame", "seed":
            table[name] = [getattr(segment, name) for segment in segments]
        ceilings = np.array([segment.ceiling for segment in segments], np.float32)
        bits = np.nan_to_num(ceilings, nan=NO_TOP).view(np.int32)
        table["top"] = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
        sizes = {
            "start": table["count"],
            "unfinished_frame": table["frames"],
            "out_frame": table["kept"],
            "first_tile": -(-table["frames"] // self.program.tile),
        }
        for name, size in sizes.items():
            table[name] = np.cumsum(size) - size
        return table

    def whole(self, lengths: Sequence[int]) -> np.ndarray:
        """The table for whole signals of these lengths, each of which lies there with its padding."""
        signals = (np.broadcast_to(np.float32(0), length) for length in lengths)
        return self.table([self.spec.whole(signal, seed) for seed, signal in enumerate(signals)])

    def run(
        self,
        samples: Tensor,
        table: np.ndarray,
        step: float = 0.0,
        out: Tensor | None = None,
        **given: Tensor,
    ) -> Tensor:
        """Computes from samples already on the card. What is `given` replaces the arguments of its name."""
        spec = self.spec
        device = self.card.device
        frames = int(table["frames"].sum())
        kept = int(table["kept"].sum())
        if out is None:
            out = torch.empty((kept, spec.dim), dtype=torch.int16 if step else torch.float32, device=device)
        if not kept:
            return out.view(0, spec.width)
        staged = self.card.draft(table.nbytes, torch.uint8)
        staged.numpy()[:] = table.view(np.uint8)
        tensors = self.constants | {"samples": samples, "segments": staged.to(device, non_blocking=True)}
        tensors["quantized" if step else "out"] = tensors["unfinished"] = out
        if spec.finish and (step or kept < frames):
            tensors["unfinished"] = torch.empty((frames, spec.dim), dtype=torch.float32, device=device)
        if normalizes := spec.finish and spec.finish.normalization:
            tensors["moments"] = torch.empty((len(table), 2, spec.dim), dtype=torch.float32, device=device)
        arguments = Arguments(
            **{name: tensor.data_ptr() for name, tensor in (tensors | given).items()},
            frame_stride=out.stride(0),
            column_stride=out.stride(1),
            num_segments=len(table),
            is_int16=samples.dtype == torch.int16,
            per_step=1 / step if step else 0,
        )
        tiles = int(table["first_tile"][-1] - (-table["frames"][-1] // self.program.tile))
        self.card.launch(self.program, "features", tiles, self.program.shared_bytes, arguments)
        if normalizes:
            blocks = len(table) * -(-spec.dim // 32)
            self.card.launch(self.program, "measure", blocks, 16 * self.program.threads, arguments)
        if spec.finish:
            self.card.launch(self.program, "finish", tiles, 0, arguments)
        return out if spec.stack == 1 else out.view(-1, spec.width)
