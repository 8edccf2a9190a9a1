"""`energy`: the norm of each frame of an STFT, as FastSpeech 2 takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from melmill.extractors.base import require
from melmill.extractors.computer import Computer, Features, Placement, Wait
from melmill.extractors.frame_aligned import FrameAligned
from melmill.extractors.frame_format import Framing
from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.front_ends.stft import stft
from melmill_kernels.spec import MAX_FFT_SIZE, Spec


@dataclass(frozen=True)
class Energy(FrameAligned, FrontEnd):
    name = "energy"
    about = "the norm of each STFT frame, lined up with the main features: FastSpeech 2, ESPnet"

    n_fft: int | None = None
    win_length: int | None = None
    left: int | None = None

    def default_of(self, name: str, framing: Framing) -> Any:
        """A window of another length keeps the middle of the main features' window."""
        length = self.win_length or self.n_fft or framing.win_length
        window = {
            "n_fft": max(framing.n_fft, length),
            "win_length": length,
            "left": framing.left + (length - framing.win_length) // 2,
        }
        return window.get(name, getattr(framing, name))

    def make_spec(self) -> Spec:
        """The kernel sums the power of all the bins, and `SquareRoots` does the rest."""
        own: Any = self.beside(None)
        require(abs(own.left) <= MAX_FFT_SIZE, "left", f"at most {MAX_FFT_SIZE}")
        spec = own.with_frame_count(stft(own.sampling_rate, own.n_fft, own.hop_length, own.win_length))
        return replace(spec, left=own.left, filters=np.ones((1, own.n_fft // 2 + 1)), log=False)

    def load(self, placement: Placement) -> Computer:
        return SquareRoots(super().load(placement))


class SquareRoots(Computer):
    def __init__(self, powers: Computer) -> None:
        self.powers = powers
        self.name = powers.name
        self.width = powers.width

    def launch(self, signals: Sequence[Any], step: float) -> Wait:
        wait = self.powers.launch(signals, 0)

        def wait_for_roots() -> Features:
            powers = wait()
            return powers._replace(values=np.sqrt(powers.values))

        return wait_for_roots
