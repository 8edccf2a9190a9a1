"""From signals to a shard: compute, check, write."""

from importlib.metadata import version

import numpy as np

from melmill.dataset.shard import ShardWriter
from melmill.errors import Reject, failing_on_io
from melmill.helper_process.pulse import Pulse
from melmill.version import VERSION
from melmill.workers.extraction import Computed, Extraction
from melmill.workers.receipts import Receipt
from melmill.workers.settings import Precautions, StoreSettings
from melmill.workers.unit_decoder import Portion
from melmill_kernels.cpu.measure import moments
from melmill_kernels.spec import OVERFLOW

LIBRARIES = ("numpy", "pyarrow", "soundfile", "av", "lhotse", "torch")


class Featurizer:
    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        self.settings = settings
        self.header = settings.header
        self.extraction = Extraction(settings, pulse)
        self.step = self.header.step if self.header.encoding == "compact" else 0.0
        versions = {"melmill": VERSION} | {name: version(name) for name in LIBRARIES}
        backend = self.extraction.computer.name
        self.notes = {"backend": backend, "resampler": settings.resampler, "versions": versions}

    def __call__(self, portion: Portion, precautions: Precautions) -> Receipt:
        receipt = portion.receipt
        shards = self.settings.dataset / "shards"
        with failing_on_io(f"write to {shards}"):
            writer = ShardWriter(shards, f"{self.settings.run:06d}", self.header, self.notes)
        with writer:
            for computed in self.extraction.compute(portion.pieces, self.step, precautions, receipt):
                self.write(computed, writer, receipt)
            with receipt.timing("write"), failing_on_io(f"write to {shards}"):
                writer.finish()
        return receipt

    def write(self, computed: Computed, writer: ShardWriter, receipt: Receipt) -> None:
        values, frames, rejects = computed.features
        with receipt.timing("kernel"), np.errstate(all="ignore"):
            if self.step and values.dtype.kind == "f":
                values = quantized(values, self.step)
            values = values.astype(self.header.layout.dtype, copy=False)
            sums, least = moments(values, frames)
            fits = least != OVERFLOW if self.step else np.isfinite(sums).all(axis=(1, 2))
            means = sums[:, 0] * self.header.step / np.array(frames)[:, None]
            bandwidths = self.settings.extractor.bandwidths(means).tolist()
        with receipt.timing("write"), failing_on_io(f"write to {writer.folder}"):
            end = 0
            for number, piece in enumerate(computed.pieces):
                start, end = end, end + frames[number]
                if number in rejects:
                    continue
                if not frames[number]:
                    receipt.rejects[piece.cut] = Reject("too_short", "it makes no frame")
                elif fits[number]:
                    writer.add(
                        piece.columns | {"bandwidth": bandwidths[number]}, values[start:end], sums[number]
                    )
                    receipt.cuts += piece.columns["first_frame"] == 0
                else:
                    message = f"a value is not finite, or does not fit the {self.header.encoding} encoding"
                    receipt.rejects[piece.cut] = Reject("overflow", message)


def quantized(values: np.ndarray, step: float) -> np.ndarray:
    steps = np.rint(values / step)
    return np.where(np.abs(steps) < -OVERFLOW, steps, OVERFLOW)
