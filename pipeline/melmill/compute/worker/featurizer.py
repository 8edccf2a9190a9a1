"""From signals to a shard: compute, check, write."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from itertools import accumulate

import numpy as np

from melmill.common.errors import Reject, failing_on_io
from melmill.compute.worker.extraction import Computed, Extraction
from melmill.compute.worker.positions import output_of
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import Precautions, StoreSettings
from melmill.compute.worker.unit_decoder import DecodedRow, ShardAudio
from melmill.dataset.schema import LABEL
from melmill.dataset.shard import ShardWriter
from melmill.engine.helper.pulse import Pulse
from melmill.version import VERSION
from melmill_kernels.cpu.measure import moments
from melmill_kernels.spec import OVERFLOW

LIBRARIES = ("numpy", "pyarrow", "soundfile", "av", "lhotse", "torch")

AddRow = Callable[[int], Reject | None]  # This writes the row that has a number in its batch.


class Featurizer:
    """Makes one shard for each output of the rows that it is given."""

    def __init__(self, outputs: Sequence[StoreSettings], pulse: Pulse) -> None:
        self.stores = [Store(settings, pulse) for settings in outputs]

    def __call__(self, audio: ShardAudio, precautions: Precautions) -> Receipt:
        receipt = audio.receipt
        with ExitStack() as stack:
            writers = [stack.enter_context(store.open_shard()) for store in self.stores]
            for number, decoded_rows in self.by_output(audio.rows):
                store = self.stores[number]
                for computed in store.extraction.compute(decoded_rows, store.step, precautions, receipt):
                    store.write(computed, writers[number], receipt)
            for writer in writers:
                with receipt.timing("write"), failing_on_io(f"write to {writer.folder}"):
                    writer.finish()
        return receipt

    def by_output(self, decoded_rows: Iterable[DecodedRow]) -> Iterator[tuple[int, Iterable[DecodedRow]]]:
        """Sorts the rows as they are decoded, and yields those of an output whenever they fill a batch."""
        if len(self.stores) == 1:
            yield 0, decoded_rows
            return
        waiting: dict[int, list[DecodedRow]] = defaultdict(list)
        samples: Counter[int] = Counter()
        for decoded in decoded_rows:
            number = output_of(decoded.cut)
            samples[number] += len(decoded.signal.samples)
            if samples[number] > self.stores[number].extraction.batch_samples:
                yield number, waiting.pop(number, [])
                samples[number] = len(decoded.signal.samples)
            waiting[number].append(decoded)
        yield from waiting.items()


class Store:
    """Computes and writes the rows of one output."""

    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        self.settings = settings
        self.header = settings.output.header
        self.extraction = Extraction(settings, pulse)
        self.step = self.header.step if self.header.layout.holds_steps else 0.0
        versions = {"melmill": VERSION} | {name: version(name) for name in LIBRARIES}
        backend = self.extraction.computer.name
        self.notes = {"backend": backend, "resampler": settings.resampler, "versions": versions}

    def open_shard(self) -> ShardWriter:
        shards = self.settings.output.place / "shards"
        with failing_on_io(f"write to {shards}"):
            return ShardWriter(shards, f"{self.settings.run:06d}", self.header, self.notes)

    def write(self, computed: Computed, writer: ShardWriter, receipt: Receipt) -> None:
        frames = computed.features.frames
        with receipt.timing("kernel"):
            add = (
                self.label_adder(computed, writer)
                if self.header.is_label
                else self.row_adder(computed, writer)
            )
        with receipt.timing("write"), failing_on_io(f"write to {writer.folder}"):
            for number, decoded in enumerate(computed.decoded_rows):
                if number in computed.features.rejects:
                    continue
                if reject := add(number) if frames[number] else Reject("too_short", "it makes no frame"):
                    receipt.rejects[decoded.cut] = reject
                elif decoded.columns["first_frame"] == 0:
                    receipt.cuts += 1
                    receipt.stored[output_of(decoded.cut)] += 1

    def label_adder(self, computed: Computed, writer: ShardWriter) -> AddRow:
        def add(number: int) -> None:
            own = {
                "num_frames": computed.features.frames[number],
                LABEL: computed.features.labels.get(number),
            }
            writer.add_label(computed.decoded_rows[number].columns | own)

        return add

    def row_adder(self, computed: Computed, writer: ShardWriter) -> AddRow:
        """Encodes and sums the values of a whole batch at once."""
        values, frames, *_ = computed.features
        with np.errstate(all="ignore"):
            if self.step and values.dtype.kind == "f":
                values = quantized(values, self.step)
            values = values.astype(self.header.layout.dtype, copy=False)
            sums, least = moments(values, frames)
        encoding = self.header.encoding
        fits = least != OVERFLOW if encoding == "compact" else np.isfinite(sums).all(axis=(1, 2))
        starts = list(accumulate(frames, initial=0))

        def add(number: int) -> Reject | None:
            if not fits[number]:
                return Reject("overflow", f"a value is not finite, or does not fit the {encoding} encoding")
            own = values[starts[number] : starts[number + 1]]
            writer.add(dict(computed.decoded_rows[number].columns), own, sums[number])
            return None

        return add


def quantized(values: np.ndarray, step: float) -> np.ndarray:
    steps = np.rint(values / step)
    return np.where(np.abs(steps) < -OVERFLOW, steps, OVERFLOW)
