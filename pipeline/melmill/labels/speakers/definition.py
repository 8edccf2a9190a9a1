"""The label of `diarize`: the *phrases* in overlapping windows of a recording, each with a vector.

The segmentation tells apart up to three *voices* in a window. It often takes two people for one voice, so
each stretch between two pauses has a vector of its own.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from melmill.common.cuts import Cut, supervisions_of
from melmill.common.errors import Failed, Refused
from melmill.extractors import hub
from melmill.extractors.computer import Computer, Placement, Read
from melmill.extractors.models import files
from melmill.extractors.models.definition import COST_PER_BYTE, WORKING_BYTES
from melmill.labels.base import LabelExtractor, file_digest, require_package
from melmill.labels.speakers.encoder_kinds import RESEMBLYZER, WESPEAKER, XVECTOR
from melmill.labels.speakers.windows import HOP, ROW_SAMPLES, WINDOW, WINDOWS_PER_ROW, Windows, count_windows

SEGMENTATION = "onnx-community/pyannote-segmentation-3.0"


def has_speakers(cut: Cut) -> bool:
    return any(one.get("speaker") not in (None, "") for one in supervisions_of(cut))


def located(source: str) -> str:
    path = os.path.expanduser(source)
    return os.path.abspath(path) if os.path.exists(path) else source


@dataclass(frozen=True)
class Diarizer(LabelExtractor):
    name = "diarize"
    unhashed = ("model", "embedding", "encoder_bytes")
    reads_cut = True
    types: ClassVar = {"phrases": "phrases"}

    model: str = SEGMENTATION
    embedding: str = RESEMBLYZER
    digest: str = ""  # The digest covers both models.
    encoder_bytes: int = 0

    def found(self) -> Self:
        """Returns the definition with what it learns from the models' files."""
        require_package("onnx", self.name)
        own = replace(self, model=located(self.model), embedding=located(self.embedding))
        if own.encoder_kind == XVECTOR:
            folder, digest, size = files.fetch(own.embedding)
            architectures = hub.read_json(folder / "config.json").get("architectures") or ()
            if not any(name.endswith("ForXVector") for name in architectures):
                raise Refused(f"{own.embedding} is no x-vector model, as microsoft/wavlm-base-plus-sv is")
        else:
            digest, size = file_digest(own.encoder_file, self.name), own.encoder_file.stat().st_size
        return replace(own, digest=f"{file_digest(own.model_file, self.name)}-{digest}", encoder_bytes=size)

    @property
    def model_file(self) -> Path:
        if self.model.lower().endswith(".onnx"):
            return Path(self.model)
        if not (path := hub.find_file(self.model, ["onnx/model.onnx", "model.onnx"])):
            raise Refused(f"{self.model} has no onnx/model.onnx, as {SEGMENTATION} has")
        return path

    @property
    def encoder_kind(self) -> str:
        if self.embedding == RESEMBLYZER:
            return RESEMBLYZER
        return WESPEAKER if self.embedding.lower().endswith(".onnx") else XVECTOR

    @property
    def encoder_file(self) -> Path:
        if self.encoder_kind == RESEMBLYZER:
            return require_package(RESEMBLYZER, self.name) / "pretrained.pt"
        return Path(self.embedding)

    @property
    def cost(self) -> float:
        return 0.015 + (0 if self.encoder_kind == RESEMBLYZER else 2 * COST_PER_BYTE * self.encoder_bytes)

    @property
    def gpu_cost(self) -> float:
        return self.cost if self.encoder_kind == WESPEAKER else self.cost / 50

    @property
    def memory(self) -> int:
        return WORKING_BYTES + 2 * self.encoder_bytes

    def row_seconds(self, rates: np.ndarray) -> np.ndarray:
        return ROW_SAMPLES / rates

    def count_frames(self, samples: int) -> int:
        return -(-count_windows(samples) // WINDOWS_PER_ROW)

    def signals(self, read: Read, samples: int, seed: int) -> Callable[[int], Windows]:
        def windows(row: int) -> Windows:
            stop = min(samples, (row + 1) * ROW_SAMPLES + WINDOW - HOP)
            return Windows(read(row * ROW_SAMPLES, stop), row * WINDOWS_PER_ROW, stop == samples)

        return windows

    def context(self, cut: Cut) -> bytes:
        """The models do not run on a cut whose speakers the corpus gives."""
        return b"known" if has_speakers(cut) else b""

    def with_context(self, signal: Any, context: bytes, cut: Cut) -> Windows:
        return signal._replace(is_wanted=not context)

    def fetch(self) -> None:
        self.found()

    def load(self, placement: Placement) -> Computer:
        from melmill.labels.speakers.computer import DiarizeComputer

        if self.found().digest != self.digest:
            raise Failed("a model of diarize has changed since the run began, or differs between nodes")
        return DiarizeComputer(self, placement)
