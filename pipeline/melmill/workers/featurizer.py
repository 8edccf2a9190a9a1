"""From signals to a shard: batch, compute, check, write."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version

import numpy as np

from melmill.dataset.shard import ShardWriter
from melmill.errors import Reject, failing_on_io
from melmill.extractors.base import Wait
from melmill.version import VERSION
from melmill.workers.receipts import Receipt
from melmill.workers.settings import StoreSettings
from melmill.workers.unit_decoder import Piece, Portion
from melmill_kernels.cpu.measure import moments
from melmill_kernels.spec import OVERFLOW

# A CPU's batch should stay in its cache. A GPU's should fill the card.
BATCH_SECONDS = {"cpu": 60.0, "cuda": 1200.0}
LIBRARIES = ("numpy", "pyarrow", "soundfile", "av", "lhotse", "torch")


class Featurizer:
    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings
        self.header = settings.header
        self.computer = settings.extractor.load(settings.placement)
        self.step = self.header.step if self.header.encoding == "compact" else 0.0
        seconds = settings.batch_seconds or BATCH_SECONDS[settings.placement.device]
        self.batch_samples = seconds * self.header.sampling_rate
        versions = {"melmill": VERSION} | {name: version(name) for name in LIBRARIES}
        self.notes = {"backend": self.computer.name, "resampler": settings.resampler, "versions": versions}

    def __call__(self, portion: Portion) -> Receipt:
        receipt = portion.receipt
        receipt.backend = self.computer.name
        shards = self.settings.dataset / "shards"
        with failing_on_io(f"write to {shards}"):
            writer = ShardWriter(shards, f"{self.settings.run:06d}", self.header, self.notes)
        with writer:
            running = None  # a batch is written while the next is computed
            for batch in self.batches(portion.pieces):
                with receipt.timing("kernel"):
                    started = batch, self.computer([piece.signal for piece in batch], self.step)
                if running:
                    self.write(*running, writer, receipt)
                running = started
            if running:
                self.write(*running, writer, receipt)
            with receipt.timing("write"), failing_on_io(f"write to {shards}"):
                writer.finish()
        return receipt

    def batches(self, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
        batch: list[Piece] = []
        samples = 0
        for piece in pieces:
            if batch and samples + len(piece.signal.samples) > self.batch_samples:
                yield batch
                batch = []
                samples = 0
            batch.append(piece)
            samples += len(piece.signal.samples)
        if batch:
            yield batch

    def write(self, batch: list[Piece], wait: Wait, writer: ShardWriter, receipt: Receipt) -> None:
        with receipt.timing("kernel"), np.errstate(all="ignore"):
            values, frames, rejects = wait()
            if self.step and values.dtype.kind == "f":
                values = quantized(values, self.step)
            values = values.astype(self.header.layout.dtype, copy=False)
            sums, least = moments(values, frames)
            fits = least != OVERFLOW if self.step else np.isfinite(sums).all(axis=(1, 2))
            means = sums[:, 0] * self.header.step / np.array(frames)[:, None]
            bandwidths = self.settings.extractor.bandwidths(means).tolist()
        with receipt.timing("write"), failing_on_io(f"write to {writer.folder}"):
            end = 0
            for number, piece in enumerate(batch):
                start, end = end, end + frames[number]
                if not frames[number]:
                    receipt.rejects[piece.cut] = rejects.get(number, Reject("too_short", "it makes no frame"))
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
