"""A model on a device: from signals to its inputs, through its network, to what is stored."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from melmill import hub
from melmill.errors import Failed, Reject, explain
from melmill.extractors.base import Computer, Features, Wait
from melmill.extractors.batch_kernel import BatchKernel
from melmill.extractors.models import files
from melmill.extractors.models.batching import Batcher, Run, is_exact_when_padded
from melmill.extractors.models.definition import Excerpt, Model
from melmill.extractors.models.families import ON_MELS
from melmill.extractors.models.networks import Codec, Encoder
from melmill_kernels.spec import as_float

# A CPU gains nothing from a batch, and one cut at a time gives the same bits on every run.
BATCH_SECONDS = {"cpu": 0, "cuda": 240}
TRAINING_ONLY = ("masked_spec_embed", "objective.", "decoder.")


class ModelComputer(Computer):
    def __init__(self, model: Model, device: str) -> None:
        transformers = hub.import_transformers("model:")
        found = files.fetch(model.source, model.commit)
        if model.digest_with(found) != model.digest:
            raise Failed(f"{model.source} has changed since the run began, or differs between nodes")
        self.name = f"transformers {transformers.__version__} ({device}, {model.precision})"
        self.model = model
        self.family = family = model.family
        self.device = torch.device(device)
        torch.backends.cudnn.allow_tf32 = False  # it would round the convolutions to 10 bits
        try:
            network = load_network(transformers, found.folder, family.is_speaker_model).to(self.device)
            self.processor = transformers.AutoFeatureExtractor.from_pretrained(
                found.folder, trust_remote_code=False
            )
        except Exception as error:
            raise Failed(f"a worker cannot load {model.source} on {device}: {explain(error)}") from error
        self.kernel = self.make_kernel() if family.model_type in ON_MELS else None
        self.network: Run
        if model.codebooks:
            self.network = Codec(network, family, model.codebooks)
        else:
            self.network = Encoder(network, family, model.layer)
        self.centroids = None
        if model.centroids:
            self.centroids = torch.from_numpy(files.read_centroids(model.centroids)).to(self.device)
        self.batcher = self.make_batcher(BATCH_SECONDS[device])

    def make_kernel(self) -> BatchKernel:
        spec = self.model.front_end().spec  # type: ignore[attr-defined]
        return BatchKernel(replace(spec, min_samples=spec.silence_until, silence_until=0), self.device)

    @torch.inference_mode()
    def make_batcher(self, seconds: int) -> Batcher:
        if not seconds:
            return Batcher(self.run, 0, pads=False)
        family = self.family
        least = family.first_samples + family.least_frames * family.hop
        lengths = (least + round(hops * family.hop) for hops in (13.4, 9.1, 8.7))
        noise = np.random.default_rng(0).normal
        inputs = self.inputs([noise(0, 0.1, length).astype(np.float32) for length in lengths])
        steps = seconds * (
            self.kernel.spec.frames_in(family.sampling_rate) if self.kernel else family.sampling_rate
        )
        # In a still shorter cut, the padding at its start may reflect what lies past its end.
        return Batcher(self.run, steps, is_exact_when_padded(self.network, inputs), min(map(len, inputs)))

    def inputs(self, signals: list[np.ndarray]) -> list[Tensor]:
        if self.kernel:
            return self.kernel(signals)
        processed = (self.processor(signal, sampling_rate=self.family.sampling_rate) for signal in signals)
        return [torch.tensor(np.ravel(one["input_values"][0]), device=self.device) for one in processed]

    def run(self, inputs: list[Tensor]) -> list[Tensor]:
        precision = self.model.precision
        with torch.autocast(self.device.type, getattr(torch, precision), enabled=precision != "float32"):
            return self.network(inputs)

    @torch.inference_mode()
    def launch(self, signals: Sequence[Excerpt], step: float) -> Wait:
        with warnings.catch_warnings(action="ignore"):
            outputs = self.batcher(self.inputs([as_float(signal.samples) for signal in signals]))
        too_long = Reject(
            "too_long", "the model runs out of memory on it alone: divide it, or pass --set window"
        )
        rejects = {number: too_long for number, output in enumerate(outputs) if output is None}
        rows = [
            torch.empty(0) if output is None else self.row(output, signal)
            for output, signal in zip(outputs, signals)
        ]
        kept = [row for row in rows if len(row)]
        values = torch.cat(kept).cpu().numpy() if kept else np.empty((0, self.model.output.width))
        return lambda: Features(values, list(map(len, rows)), rejects)

    def row(self, output: Tensor, signal: Excerpt) -> Tensor:
        if output.is_floating_point():
            output = output.float()
        output = output[: self.family.count_frames(len(signal.samples))][signal.skipped :][: signal.frames]
        if self.centroids is not None:
            distances = self.centroids.square().sum(1) - 2 * output @ self.centroids.T
            return distances.argmin(1, keepdim=True)
        return output.mean(0, keepdim=True) if self.model.mean else output


def load_network(transformers: Any, folder: Any, is_speaker_model: bool) -> Any:
    kind = transformers.AutoModelForAudioXVector if is_speaker_model else transformers.AutoModel
    options = {"trust_remote_code": False, "weights_only": True, "dtype": torch.float32}
    network, report = kind.from_pretrained(folder, output_loading_info=True, **options)
    # transformers would fill these at random.
    if missing := sorted(
        key for key in report["missing_keys"] if not any(part in key for part in TRAINING_ONLY)
    ):
        raise ValueError(f"its weights lack {missing[0]}")
    return network.eval()
