"""DNSMOS P.835, with the weights in Microsoft's speechmos package.

The model scores windows of 9 s, one second apart, and a cut gets their mean. Nearly all its work lies in four
convolutions, which see only four frames to either side. So they run once over the cut, and again only over
the ends of each window, where they would have seen zeros.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from melmill.common.errors import Failed, explain
from melmill.extractors import devices
from melmill.extractors.computer import Computer, Placement
from melmill.extractors.probe_signal import make_signal
from melmill.labels.base import (
    RATE,
    Label,
    LabelComputer,
    LabelExtractor,
    WholeCut,
    file_digest,
    require_package,
    require_same_on_card,
)
from melmill_kernels.spec import as_float

WINDOW_SECONDS = 9.01
HOP = 160
WINDOW_FRAMES = 900
FRAMES_PER_SECOND = 100
REACH = 4
TILE_FRAMES = 200
WINDOWS_AT_A_TIME = 32
# These polynomials calibrate the network's three outputs.
CALIBRATIONS = {
    "dnsmos_signal": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_background": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos": (-0.06766283, 1.11546468, 0.04602535),
}
# The weights that count other speakers as noise have this digest, and their own polynomials.
PERSONALIZED_DIGEST = "9e3a197449ca2177f0997afec3bd6b89"
PERSONALIZED_CALIBRATIONS = {
    "dnsmos_signal": (-0.01019296, 0.02751166, 1.19576786, -0.24348726),
    "dnsmos_background": (-0.04976499, 0.44276479, -0.1644611, 0.96883132),
    "dnsmos": (-0.00533021, 0.005101, 1.18058466, -0.11236046),
}


@dataclass(frozen=True)
class Dnsmos(LabelExtractor):
    name = "dnsmos"
    unhashed = ("path",)
    types: ClassVar = dict.fromkeys(sorted(CALIBRATIONS), "number")

    path: str | None = None
    digest: str = ""
    is_personalized: bool = False

    @property
    def model_file(self) -> Path:
        return Path(self.path or require_package("speechmos", "score") / "dnsmos_models/sig_bak_ovr.onnx")

    @property
    def cost(self) -> float:
        return 0.06

    @property
    def gpu_cost(self) -> float:
        return self.cost / 200

    @property
    def memory(self) -> int:
        return 1 << 30

    def load(self, placement: Placement) -> Computer:
        if file_digest(self.model_file, "score") != self.digest:
            raise Failed(f"{self.model_file} has changed since the run began, or differs between nodes")
        computer = DnsmosComputer(self, placement)
        if placement.device == "cuda":
            probe = [WholeCut(make_signal(RATE, 11))]
            on_cpu = DnsmosComputer(self, Placement())
            require_same_on_card(
                computer.name, *(one.launch(probe, 0)().values for one in (on_cpu, computer))
            )
        return computer


def definition_of(path: str | None) -> Dnsmos:
    require_package("onnx", "score")
    definition = Dnsmos(path and os.path.abspath(os.path.expanduser(path)))
    digest = file_digest(definition.model_file, "score")
    is_personalized = digest == PERSONALIZED_DIGEST or definition.model_file.parent.name.lower().startswith(
        "pdnsmos"
    )
    return replace(definition, digest=digest, is_personalized=is_personalized)


def window_starts(samples: int) -> list[int]:
    """Returns the seconds at which speechmos starts a window. It passes over those that rounding
    makes too short.
    """
    length = int(WINDOW_SECONDS * RATE)
    seconds = range(int(samples // RATE - WINDOW_SECONDS) + 1)
    return [at for at in seconds if min(samples, int((at + WINDOW_SECONDS) * RATE)) - at * RATE >= length]


class DnsmosComputer(LabelComputer):
    def __init__(self, definition: Dnsmos, placement: Placement) -> None:
        import torch

        super().__init__(definition, f"DNSMOS ({placement.device})")
        self.torch = torch
        self.calibrations = PERSONALIZED_CALIBRATIONS if definition.is_personalized else CALIBRATIONS
        self.batch_windows = WINDOWS_AT_A_TIME if placement.device == "cuda" else 1
        self.device = (
            devices.open_card(placement.memory_share).device if placement.device == "cuda" else "cpu"
        )
        try:
            weights = [torch.tensor(array, device=self.device) for array in weights_in(definition.model_file)]
            real, imaginary, *layers = weights
            self.fourier = torch.cat([real, imaginary])[:, :, 0].T
            pairs = list(zip(layers[::2], layers[1::2], strict=True))
            self.convolutions = [
                (one.contiguous(memory_format=torch.channels_last), bias) for one, bias in pairs[:7]
            ]
            self.dense = pairs[7:]
        except Exception as error:
            raise Failed(
                f"a worker cannot load {definition.model_file} as DNSMOS: {explain(error)}"
            ) from error

    def labels(self, signals: Sequence[WholeCut]) -> Iterator[Label]:
        """All windows have one length, so those of several cuts share a batch without any padding."""
        owners = []
        scores = []
        windows = ((number, one) for number, signal in enumerate(signals) for one in self.windows(signal))
        with self.torch.inference_mode():
            while batch := list(islice(windows, self.batch_windows)):
                owners += [number for number, _ in batch]
                scores.append(self.back(self.torch.cat([window for _, window in batch])))
        values = self.torch.cat(scores).cpu().double().numpy()
        for own in np.split(values, np.flatnonzero(np.diff(owners)) + 1):
            curves = zip(self.calibrations.items(), own.T)
            yield {name: float(np.polyval(curve, raw).mean()) for (name, curve), raw in curves}

    def windows(self, signal: WholeCut) -> Iterator[Any]:
        """Yields each window of a cut as the first convolutions leave it."""
        samples = as_float(signal.samples)
        while len(samples) < int(WINDOW_SECONDS * RATE):
            samples = np.tile(samples, 2)
        starts = np.array(window_starts(len(samples)))
        for group in np.unique(starts // WINDOWS_AT_A_TIME):
            yield from self.windows_at(samples, starts[starts // WINDOWS_AT_A_TIME == group])

    def windows_at(self, samples: np.ndarray, starts: np.ndarray) -> Iterator[Any]:
        torch = self.torch
        span = samples[starts[0] * RATE : starts[-1] * RATE + (WINDOW_FRAMES + 1) * HOP]
        frames = torch.tensor(span, device=self.device).unfold(0, 2 * HOP, HOP)
        real, imaginary = (frames @ self.fourier).chunk(2, dim=1)
        levels = (real.square() + imaginary.square()).clamp(min=1e-12).log10()
        tiles = []
        for first in range(0, len(levels), TILE_FRAMES):
            before = min(first, REACH)
            tile = self.front(levels[first - before : first + TILE_FRAMES + REACH])
            tiles.append(tile[:, :, before // 2 :][:, :, : TILE_FRAMES // 2])
        shared = torch.cat(tiles, dim=2)
        for first in ((starts - starts[0]) * FRAMES_PER_SECOND).tolist():
            end = first + WINDOW_FRAMES
            head = self.front(levels[first : first + 2 * REACH])[:, :, : REACH // 2]
            tail = self.front(levels[end - 2 * REACH : end])[:, :, REACH // 2 :]
            middle = shared[:, :, (first + REACH) // 2 : (end - REACH) // 2]
            yield torch.cat([head, middle, tail], dim=2)

    def front(self, levels: Any) -> Any:
        """Runs the first four convolutions, and the pooling that halves the frames."""
        values = levels[None, None]
        for layer in self.convolutions[:4]:
            values = self.convolved(values, *layer)
        return self.torch.nn.functional.max_pool2d(values, 2)

    def back(self, values: Any) -> Any:
        for layer in self.convolutions[4:6]:
            values = self.torch.nn.functional.max_pool2d(self.convolved(values, *layer), 2)
        values = self.convolved(values, *self.convolutions[6]).amax(dim=(2, 3))
        for number, (matrix, bias) in enumerate(self.dense):
            values = (values.relu() if number else values) @ matrix + bias
        return values

    def convolved(self, values: Any, kernel: Any, bias: Any) -> Any:
        values = values.contiguous(memory_format=self.torch.channels_last)
        return self.torch.nn.functional.conv2d(values, kernel, bias, padding=1).relu_()


def weights_in(path: Path) -> list[np.ndarray]:
    """Returns the weights and the biases of the network's layers, in their order."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    constants = {constant.name: constant for constant in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "MatMul", "Add")]
    return [
        onnx.numpy_helper.to_array(constants[name])
        for node in layers
        for name in node.input
        if name in constants
    ]
