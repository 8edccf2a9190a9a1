"""What a worker's helper process does with each task. The imports are late, as the driver needs none."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from melmill.fsspec_stores import heartbeats
from melmill.helper_process.process import printed
from melmill.helper_process.pulse import Pulse
from melmill.workers.receipts import Receipt
from melmill.workers.settings import DecodeSettings, Precautions, StoreSettings

# A sink turns a `Portion` into a receipt: it stores the features, or checks the stored ones.
Sink = Callable[[Any, Precautions], Receipt]
MakeSink = Callable[[Pulse], Sink]


def make_featurizer(settings: StoreSettings, pulse: Pulse) -> Sink:
    from melmill.workers.featurizer import Featurizer

    return Featurizer(settings, pulse)


def make_checker(name: str, settings: StoreSettings, pulse: Pulse) -> Sink:
    """`name` is that of a class in checker.py."""
    from melmill.workers import checker

    return getattr(checker, name)(settings, pulse)


def with_remarks(receipt: Receipt) -> Receipt:
    if said := printed():
        receipt.remarks.append(said)
    return receipt


class CpuJob:
    """Decodes a unit, and yields a receipt for each portion. Without a sink, it yields the packed audio."""

    def __init__(self, settings: DecodeSettings, make_sink: MakeSink | None, pulse: Pulse) -> None:
        self.settings = settings
        self.pulse = pulse
        heartbeats[:] = [pulse.beat]
        self.sink = make_sink(pulse) if make_sink else None

    def __call__(self, unit: pa.Table, done: int, precautions: Precautions) -> Iterator[Any]:
        from melmill.workers.packing import pack
        from melmill.workers.unit_decoder import UnitDecoder

        for portion in UnitDecoder(self.settings, unit, precautions.failed_sources, self.pulse).portions(
            done
        ):
            yield with_remarks(self.sink(portion, precautions)) if self.sink else pack(portion)


class GpuJob:
    """Takes the packed audio that a `CpuJob` yields, and yields its receipt."""

    def __init__(self, make_sink: MakeSink, pulse: Pulse) -> None:
        self.sink = make_sink(pulse)

    def __call__(self, packed: Any, done: int, precautions: Precautions) -> Iterator[Receipt]:
        from melmill.workers.packing import unpack

        if not done:
            yield with_remarks(self.sink(unpack(packed), precautions))
