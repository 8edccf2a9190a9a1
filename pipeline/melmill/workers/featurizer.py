"""From segments to a shard: batch, compute, check, write."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from melmill.dataset.shard import Shard, ShardWriter
from melmill.errors import Reject, failing_on_io
from melmill.job import Job
from melmill.version import VERSION
from melmill.workers.backends import Wait, make_backend
from melmill.workers.decode import Piece, Rejected
from melmill.workers.timing import Seconds
from melmill_kernels.cpu.measure import moments
from melmill_kernels.spec import OVERFLOW

# A CPU's batch should stay in its cache. A GPU's should fill the card.
BATCH_SECONDS = {"cpu": 60.0, "cuda": 1200.0}
LIBRARIES = ("numpy", "pyarrow", "soundfile", "lhotse", "torch")
DECIBELS_BELOW = 25


class Receipt(NamedTuple):
    """All that goes back to the driver."""

    shard: Shard | None
    numbers: list[int]  # in the manifest, of the shard's rows
    rejected: list[Rejected]
    seconds: Seconds
    backend: str


class Featurizer:
    def __init__(self, job: Job, device: str) -> None:
        self.job, self.backend = job, make_backend(job, device)
        self.step = job.header.step if job.options.encoding == "compact" else 0.0
        self.batch_samples = (job.options.batch_seconds or BATCH_SECONDS[device]) * job.spec.sampling_rate
        versions = {"melmill": VERSION} | {name: version(name) for name in LIBRARIES}
        self.notes = {"backend": self.backend.name, "resampler": job.resampler, "versions": versions}

    def store(self, items: Iterable[Piece | Rejected]) -> Receipt:
        receipt, shards = Receipt(None, [], [], Seconds(), self.backend.name), self.job.output / "shards"
        with (
            failing_on_io(f"write to {shards}"),
            ShardWriter(shards, f"{self.job.run:06d}", self.job.header, self.notes) as writer,
        ):
            running = None  # a batch is written while the next is computed
            for batch in self.batches(items, receipt.rejected):
                with receipt.seconds.timing("kernel"):
                    started = batch, self.backend([piece.segment for piece in batch], self.step)
                if running:
                    self.write(*running, writer, receipt)
                running = started
            if running:
                self.write(*running, writer, receipt)
            with receipt.seconds.timing("write"):
                return receipt._replace(shard=writer.finish())

    def batches(self, items: Iterable[Piece | Rejected], rejected: list[Rejected]) -> Iterator[list[Piece]]:
        batch: list[Piece] = []
        samples = 0
        for item in items:
            if isinstance(item, Rejected):
                rejected.append(item)
                continue
            if batch and samples + len(item.segment.samples) > self.batch_samples:
                yield batch
                batch, samples = [], 0
            batch.append(item)
            samples += len(item.segment.samples)
        if batch:
            yield batch

    def write(self, batch: list[Piece], wait: Wait, writer: ShardWriter, receipt: Receipt) -> None:
        with receipt.seconds.timing("kernel"), np.errstate(all="ignore"):
            values = wait().astype(self.job.header.layout.dtype, copy=False)
            frames = [piece.segment.frames for piece in batch]
            sums, least = moments(values, frames)
            sound = least != OVERFLOW if self.step else np.isfinite(sums).all(axis=(1, 2))
            widths = self.bandwidths(sums[:, 0] * self.job.header.step / np.array(frames)[:, None])
        with receipt.seconds.timing("write"):
            end = 0
            for piece, count, own, fits, width in zip(batch, frames, sums, sound.tolist(), widths.tolist()):
                end += count
                if fits:
                    writer.add(piece.columns | {"bandwidth": width}, values[end - count : end], own)
                    receipt.numbers.append(piece.number)
                else:
                    message = f"a feature value does not fit the {self.job.options.encoding} encoding"
                    receipt.rejected.append(Rejected(piece.number, Reject("overflow", message)))

    def bandwidths(self, means: np.ndarray) -> np.ndarray:
        """For each row, the middle in Hz of the highest filter that is not far below the lowest third."""
        spec = self.job.spec
        if spec.cepstra is not None or not spec.log:
            return np.full(len(means), np.nan)
        bins = len(spec.filters)
        levels = means[:, -bins:] if spec.energy_first else means[:, :bins]
        decibels = levels * (40 if spec.whisper_scale else 10 / np.log(10)) * (1 if spec.power else 2)
        heard = decibels >= decibels[:, : bins // 3 + 1].mean(axis=1, keepdims=True) - DECIBELS_BELOW
        return (heard * self.middles).max(axis=1)

    @cached_property
    def middles(self) -> np.ndarray:
        spec = self.job.spec
        return spec.filters.argmax(axis=1) * spec.sampling_rate / spec.fft_size
