"""From signals to a shard: compute, check, write."""

from importlib.metadata import version

import numpy as np

from melmill.common.errors import Reject, failing_on_io
from melmill.compute.worker.extraction import Computed, Extraction
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import Precautions, StoreSettings
from melmill.compute.worker.unit_decoder import ShardAudio
from melmill.dataset.shard import ShardWriter
from melmill.engine.helper.pulse import Pulse
from melmill.version import VERSION
from melmill_kernels.cpu.measure import moments
from melmill_kernels.spec import OVERFLOW

LIBRARIES = ("numpy", "pyarrow", "soundfile", "av", "lhotse", "torch")


class Featurizer:
    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        self.settings = settings
        self.header = settings.output.header
        self.extraction = Extraction(settings, pulse)
        self.step = self.header.step if self.header.encoding == "compact" else 0.0
        versions = {"melmill": VERSION} | {name: version(name) for name in LIBRARIES}
        backend = self.extraction.computer.name
        self.notes = {"backend": backend, "resampler": settings.resampler, "versions": versions}

    def __call__(self, audio: ShardAudio, precautions: Precautions) -> Receipt:
        receipt = audio.receipt
        shards = self.settings.output.place / "shards"
        with failing_on_io(f"write to {shards}"):
            writer = ShardWriter(shards, f"{self.settings.run:06d}", self.header, self.notes)
        with writer:
            for computed in self.extraction.compute(audio.rows, self.step, precautions, receipt):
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
            bandwidths = self.settings.output.extractor.bandwidths(means).tolist()
        with receipt.timing("write"), failing_on_io(f"write to {writer.folder}"):
            end = 0
            for number, decoded in enumerate(computed.decoded_rows):
                start, end = end, end + frames[number]
                if number in rejects:
                    continue
                if not frames[number]:
                    receipt.rejects[decoded.cut] = Reject("too_short", "it makes no frame")
                elif fits[number]:
                    writer.add(
                        decoded.columns | {"bandwidth": bandwidths[number]}, values[start:end], sums[number]
                    )
                    receipt.cuts += decoded.columns["first_frame"] == 0
                else:
                    message = f"a value is not finite, or does not fit the {self.header.encoding} encoding"
                    receipt.rejects[decoded.cut] = Reject("overflow", message)


def quantized(values: np.ndarray, step: float) -> np.ndarray:
    steps = np.rint(values / step)
    return np.where(np.abs(steps) < -OVERFLOW, steps, OVERFLOW)
