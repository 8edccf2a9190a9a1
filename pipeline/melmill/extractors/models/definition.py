"""The definition of what a transformers model gives."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from melmill.common.errors import Refused, Reject, explain
from melmill.common.validation import DERIVED
from melmill.extractors import hub
from melmill.extractors.base import Extractor, require
from melmill.extractors.computer import Read
from melmill.extractors.frame_format import FrameFormat, Framing
from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.front_ends.processors import from_saved
from melmill.extractors.models import files
from melmill.extractors.models.families import FAMILIES
from melmill.extractors.models.geometry import Geometry

# One core takes this many seconds for each second of audio and byte of weights, as measured on wav2vec2-base
# and Mimi.
COST_PER_BYTE = 7e-10
FIXED_INPUT_SLOWDOWN = 3  # Such a model runs on 30 s, however short the cut is.
# A card's speed against one core's, from their matrix speeds: about 20 TFLOP/s in float32 against 0.1.
GPU_SPEED = {"float32": 200, "float16": 600, "bfloat16": 600}
WORKING_BYTES = 3 << 29
ONE_ROW = 2**30
# Devices and batches may differ by these shares of the largest value.
TOLERANCES = {"float32": 1e-3, "float16": 5e-2, "bfloat16": 2e-1}


class Excerpt(NamedTuple):
    """The samples that the model runs on for one row, and which of the resulting frames are that row."""

    samples: np.ndarray
    skipped: int = 0
    frames: int = ONE_ROW


@dataclass(frozen=True)
class ModelDefinition(Extractor):
    name = "model"
    about = ""
    ignored = ("family", "digest", "weight_bytes", "commit")
    unhashed = ("source", "revision", "centroids", "max_seconds", "family", "weight_bytes", "commit")
    has_backends = False

    source: str = ""
    revision: str | None = None
    layer: int | None = None
    codebooks: int | None = None
    centroids: str | None = None
    mean: bool = False
    precision: Literal["float32", "float16", "bfloat16"] = "float32"
    window: float | None = None
    overlap: float | None = None
    max_seconds: float | None = None

    family: Geometry = field(default=Geometry(), metadata=DERIVED)  # The header has it under this name.
    # The digest covers the weights, the configs and the centroids.
    digest: str = field(default="", metadata=DERIVED)
    weight_bytes: int = field(default=0, metadata=DERIVED)
    commit: str | None = field(default=None, metadata=DERIVED)

    def resolved(self) -> Self:
        transformers = hub.import_transformers("model:")
        is_folder = hub.is_folder(self.source)
        source = os.path.abspath(os.path.expanduser(self.source)) if is_folder else self.source
        found = files.fetch(source, self.revision)
        commit = None if is_folder else found.folder.name
        try:
            config = transformers.AutoConfig.from_pretrained(found.folder, trust_remote_code=False)
        except Exception as error:
            raise Refused(
                f"transformers cannot load {source} without remote code: {explain(error)}"
            ) from None
        if config.model_type not in FAMILIES:
            advice = "Any other model can go in a python: extractor."
            raise Refused(f"melmill runs {', '.join(FAMILIES)}, and not {config.model_type}. {advice}")
        family = FAMILIES[config.model_type].geometry(config, hub.saved_processor(source, commit))
        centroids = self.centroids and os.path.abspath(os.path.expanduser(self.centroids))
        model = replace(self, source=source, family=family, commit=commit, centroids=centroids)
        model = replace(model, weight_bytes=found.size, digest=model.digest_with(found))
        model.check_options()
        return replace(
            model,
            layer=(-1 if self.layer is None else self.layer) % (family.layers + 1) if family.layers else None,
            codebooks=(self.codebooks or family.width) if family.vocabulary else None,
        )

    def digest_with(self, found: files.ModelFiles) -> str:
        if not self.centroids:
            return found.digest
        centroids = files.read_centroids(self.centroids)
        width = self.family.width
        require(centroids.shape[1] == width, "each centroid", f"as wide as the model's states, {width}")
        return f"{found.digest}-{hashlib.sha256(centroids.tobytes()).hexdigest()[:32]}"

    def check_options(self) -> None:
        family = self.family
        if not family.layers and (self.layer is not None or self.centroids or self.mean):
            raise Refused("layer, centroids and mean are for encoders, and not for codecs or speaker models")
        if not family.vocabulary and self.codebooks is not None:
            raise Refused("codebooks is for codecs")
        require(abs(self.layer or 0) <= family.layers, "layer", f"from 0 to {family.layers}")
        require(
            self.codebooks is None or 1 <= self.codebooks <= family.width, "codebooks", f"1 to {family.width}"
        )
        require(not (self.mean and self.centroids), "mean", "false with centroids")
        is_fixed = FAMILIES[family.model_type].has_fixed_input
        require(
            not is_fixed or self.longest <= family.longest_seconds,
            "max_seconds",
            f"at most {family.longest_seconds:g}",
        )
        require(0 < self.longest <= 3600, "max_seconds", "above 0 and at most 3600")
        if self.window is not None or self.overlap is not None:
            require(not self.gives_a_vector, "window", "left out for a vector. Use --cut-into-windows")
            require(
                0 < (self.window or 0) <= self.longest, "window", f"above 0 and at most {self.longest:g} s"
            )
            least = 2 * -(-family.first_samples // family.hop)
            is_sound = least <= self.in_frames(self.overlap) < self.in_frames(self.window)
            require(is_sound, "overlap", f"given, at least {least} frames, and less than the window")

    @property
    def longest(self) -> float:
        return self.family.longest_seconds if self.max_seconds is None else self.max_seconds

    @property
    def gives_a_vector(self) -> bool:
        return self.mean or self.family.is_speaker_model

    def in_frames(self, seconds: float | None) -> int:
        return int((seconds or 0) * self.family.sampling_rate / self.family.hop + 1e-6)

    @property
    def frame_format(self) -> FrameFormat:
        family = self.family
        shift = 0.0 if self.gives_a_vector else family.hop / family.sampling_rate
        width = 1 if self.centroids else self.codebooks or family.width
        encoding = "float32" if self.gives_a_vector else "float16"
        if self.centroids or family.vocabulary:
            encoding = "int16" if 0 < family.vocabulary <= 2**15 else "int32"
        return FrameFormat(family.sampling_rate, shift, width, 0.0, "melmill-unmixable", encoding)

    @property
    def framing(self) -> Framing | None:
        rate, hop, first = self.family.sampling_rate, self.family.hop, self.family.first_samples
        return None if self.gives_a_vector else Framing.without_window(rate, hop, hop - first)

    @property
    def cost(self) -> float:
        slowdown = FIXED_INPUT_SLOWDOWN if FAMILIES[self.family.model_type].has_fixed_input else 1
        return COST_PER_BYTE * self.weight_bytes * slowdown

    @property
    def gpu_cost(self) -> float:
        return self.cost / GPU_SPEED[self.precision]

    def why_a_gpu_does_not_pay(self, backend: str) -> None:
        return None

    @property
    def memory(self) -> int:
        return 2 * self.weight_bytes + WORKING_BYTES

    @property
    def row_frames(self) -> int:
        return self.in_frames(self.window) - self.in_frames(self.overlap) if self.window else ONE_ROW

    def count_frames(self, samples: int) -> int:
        if not self.window and samples > self.longest * self.family.sampling_rate:
            advice = "" if self.gives_a_vector else ", or pass --set window=30 --set overlap=4"
            raise Reject("too_long", f"the model takes at most {self.longest:g} s: divide the cut{advice}")
        frames = self.family.count_frames(samples)
        if frames < self.family.least_frames:
            return 0
        return 1 if self.gives_a_vector else frames

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Excerpt]:
        if not self.window:
            return lambda _: Excerpt(read(0, samples))
        hop = self.family.hop
        length = self.in_frames(self.window) * hop
        last_start = max(0, -(-(samples - length) // hop))

        def excerpt(first: int) -> Excerpt:
            start = min(max(0, first - self.in_frames(self.overlap) // 2), last_start)
            return Excerpt(
                read(start * hop, min(samples, start * hop + length)), first - start, self.row_frames
            )

        return excerpt

    def prepare(self) -> None:
        if FAMILIES[self.family.model_type].takes_mels:
            self.front_end().prepare()

    def fetch(self) -> None:
        files.fetch(self.source, self.commit)

    def front_end(self) -> FrontEnd:
        return from_saved(hub.saved_processor(self.source, self.commit))

    def tolerance(self, values: np.ndarray) -> float:
        return TOLERANCES[self.precision] * float(np.abs(values).max())

    def float32_tolerance(self, values: np.ndarray) -> float:
        return TOLERANCES["float32"] * float(np.abs(values).max())
