"""What a worker's helper process does with each task."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from melmill.common.outages import heartbeats
from melmill.compute.worker.packed_audio import PackedAudio, pack, unpack
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.settings import DecodeSettings, Precautions
from melmill.compute.worker.unit_decoder import ShardAudio, UnitDecoder
from melmill.engine.helper.process import printed
from melmill.engine.helper.pulse import Pulse

# A sink turns one shard's audio into a receipt. It stores the features, or checks the stored ones.
Sink = Callable[[ShardAudio, Precautions], Receipt]
MakeSink = Callable[[Pulse], Sink]


def with_remarks(receipt: Receipt) -> Receipt:
    if said := printed():
        receipt.remarks.append(said)
    return receipt


class CpuJob:
    """Decodes a unit, and yields a receipt for each shard. Without a sink, it yields the packed audio."""

    def __init__(self, settings: DecodeSettings, make_sink: MakeSink | None, pulse: Pulse) -> None:
        self.settings = settings
        self.pulse = pulse
        heartbeats[:] = [pulse.beat]
        self.sink = make_sink(pulse) if make_sink else None

    def __call__(self, unit: pa.Table, done: int, precautions: Precautions) -> Iterator[Any]:
        for audio in UnitDecoder(self.settings, unit, precautions.failed_sources, self.pulse).shards(done):
            yield with_remarks(self.sink(audio, precautions)) if self.sink else pack(audio)


class GpuJob:
    """Takes the packed audio that a `CpuJob` yields, and yields its receipt."""

    def __init__(self, make_sink: MakeSink, pulse: Pulse) -> None:
        self.sink = make_sink(pulse)

    def __call__(self, packed: PackedAudio, done: int, precautions: Precautions) -> Iterator[Receipt]:
        if not done:
            yield with_remarks(self.sink(unpack(packed), precautions))
