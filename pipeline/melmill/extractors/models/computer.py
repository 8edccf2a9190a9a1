"""A model on a device: from signals to its inputs, through its network, to what is stored."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from melmill.common.errors import Failed, Reject, explain
from melmill.extractors import devices, hub
from melmill.extractors.computer import Computer, Features, Placement, Wait, join_features
from melmill.extractors.front_ends import kernel_check
from melmill.extractors.front_ends.batch_kernel import BatchKernel
from melmill.extractors.models import files
from melmill.extractors.models.batches import Batcher, Run, is_exact_when_padded
from melmill.extractors.models.cpu_layers import speed_up
from melmill.extractors.models.definition import Excerpt, ModelDefinition
from melmill.extractors.models.families import FAMILIES
from melmill.extractors.models.networks import Codec, Encoder
from melmill_kernels.spec import as_float

# A CPU gains nothing from a batch, and one cut at a time gives the same bits on every run.
BATCH_SECONDS = {"cpu": 0, "cuda": 240}
TRAINING_ONLY = ("masked_spec_embed", "objective.", "decoder.")


class ModelComputer(Computer):
    advice_on_memory = "divide it, or pass --set window"

    def __init__(self, model: ModelDefinition, placement: Placement) -> None:
        transformers = hub.import_transformers("model:")
        found = files.fetch(model.source, model.commit)
        if model.digest_with(found) != model.digest:
            raise Failed(f"{model.source} has changed since the run began, or differs between nodes")
        device = placement.device
        self.name = f"transformers {transformers.__version__} ({device}, {model.precision})"
        self.width = model.frame_format.width
        self.model = model
        self.geometry = geometry = model.family
        self.precision: str = model.precision
        try:
            self.card = devices.open_card(placement.memory_share) if device == "cuda" else None
            self.device = self.card.device if self.card else torch.device("cpu")
            kind = (
                transformers.AutoModelForAudioXVector if geometry.is_speaker_model else transformers.AutoModel
            )
            network = files.load_network(kind, found.folder, TRAINING_ONLY).to(self.device)
            self.processor = transformers.AutoFeatureExtractor.from_pretrained(
                found.folder, trust_remote_code=False
            )
        except Exception as error:
            raise Failed(f"a worker cannot load {model.source} on {device}: {explain(error)}") from error
        family: Any = FAMILIES[geometry.model_type]
        if device == "cpu":
            speed_up(network)
            family.adapt_to_cpus(network)
        self.kernel = self.make_kernel(device) if family.takes_mels else None
        self.network: Run
        if model.codebooks:
            self.network = Codec(network, family, geometry, model.codebooks)
        else:
            self.network = Encoder(network, family, geometry, model.layer)
        self.centroids = None
        if model.centroids:
            self.centroids = torch.from_numpy(files.read_centroids(model.centroids)).to(self.device)
        self.batcher = self.make_batcher(BATCH_SECONDS[device])

    def make_kernel(self, device: str) -> BatchKernel:
        front_end = self.model.front_end()
        spec = replace(front_end.spec, min_samples=front_end.spec.silence_until, silence_until=0)
        if self.card:
            kernel_check.check_model_input(spec, front_end.allowed_error)
        return BatchKernel(spec, device)

    @torch.inference_mode()
    def make_batcher(self, seconds: int) -> Batcher:
        geometry = self.geometry
        if not seconds or not FAMILIES[geometry.model_type].can_pad:
            return Batcher(seconds * geometry.sampling_rate, pads=False)
        least = geometry.first_samples + geometry.least_frames * geometry.hop
        lengths = [least + round(hops * geometry.hop) for hops in (13.4, 9.1, 8.7)]
        noise = np.random.default_rng(0).normal
        inputs = self.inputs([noise(0, 0.1, length).astype(np.float32) for length in lengths])
        # Shorter cuts are not padded: their reflect padding would read the batch's zeros.
        return Batcher(
            seconds * geometry.sampling_rate, is_exact_when_padded(self.network, inputs), min(lengths)
        )

    @contextmanager
    def in_full_precision(self) -> Iterator[None]:
        self.precision = "float32"
        try:
            yield
        finally:
            self.precision = self.model.precision

    def __call__(self, signals: Sequence[Excerpt], step: float = 0.0) -> Wait:
        """Runs the signals in batches of similar length. Only the batch at hand is on the device."""
        results = [self.no_room()] * len(signals)

        def attempt(numbers: list[int]) -> bool:
            batch = [signals[number] for number in numbers]
            wait = self.launch_if_it_fits(batch, step)
            if not wait and len(batch) == 1:  # This second try has the memory that the failure released.
                wait = self.launch_if_it_fits(batch, step)
            if not wait:
                return False
            values, frames, *_ = wait()
            for number, own in zip(numbers, np.split(values, np.cumsum(frames)[:-1])):
                results[number] = self.checked(own)
            return True

        shortest = self.kernel.spec.min_samples if self.kernel else 0  # Whisper pads every cut to 30 s.
        self.batcher.run([max(shortest, len(signal.samples)) for signal in signals], attempt)
        return lambda: join_features(results)

    def checked(self, values: np.ndarray) -> Features:
        if np.isfinite(values).all():
            return Features(values, [len(values)])
        return self.rejected(
            Reject("extractor_failed", f"the model gave NaN or infinity in {self.precision}")
        )

    @torch.inference_mode()
    def launch(self, signals: Sequence[Excerpt], step: float) -> Wait:
        is_half = self.precision != "float32"
        with warnings.catch_warnings(action="ignore"):
            inputs = self.inputs([as_float(signal.samples) for signal in signals])
            with torch.autocast(self.device.type, getattr(torch, self.precision), enabled=is_half):
                outputs = self.network(inputs)
        rows = list(map(self.row, outputs, signals))
        features = Features(torch.cat(rows).cpu().numpy(), list(map(len, rows)))
        return lambda: features

    def inputs(self, signals: list[np.ndarray]) -> list[Tensor]:
        if self.kernel:
            return self.kernel(signals)
        processed = (self.processor(signal, sampling_rate=self.geometry.sampling_rate) for signal in signals)
        arrays = [np.ravel(one["input_values"][0]) for one in processed]
        if not self.card:
            return list(map(torch.tensor, arrays))
        lengths = list(map(len, arrays))
        staged = self.card.draft(sum(lengths), torch.float32)
        np.concatenate(arrays, out=staged.numpy())
        return list(staged.to(self.device, non_blocking=True).split(lengths))

    def row(self, output: Tensor, signal: Excerpt) -> Tensor:
        output = output[: self.geometry.count_frames(len(signal.samples))][signal.skipped :][: signal.frames]
        if output.is_floating_point():
            output = output.float()
        if self.centroids is not None:
            distances = self.centroids.square().sum(1) - 2 * output @ self.centroids.T
            return distances.argmin(1, keepdim=True)
        return output.mean(0, keepdim=True) if self.model.mean else output
