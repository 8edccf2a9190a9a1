"""pyannote's segmentation 3.0 in torch, with the weights of its ONNX file.

It tells for each frame of a window which of three speakers are heard. Its first convolution is linear, so
that runs once over the audio, and each window's normalization is applied to the result.
"""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import conv1d, instance_norm, leaky_relu, linear, max_pool1d

from melmill.labels.speakers.windows import HOP, WINDOW, count_windows

FRAME_SHIFT = 270  # These two are in samples.
FRAME_LENGTH = 991
FILTER_STRIDE = 10
# The network's classes are the sets of at most two speakers.
SPEAKERS_OF_CLASS = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)]
ONNX_GATES = [0, 2, 3, 1]  # torch has an LSTM's gates in another order than ONNX.


class Segmentation:
    def __init__(self, path: Path, device: torch.device) -> None:
        import onnx

        graph = onnx.load(path, load_external_data=False).graph
        named = {
            one.name: torch.tensor(onnx.numpy_helper.to_array(one), device=device)
            for one in graph.initializer
        }

        def weights_of(kind: str) -> list[list[Tensor]]:
            return [
                [named[name] for name in node.input if name in named]
                for node in graph.node
                if node.op_type == kind
            ]

        (self.filters,) = (one for one in named.values() if one.ndim == 3 and one.shape[1] == 1)
        self.first_norm, *self.norms = weights_of("InstanceNormalization")
        self.convolutions = weights_of("Conv")
        self.dense = [
            (weight.T, bias)
            for (weight,), (bias,) in zip(weights_of("MatMul"), weights_of("Add"), strict=True)
        ]
        self.lstm = lstm_of(weights_of("LSTM")).to(device)

    def __call__(self, samples: Tensor) -> Tensor:
        """Returns the log probabilities of the classes, as `[windows, frames, classes]`."""
        count = count_windows(len(samples))
        samples = torch.nn.functional.pad(samples, (0, (count - 1) * HOP + WINDOW - len(samples)))
        width = self.filters.shape[2]
        patches = torch.nn.functional.pad(samples, (0, width - 1)).unfold(0, width, FILTER_STRIDE)
        halves = (self.filters[:, 0] @ own.T for own in patches.split(HOP // FILTER_STRIDE))
        earlier = next(halves)
        fronts = []
        for window, later in zip(samples.unfold(0, WINDOW, HOP), halves):
            filtered = torch.cat([earlier, later], 1)[:, : (WINDOW - width) // FILTER_STRIDE + 1]
            fronts.append(self.front(window, filtered))
            earlier = later
        values = self.lstm(torch.cat(fronts).mT)[0]
        for number, (weight, bias) in enumerate(self.dense):
            values = linear(leaky_relu(values) if number else values, weight, bias)
        return values.log_softmax(-1)

    def front(self, window: Tensor, filtered: Tensor) -> Tensor:
        variance, mean = torch.var_mean(window, correction=0)
        weight, bias = self.first_norm
        gain = weight * (variance + 1e-5).rsqrt()
        values = filtered.mul_(gain).add_((bias - gain * mean) * self.filters.sum(2)).abs_()[None]
        for number, (weight, bias) in enumerate(self.norms):
            if number:
                kernel, offset = self.convolutions[number - 1]
                values = conv1d(values, kernel, offset)
            values = leaky_relu(instance_norm(max_pool1d(values, 3), weight=weight, bias=bias))
        return values


def lstm_of(layers: list[list[Tensor]]) -> torch.nn.LSTM:
    """Takes the input weights, the recurrent weights and the biases of ONNX's bidirectional layers."""
    first, recurrent, _ = layers[0]
    lstm = torch.nn.LSTM(
        first.shape[2], recurrent.shape[2], len(layers), batch_first=True, bidirectional=True
    )
    state = {}
    for number, (inputs, recurrent, biases) in enumerate(layers):
        parts = zip(
            ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), (inputs, recurrent, *biases.chunk(2, 1))
        )
        for name, both in parts:
            for suffix, own in zip(("", "_reverse"), both):
                state[f"{name}_l{number}{suffix}"] = own.unflatten(0, (4, -1))[ONNX_GATES].flatten(0, 1)
    lstm.load_state_dict(state)
    return lstm.eval()
