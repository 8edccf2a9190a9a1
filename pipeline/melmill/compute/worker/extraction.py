"""Runs an extractor inside a helper process, and shows the supervisor which cut it is at."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from melmill.common.errors import DeviceFault, DoesNotFit, TooLittleMemory, explain
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import Precautions, StoreSettings
from melmill.compute.worker.unit_decoder import DecodedRow
from melmill.engine.helper.process import keep_large_buffers
from melmill.engine.helper.pulse import NO_ITEM, Activity, Pulse
from melmill.extractors import devices, probe_signal
from melmill.extractors.computer import Features, Signal, Wait

GPU_BATCH_SECONDS = 1200.0  # A batch should fill the card.
ANY_RATE = 48000  # This sizes the batches of an extractor that takes each cut at its own rate.
LOADING_SECONDS = 1800  # Loading may have to download a large model.
SLOWEST = 20  # A batch counts as hung only after this many times its expected duration.


class Computed(NamedTuple):
    decoded_rows: list[DecodedRow]
    features: Features


class Extraction:
    def __init__(self, settings: StoreSettings, pulse: Pulse) -> None:
        extractor = settings.output.extractor
        is_on_gpu = settings.placement.device == "cuda"
        self.pulse = pulse
        self.rate = settings.output.header.sampling_rate or ANY_RATE
        self.cost = (extractor.gpu_cost or 0.0) if is_on_gpu else extractor.cost
        usual_seconds = GPU_BATCH_SECONDS if is_on_gpu else extractor.cpu_batch_seconds
        self.batch_samples = (settings.batch_seconds or usual_seconds) * self.rate
        self.shares_a_card = is_on_gpu and settings.placement.memory_share < 1
        try:
            with self.watched(Activity.LOADING, NO_ITEM, LOADING_SECONDS):
                self.computer = extractor.load(settings.placement)
                if extractor.memory and not is_on_gpu:
                    keep_large_buffers()
                if settings.probe_result:
                    probe_signal.require_same_result(extractor, self.computer, settings.probe_result)
        except Exception as error:
            if devices.is_out_of_memory(error):
                raise TooLittleMemory(f"the extractor does not fit in memory: {explain(error)}") from error
            raise

    @contextmanager
    def watched(self, activity: Activity, item: int, extra_seconds: float) -> Iterator[None]:
        try:
            with self.pulse.doing(activity, item, extra_seconds):
                yield
        except Exception as error:
            if devices.is_cuda_error(error):
                raise DeviceFault(explain(error)) from error
            raise

    def start(self, signals: list[Signal], step: float, cut: int = NO_ITEM) -> Wait:
        """Starts a batch. `cut` is the position of the cut to blame, if the batch holds only one."""
        extra_seconds = SLOWEST * self.cost * sum(len(signal.samples) for signal in signals) / self.rate
        with self.watched(Activity.EXTRACTING, cut, extra_seconds):
            wait = self.computer(signals, step)

        def watched_wait() -> Features:
            with self.watched(Activity.EXTRACTING, cut, extra_seconds):
                return wait()

        return watched_wait

    def compute(
        self, decoded_rows: Iterable[DecodedRow], step: float, precautions: Precautions, receipt: Receipt
    ) -> Iterator[Computed]:
        """Yields the features of the rows in batches, and enters the cuts that fail in the receipt."""
        receipt.backends.add(self.computer.name)
        running = None
        for batch in self.batches(decoded_rows, precautions, receipt):
            cut = batch[0].cut if precautions.one_at_a_time else NO_ITEM
            with receipt.timing("kernel"):
                started = batch, self.start([decoded.signal for decoded in batch], step, cut)
            if precautions.one_at_a_time:  # A GPU reports errors late, so wait before starting the next cut.
                yield self.finish(*started, receipt)
                continue
            if running:  # The caller writes one batch while the device computes the next.
                yield self.finish(*running, receipt)
            running = started
        if running:
            yield self.finish(*running, receipt)

    def batches(
        self, decoded_rows: Iterable[DecodedRow], precautions: Precautions, receipt: Receipt
    ) -> Iterator[list[DecodedRow]]:
        most_samples = 0 if precautions.one_at_a_time else self.batch_samples
        batch: list[DecodedRow] = []
        samples = 0
        for decoded in decoded_rows:
            if decoded.cut in precautions.failed_cuts:
                receipt.rejects[decoded.cut] = precautions.failed_cuts[decoded.cut]
                continue
            if batch and samples + len(decoded.signal.samples) > most_samples:
                yield batch
                batch = []
                samples = 0
            batch.append(decoded)
            samples += len(decoded.signal.samples)
        if batch:
            yield batch

    def finish(self, batch: list[DecodedRow], wait: Wait, receipt: Receipt) -> Computed:
        with receipt.timing("kernel"):
            features = wait()
        self.pulse.count_finished(len(batch))
        for number, reject in features.rejects.items():
            if self.shares_a_card and isinstance(reject, DoesNotFit):
                receipt.needs_whole_card = True
            else:
                receipt.rejects[batch[number].cut] = reject
        return Computed(batch, features)
