"""What all the definitions that follow one of transformers' classes share."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from melmill.common.errors import Refused, explain
from melmill.dataset.padding import Padding
from melmill.extractors import hub
from melmill.extractors.base import as_json
from melmill.extractors.front_ends.base import FrontEnd
from melmill_kernels.cpu.kernel import CpuKernel

TEST_SAMPLES = 20_011


@dataclass(frozen=True)
class Processor(FrontEnd):
    """A feature extractor of transformers. It has the name and the options of that class."""

    about = ""
    ignored: ClassVar[tuple[str, ...]] = (
        "feature_extractor_type",
        "processor_class",
        "return_attention_mask",
        "mel_filters",
    )
    input_name: ClassVar[str] = "input_features"
    time_last: ClassVar[bool] = False

    sampling_rate: int = 16000
    padding_value: float = 0.0
    padding_side: Literal["right"] = "right"

    @property
    def batching(self) -> Padding:
        return Padding(self.padding_value, input_name=self.input_name, time_last=self.time_last)

    def call(self, original: Any, signal: np.ndarray) -> Any:
        return original([signal], sampling_rate=self.sampling_rate)

    def prepare(self) -> None:
        """Compares us with the class itself, which may have changed since we followed it."""
        transformers = hub.import_transformers("processor:")
        quiet = replace(self, dither=0.0) if hasattr(self, "dither") else self  # type: ignore[call-arg]
        signal = np.random.default_rng(0).normal(0, 0.1, TEST_SAMPLES).astype(np.float32)
        signal *= np.linspace(0.1, 1, TEST_SAMPLES, dtype=np.float32)
        ours = CpuKernel(quiet.spec)([quiet.spec.whole(signal)])
        try:
            with warnings.catch_warnings(action="ignore"):
                original = getattr(transformers, self.name)(**as_json(quiet))
                theirs = np.asarray(quiet.call(original, signal)[self.input_name][0])
        except Exception as error:
            raise Refused(f"transformers cannot run its {self.name}: {explain(error)}") from error
        theirs = (theirs.T if self.time_last else theirs)[: len(ours)]
        if theirs.shape != ours.shape or not np.abs(theirs - ours).max() <= self.allowed_error:
            raise Refused(
                f"with these options, the {self.name} of transformers {transformers.__version__} gives other "
                "numbers than melmill does, so nothing was computed. Please report it."
            )
