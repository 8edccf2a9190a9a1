"""Makes a definition of a user's own extractor: from its class's name and a config, or from an instance."""

import dataclasses
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from melmill.common.cuts import spell
from melmill.common.errors import Refused
from melmill.common.validation import convert, flatten, plain, unknown, updated
from melmill.extractors.base import Extractor, as_json
from melmill.extractors.frame_format import FrameFormat
from melmill.extractors.from_lhotse import EDGE_FRAMES, FromLhotse, extract
from melmill.extractors.parcels import Parcel
from melmill.extractors.probe_signal import probe_here
from melmill.extractors.python import Python, users_code
from melmill.extractors.source_digest import source_digest
from melmill.extractors.used_values import tracking_uses

DEFAULT_RATE = 16000
RATE_KEYS = ("sampling_rate", "sample_rate", "frame_opts.samp_freq", "frame_opts.sampling_rate")


def from_options(options: dict[str, Any]) -> Python:
    """Loads the class that `target` names. The other options are its config, which a header holds as JSON."""
    target = convert(options.pop("target", ""), str, "target")
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with users_code(f"load python:{target}", Refused):
        kind = find_class(target)
        saved = json.loads(options.pop("config", "null"))
        rate = None
        if saved is not None:
            rate = options.pop("sampling_rate", None)
            options = {key: value for key, value in options.items() if key not in ("digest", "code")}
        if issubclass(kind, Extractor):
            return of_ours(updated(kind(), dict(flatten(saved or {})) | options))
        config = saved or default_config(kind)
        if "sampling_rate" in options and "sampling_rate" not in config:
            rate = options.pop("sampling_rate")
        for key, value in options.items():
            set_option(config, key, value)
        return of_lhotse(partial(construct, target, config), convert(rate, int | None, "sampling_rate"))


def from_instance(extractor: Any, changes: dict[str, Any]) -> Python:
    rate = convert(changes.pop("sampling_rate", None), int | None, "sampling_rate")
    if changes:
        raise Refused(f"set {next(iter(changes))} on the extractor itself")
    with users_code(f"take {type(extractor).__name__} as an extractor", Refused):
        return (
            of_ours(extractor)
            if isinstance(extractor, Extractor)
            else of_lhotse(partial(moved, extractor), rate)
        )


def find_class(target: str) -> type:
    module, _, name = target.partition(":")
    if not module or not name:
        raise Refused(f"expected python:MODULE:CLASS, not python:{target}")
    kind = getattr(importlib.import_module(module), name)
    if not isinstance(kind, type) or not (issubclass(kind, Extractor) or hasattr(kind, "extract")):
        raise Refused(f"{target} is no class with an `extract` method, as Lhotse's extractors have")
    return kind


def as_mapping(config: Any) -> dict[str, Any]:
    if hasattr(config, "to_dict"):
        return config.to_dict()
    return dataclasses.asdict(config) if hasattr(config, "__dataclass_fields__") else {}


def default_config(kind: Any) -> dict[str, Any]:
    """Returns the default config of a Lhotse extractor. An option without a default is None."""
    config_type: Any = getattr(kind, "config_type", None)
    if not hasattr(config_type, "__dataclass_fields__"):
        return {}
    names = [field.name for field in dataclasses.fields(config_type) if field.init]
    try:
        defaults = as_mapping(config_type())
    except TypeError:
        defaults = {name: getattr(config_type, name, None) for name in names}
    return dict.fromkeys(names) | defaults


def set_option(config: dict[str, Any], key: str, value: Any) -> None:
    head, _, rest = key.partition(".")
    names = {plain(name): name for name in config}
    if head not in names:
        raise unknown("option", head, list(config), "" if config else "this extractor has none")
    if rest and isinstance(config[names[head]], dict):
        set_option(config[names[head]], rest, value)
    else:
        kind = type(config[names[head]])  # YAML reads 1e-3 as text.
        config[names[head]] = convert(value, float, key) if kind is float else value


def construct(target: str, config: dict[str, Any], device: str) -> Any:
    kind: Any = find_class(target)
    if not config:
        return kind()
    config = (
        json.loads(json.dumps(config, default=spell)) if hasattr(kind.config_type, "from_dict") else config
    )
    config = config | {"device": device} if "device" in config else config
    build = getattr(kind.config_type, "from_dict", lambda values: kind.config_type(**values))
    return kind(build(config))


def moved(extractor: Any, device: str) -> Any:
    if device != "cpu":
        extractor.config.device = device
        getattr(extractor, "to", str)(device)
    return extractor


def of_ours(extractor: Extractor) -> Python:
    with tracking_uses(extractor) as uses:
        probe_here(extractor)
    return definition(extractor, type(extractor), as_json(extractor), uses.digest)


def of_lhotse(make: Callable[[str], Any], rate: int | None) -> Python:
    """Wraps a Lhotse extractor. A trial on noise shows what it gives, and how fast it is."""
    extractor = make("cpu")
    config = as_mapping(getattr(extractor, "config", None))
    flat = dict(flatten(config))
    rate = int(rate or next((flat[key] for key in RATE_KEYS if flat.get(key)), DEFAULT_RATE))
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * rate).astype(np.float32)
    with tracking_uses(extractor) as uses:
        longer = extract(extractor, noise, rate)
        began = time.perf_counter()
        values = extract(extractor, noise[:rate], rate)
        seconds = time.perf_counter() - began
    if values.ndim not in (1, 2) or values.dtype.kind not in "fiub":
        raise Refused(
            f"`extract` must give real numbers of the shape [frames, width], "
            f"not {values.dtype} of the shape {values.shape}"
        )
    is_vector = values.shape == longer.shape and (values.ndim == 1 or len(values) == 1)
    width = values.shape[-1] if is_vector or values.ndim == 2 else 1
    shift = 0.0 if is_vector else float(extractor.frame_shift)
    name = getattr(extractor, "name", None)
    mixer = name if name and values.dtype.kind == "f" else "melmill-unmixable"
    output = FrameFormat(rate, shift, width, 0.0, mixer, "float32" if values.dtype.kind == "f" else "int32")
    own = {key: value for key, value in vars(extractor).items() if isinstance(value, int | float | str)}
    has_device = config.pop("device", None) is not None
    window = window_frames(len(values), len(longer), shift) if shift else 0
    return definition(
        FromLhotse(make, output, seconds, has_device, window), type(extractor), config, uses.digest, own
    )


def window_frames(in_one_second: int, in_two_seconds: int, shift: float) -> int:
    """Returns the frames that a long window adds or drops. Unlike a wrong shift, it does so once per cut."""
    has_right_shift = abs(in_two_seconds - in_one_second - 1 / shift) < EDGE_FRAMES
    return round(abs(in_one_second - 1 / shift)) if has_right_shift else 0


def definition(
    inner: Extractor, kind: type, config: dict[str, Any], state: str, attributes: dict | None = None
) -> Python:
    """Makes the definition of a user's extractor. Without a config, its plain attributes are its options."""
    digest = source_digest(kind, {} if config else attributes or {})
    return Python(
        target=f"{kind.__module__}:{kind.__qualname__}",
        config=json.dumps(config, sort_keys=True, default=spell),
        sampling_rate=inner.frame_format.sampling_rate,
        digest=digest,
        code=digest,
        state=state,
        parcel=Parcel.of(inner, kind.__module__),
    )
