"""Who computes a `Spec`: our kernels, the torch reference, or kaldifeat."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import cycle
from typing import TYPE_CHECKING, Any

from melmill.common.errors import Failed, Refused, explain
from melmill.extractors import devices
from melmill.extractors.computer import Computer, Features, Placement, Wait
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.cpu.library import instruction_set
from melmill_kernels.spec import Segment, Spec, as_float

if TYPE_CHECKING:
    from melmill_kernels.cuda.card import Card

KALDIFEAT_CHUNKS = {"fbank": 120_000, "mfcc": 1000}


def frames_of(spec: Spec, segments: Sequence[Segment]) -> list[int]:
    return [segment.kept // spec.stack for segment in segments]


class NativeCpu(Computer):
    def __init__(self, spec: Spec) -> None:
        self.name = f"native ({instruction_set()})"
        self.width = spec.width
        self.kernel = CpuKernel(spec)

    def launch(self, signals: Sequence[Segment], step: float) -> Wait:
        features = Features(self.kernel(signals, step), frames_of(self.kernel.spec, signals))
        return lambda: features


class NativeCuda(Computer):
    name = "native (CUDA)"

    def __init__(self, spec: Spec, card: "Card") -> None:
        from melmill_kernels.cuda.kernel import CudaKernel

        self.width = spec.width
        self.card = card
        self.kernel = CudaKernel(spec, self.card)
        # Batches take turns on two streams, so that one is copied while the other is computed.
        self.streams = cycle([self.card.new_stream(), self.card.new_stream()])

    def launch(self, signals: Sequence[Segment], step: float) -> Wait:
        with next(self.streams)():
            fetched = self.card.fetch(self.kernel(signals, step))
        return lambda: Features(fetched(), frames_of(self.kernel.spec, signals))


class Torch(Computer):
    def __init__(self, spec: Spec, device: str) -> None:
        import torch

        from melmill_kernels import reference

        self.name = f"torch ({device})"
        self.width = spec.width
        self.torch = torch
        self.reference = reference
        self.spec = spec
        self.device = device
        torch.zeros(1, device=device)  # A torch that cannot use the device fails here, not in mid-run.

    def compute(self, segments: Sequence[Segment]) -> Any:
        return self.torch.cat([self.reference.features(self.spec, one, self.device) for one in segments])

    def launch(self, signals: Sequence[Segment], step: float) -> Wait:
        values = self.compute(signals)
        values = self.reference.quantize(values, step) if step else values
        return lambda: Features(values.cpu().numpy(), frames_of(self.spec, signals))


class Kaldifeat(Torch):
    """Runs kaldifeat on frames that we cut and dither, so that the rows of a long cut join up and a rerun
    gives the same numbers.
    """

    def __init__(self, spec: Spec, placement: Placement, settings: dict[str, Any]) -> None:
        super().__init__(spec, placement.device)
        require_kaldifeat()
        import kaldifeat

        kind = settings.pop("type")
        options = kaldifeat.FbankOptions() if kind == "fbank" else kaldifeat.MfccOptions()
        frame = settings.pop("frame_opts")
        mel = settings.pop("mel_opts")
        del frame["frame_shift"], frame["frame_length"]
        # kaldifeat rounds these down in float32, so aim at the middle of the sample.
        frame["frame_length_ms"] = (spec.length + 0.5) * 1000 / spec.sampling_rate
        frame["frame_shift_ms"] = (spec.shift + 0.5) * 1000 / spec.sampling_rate
        frame |= {"samp_freq": frame.pop("sampling_rate"), "dither": 0.0}
        for target, group in (options, settings), (options.frame_opts, frame), (options.mel_opts, mel):
            for key, value in group.items():
                setattr(target, key, value)
        options.device = self.torch.device(self.device)
        self.computer = kaldifeat.Fbank(options) if kind == "fbank" else kaldifeat.Mfcc(options)
        self.chunk_size = placement.chunk_size or KALDIFEAT_CHUNKS[kind]
        self.name = f"kaldifeat {kaldifeat.__version__} ({self.device})"

    def compute(self, segments: Sequence[Segment]) -> Any:
        signals = (self.torch.tensor(as_float(segment.samples), device=self.device) for segment in segments)
        signals = (self.reference.emphasized(self.spec, signal) for signal in signals)
        frames = [self.reference.frame(self.spec, signal, one) for signal, one in zip(signals, segments)]
        return self.computer.compute(self.torch.cat(frames), chunk_size=self.chunk_size)


def require_kaldifeat() -> None:
    if not find_spec("kaldifeat"):
        raise Refused(
            "kaldifeat is not installed: on every node, run scripts/install-kaldifeat from melmill's source"
        )


def load(spec: Spec, placement: Placement, kaldifeat_options: Callable[[], dict[str, Any]]) -> Computer:
    device = placement.device
    try:
        card = devices.open_card(placement.memory_share) if device == "cuda" else None
        if placement.backend == "kaldifeat":
            return Kaldifeat(spec, placement, kaldifeat_options())
        if placement.backend == "torch":
            return Torch(spec, device)
        return NativeCuda(spec, card) if card else NativeCpu(spec)
    except (RuntimeError, ImportError, AssertionError) as error:
        raise Failed(f"a worker cannot start its backend on {device}: {explain(error)}") from error
