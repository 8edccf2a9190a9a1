"""Who computes the features. Each backend takes a ragged batch, and returns a function that waits for it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from itertools import cycle
from typing import Any

import numpy as np

from melmill.errors import Failed, Refused, explain
from melmill.job import Job
from melmill_kernels.cpu.kernel import CpuKernel
from melmill_kernels.cpu.library import instruction_set
from melmill_kernels.definitions import Kaldi
from melmill_kernels.spec import Segment, as_float

Wait = Callable[[], np.ndarray]
LARGEST_ERROR = {"fbank": 5e-3, "mfcc": 2e-2, "whisper": 1e-3, "mel": 1e-3}
KALDIFEAT_CHUNKS = {"fbank": 120_000, "mfcc": 1000}
NO_KALDIFEAT = (
    "kaldifeat is not installed: run scripts/install-kaldifeat from melmill's repository, on every node"
)


class Backend:
    name: str
    out_of_memory: type[Exception] = MemoryError

    def launch(self, segments: Sequence[Segment], step: float) -> Wait:
        """For the frames end to end: float32 or, given a step, int16 multiples of it."""
        raise NotImplementedError

    def __call__(self, segments: Sequence[Segment], step: float = 0.0) -> Wait:
        try:
            return self.launch(segments, step)
        except self.out_of_memory:
            if len(segments) == 1:
                advice = "free some memory, or raise --gpu-fraction"
                raise Failed(f"{self.name} is out of memory on a single cut: {advice}") from None
        # Outside the handler, whose traceback holds the failed batch's memory; and one half at a time.
        middle = len(segments) // 2
        halves = [self(half, step)() for half in (segments[:middle], segments[middle:])]
        return lambda: np.concatenate(halves)


class NativeCpu(Backend):
    def __init__(self, job: Job) -> None:
        self.name, self.kernel = f"native ({instruction_set()})", CpuKernel(job.spec)

    def launch(self, segments: Sequence[Segment], step: float) -> Wait:
        values = self.kernel(segments, step)
        return lambda: values


class NativeCuda(Backend):
    def __init__(self, job: Job) -> None:
        import torch

        from melmill_kernels.cuda.card import Card
        from melmill_kernels.cuda.kernel import CudaKernel

        self.name, self.out_of_memory = "native (CUDA)", torch.OutOfMemoryError
        self.card = Card("cuda")
        self.kernel = CudaKernel(job.spec, self.card)
        # Batches take turns on two streams, so that one is copied while the other is computed.
        self.streams = cycle([self.card.new_stream(), self.card.new_stream()])

    def launch(self, segments: Sequence[Segment], step: float) -> Wait:
        with next(self.streams)():
            return self.card.fetch(self.kernel(segments, step))


class Torch(Backend):
    def __init__(self, job: Job, device: str) -> None:
        import torch

        from melmill_kernels import reference

        self.torch, self.reference, self.spec, self.device = torch, reference, job.spec, device
        self.name, self.out_of_memory = f"torch ({device})", torch.OutOfMemoryError

    def compute(self, segments: Sequence[Segment]) -> Any:
        return self.torch.cat([self.reference.features(self.spec, one, self.device) for one in segments])

    def launch(self, segments: Sequence[Segment], step: float) -> Wait:
        values = self.compute(segments)
        values = self.reference.quantize(values, step) if step else values
        return lambda: values.cpu().numpy()


class Kaldifeat(Torch):
    """We cut and dither the frames, so that parts of long cuts join up and a rerun gives the same numbers."""

    def __init__(self, job: Job, device: str) -> None:
        super().__init__(job, device)
        require_kaldifeat()
        import kaldifeat

        definition, spec = job.options.definition, job.spec
        assert isinstance(definition, Kaldi)
        options = kaldifeat.FbankOptions() if definition.name == "fbank" else kaldifeat.MfccOptions()
        values = asdict(definition)
        frame, mel = values.pop("frame_opts"), values.pop("mel_opts") | {"debug_mel": False}
        del frame["frame_shift"], frame["frame_length"]
        # kaldifeat rounds these down in float32, so aim at the middle of the sample.
        frame["frame_length_ms"] = (spec.length + 0.5) * 1000 / spec.sampling_rate
        frame["frame_shift_ms"] = (spec.shift + 0.5) * 1000 / spec.sampling_rate
        frame |= {"samp_freq": frame.pop("sampling_rate"), "dither": 0.0}
        for target, settings in (options, values), (options.frame_opts, frame), (options.mel_opts, mel):
            for key, value in settings.items():
                setattr(target, key, value)
        options.device = self.torch.device(device)
        self.computer = kaldifeat.Fbank(options) if definition.name == "fbank" else kaldifeat.Mfcc(options)
        self.chunk_size = job.options.chunk_size or KALDIFEAT_CHUNKS[definition.name]
        self.name = f"kaldifeat {kaldifeat.__version__} ({device})"

    def compute(self, segments: Sequence[Segment]) -> Any:
        signals = (self.torch.tensor(as_float(segment.samples), device=self.device) for segment in segments)
        frames = [self.reference.frame(self.spec, signal, one) for signal, one in zip(signals, segments)]
        return self.computer.compute(self.torch.cat(frames), chunk_size=self.chunk_size)


def require_kaldifeat() -> None:
    if not find_spec("kaldifeat"):
        raise Refused(NO_KALDIFEAT)


def make_backend(job: Job, device: str) -> Backend:
    kind = {"torch": Torch, "kaldifeat": Kaldifeat}.get(job.options.backend)
    try:
        backend = kind(job, device) if kind else NativeCuda(job) if device == "cuda" else NativeCpu(job)
        if device == "cuda":
            check_against_reference(job, backend)
    except (RuntimeError, ImportError, AssertionError) as error:
        advice = ". To do without the GPUs, pass --device cpu" * (device == "cuda")
        raise Failed(f"a worker cannot start its backend on {device}: {explain(error)}{advice}") from error
    return backend


def check_against_reference(job: Job, backend: Backend) -> None:
    import torch

    from melmill_kernels.reference import features

    spec = job.spec
    noise = np.random.default_rng(0).normal(0, 0.1, spec.length + 40 * spec.shift).astype(np.float32)
    segment = Segment(noise, -spec.left, 40)
    exact, single = (features(spec, segment, "cpu", kind).numpy() for kind in (torch.float64, torch.float32))
    scale = 1 if spec.log else np.maximum(1, np.abs(exact))
    error = np.max(np.abs(backend([segment])() - exact) / scale)
    if not error <= max(
        LARGEST_ERROR[job.options.definition.name], 2 * np.max(np.abs(single - exact) / scale)
    ):
        raise Failed(
            f"{backend.name} differs from the reference by {error:.3g} on a test signal, so it "
            "stored nothing. Check its GPU and driver, or pass --backend torch or --device cpu."
        )
