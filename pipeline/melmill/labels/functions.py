"""`python:MODULE:FUNCTION`: a user's function that gives numbers or texts for a cut's samples and
its Lhotse cut.
"""

import importlib
import json
import numbers
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from melmill.common import cuts
from melmill.common.cut_rates import linked_recording
from melmill.common.errors import Refused, Reject, explain
from melmill.common.sources import Source
from melmill.common.words import valid_unicode
from melmill.dataset.folder import is_field_name
from melmill.extractors import devices
from melmill.extractors.computer import Computer, Placement
from melmill.extractors.front_ends.base import require_rate
from melmill.extractors.parcels import Parcel
from melmill.extractors.probe_signal import make_signal
from melmill.extractors.python import users_code
from melmill.extractors.source_digest import source_digest
from melmill.extractors.used_values import tracking_uses
from melmill.labels.base import RATE, Label, LabelComputer, LabelExtractor, WholeCut
from melmill_kernels.spec import as_float

TRIAL_TEXT = "This is a test."


@dataclass(frozen=True)
class Function(LabelExtractor):
    name = "function"
    unhashed = ("target",)
    reads_cut = True
    probe_seconds = 2.0
    why_no_gpu = "a function that scores cuts runs on CPUs"
    may_be_random = True

    target: str = ""
    sampling_rate: int = RATE
    digest: str = ""
    gives: tuple[tuple[str, str], ...] = ()  # Each value has a name and a type.
    # These three reach the workers, and not the header.
    state: str = ""
    seconds: float = 0.0
    parcel: Parcel = field(default=Parcel(), repr=False)

    def options(self) -> dict[str, Any]:
        return {
            key: value
            for key, value in super().options().items()
            if key not in ("state", "seconds", "parcel")
        }

    @property
    def value_types(self) -> dict[str, str]:
        return dict(self.gives)

    @property
    def rate(self) -> int:
        return self.sampling_rate

    @property
    def cost(self) -> float:
        return self.seconds

    @property
    def gpu_cost(self) -> None:
        return None

    def context(self, cut: dict[str, Any]) -> bytes:
        return cuts.dumps({key: value for key, value in cut.items() if key not in ("recording", "features")})

    def with_context(self, signal: Any, context: bytes, cut: dict[str, Any]) -> WholeCut:
        return WholeCut(signal.samples, json.loads(context) | {"recording": cut.get("recording")})

    def load(self, placement: Placement) -> Computer:
        with users_code(f"load {self.target} on a worker, where its code must be importable"):
            return FunctionComputer(self, self.parcel.unpacked())


def definition_of(target: str, rate: int, types: dict[str, str]) -> Function:
    require_rate(rate)
    module, _, name = target.partition(":")
    if not module or not name:
        raise Refused(f"expected python:MODULE:FUNCTION, not python:{target}")
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with users_code(f"load python:{target}", Refused):
        function = getattr(importlib.import_module(module), name)
        digest = source_digest(function, {})
    definition = Function(target, rate, digest, parcel=Parcel.of(function, module))
    doing = f"try {target} on a test cut (to do without, list its names in `numbers` and `texts`)"
    importlib.import_module("lhotse")  # The import is no part of the trial's time, or of the files it reads.
    began = time.perf_counter()
    with tracking_uses(function) as uses, suppress(*[Refused] if types else []), users_code(doing, Refused):
        values = call(function, WholeCut(make_signal(rate, 1.0)), rate)
        types = types or {key: "text" if isinstance(one, str) else "number" for key, one in values.items()}
    if wrong := [key for key in types if not is_field_name(str(key))] or not types:
        raise Refused(f"{target} must give values whose names have only letters, digits and `_`, not {wrong}")
    seconds = min(1.0, time.perf_counter() - began)
    return replace(definition, gives=tuple(types.items()), state=uses.digest, seconds=seconds)


def trial_cut(seconds: float, rate: int) -> dict[str, Any]:
    span = {"id": "test", "start": 0, "duration": seconds, "channel": 0}
    supervision = span | {"recording_id": "test", "text": TRIAL_TEXT, "language": "en", "speaker": "test"}
    recording = linked_recording("test", Source("file", "test.wav"), rate, seconds)
    return span | {"supervisions": [supervision], "recording": recording, "type": "MonoCut"}


def call(function: Callable[..., Any], signal: WholeCut, rate: int) -> Mapping[str, Any]:
    """Calls the function. A single value gets the function's name."""
    from lhotse.utils import fix_random_seed

    cut = signal.context or trial_cut(len(signal.samples) / rate, rate)
    fix_random_seed(0)
    result = function(
        np.array(as_float(signal.samples)),
        cuts.to_lhotse({key: value for key, value in cut.items() if value is not None}),
    )
    return result if isinstance(result, Mapping) else {function.__name__: result}


class FunctionComputer(LabelComputer):
    def __init__(self, definition: Function, function: Callable[..., Any]) -> None:
        super().__init__(definition, f"python ({definition.target})")
        self.function = function
        self.rate = definition.rate
        importlib.import_module("lhotse")  # The import comes before the watchdog's clock starts.

    def label(self, signal: WholeCut) -> Label:
        try:
            values = call(self.function, signal, self.rate)
        except (Exception, SystemExit) as error:
            if devices.is_out_of_memory(error):
                raise
            raise Reject("extractor_failed", f"{type(error).__name__}: {explain(error)}") from None
        if others := values.keys() - self.types.keys():
            message = f"it gave {next(iter(others))!r}, and only {', '.join(self.types)} on a test cut"
            raise Reject("extractor_failed", f"{message}: list all its names in `numbers` and `texts`")
        return {name: checked(name, kind, values.get(name)) for name, kind in self.types.items()}


def checked(name: str, kind: str, value: Any) -> float | str | None:
    value = value.item() if getattr(value, "shape", None) == () else value
    if value is None:
        return None
    if kind == "text" and isinstance(value, str):
        return valid_unicode(value)
    if kind == "number" and isinstance(value, numbers.Real) and not abs(float(value)) > 1e30:
        return float(value)
    raise Reject("extractor_failed", f"it gave {value!r:.100} as {name}, which must be a {kind}")
