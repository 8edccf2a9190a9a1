"""Makes a checked `Job` of the flags, keyword arguments and config that a run is given."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from melmill.common.errors import Refused, explain
from melmill.common.storage import StoragePath, choose_endpoint
from melmill.common.validation import convert, option_types, plain, unknown, updated
from melmill.config.edits import with_edits
from melmill.config.files import find_config, read_config
from melmill.config.flags import flags_of
from melmill.config.growth import going_on_from
from melmill.config.input_groups import given_groups
from melmill.config.job import Job
from melmill.config.options import RunOptions
from melmill.config.outputs import parse_set, requests_of
from melmill.config.recipes import read_recipe
from melmill.config.steps import steps_of
from melmill.dataset.versions import latest_version
from melmill.engine.pools import Bounds
from melmill.steps.base import LabelStep

KEYS = list(flags_of(RunOptions))
# In the values of these options, letter case and spaces do not count.
WORDS = ("workers", "gpu_workers", "channels", "max_rejects")


def resolve(given: Mapping[str, Any]) -> Job:
    """Checks the given options, which override those in the file that `config` names. None means
    not given.
    """
    given = {
        plain(key): value for key, value in given.items() if value is not None and not is_empty_list(value)
    }
    cuts = given.pop("inputs") if is_cuts(given.get("inputs")) else None
    for key in "inputs", "output", "audio_root", "config", "features", "drop_overlap":
        for path in given[key] if isinstance(given.get(key), list | tuple) else [given.get(key)]:
            if isinstance(path, str):
                choose_endpoint(path)
    permissions = [convert(given.get(key, False), bool, key) for key in ("allow_code", "allow_commands")]
    allows_code = any(permissions)
    place = find_config(convert(given["config"], str, "config")) if "config" in given else None
    saved = read_config(place) if place else {}
    own = saved | given
    entries = [] if cuts is not None else own.get("inputs", [])
    has_inputs = cuts is not None or not is_empty_list(entries)
    dataset = StoragePath.of(convert(own["output"], str, "output")) if own.get("output") else None
    try:
        latest = latest_version(dataset) if dataset else None
    except OSError as error:
        raise Refused(f"cannot read {dataset}: {explain(error)}") from None
    goes_on = convert(own.get("append", False), bool, "append") or not has_inputs
    recipe = read_recipe(latest) if latest and goes_on else None
    recorded = recipe.parts_beside(own) if recipe else {}
    try:
        job = build(recorded | saved, given, allows_code)
    except Refused as error:
        for origin, config in (place, saved), (f"the recipe of {dataset}", recorded):
            if config and lies_in(config, allows_code, error):
                raise Refused(f"{origin}: {error}") from None
        raise
    if not has_inputs and not recipe:
        raise Refused("no input: name a manifest or a folder")
    if not dataset:
        raise Refused("no output: name the dataset with -o")
    groups = given_groups(entries, job.options, cuts is not None)
    if latest:
        groups = going_on_from(latest, recipe, job, groups)
    job = with_edits(replace(job, groups=tuple(groups), based_on=latest, cuts=cuts))
    check(job)
    return job


def lies_in(saved: dict[str, Any], allows_code: bool, fault: Refused) -> bool:
    """Returns whether a config has the same fault without the flags, so that the message should
    name the file.
    """
    try:
        build(saved, {}, allows_code)
    except Refused as error:
        return str(error) == str(fault)
    return False


def is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def is_cuts(value: Any) -> bool:
    """Returns whether the inputs are a CutSet, or any other collection or stream of Lhotse's cuts."""
    if isinstance(value, list | tuple):
        return hasattr(value[0], "to_dict")
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike | Mapping)


def build(saved: dict[str, Any], flags: dict[str, Any], allows_code: bool) -> Job:
    given = saved | flags
    for key in given.keys() - KEYS:
        raise unknown("option", key, KEYS, "see `melmill run --help`")
    changes = parse_set(saved.get("set", {})) | parse_set(flags.get("set", {}))
    steps = steps_of(saved, flags, changes, allows_code)
    requests = requests_of(saved, flags, changes, allows_code)
    own = {key: value for key, value in given.items() if key in option_types(RunOptions)}
    if isinstance(own.get("channels"), list | tuple):
        own["channels"] = ",".join(map(str, own["channels"]))
    own |= {key: plain(own[key]).replace(" ", "") for key in WORDS if key in own}
    if isinstance(own.get("moved_audio"), Mapping):
        own["moved_audio"] = [f"{old}={new}" for old, new in own["moved_audio"].items()]
    chunk_size = next((request.chunk_size for request in requests if request.chunk_size), None)
    options = updated(RunOptions(chunk_size=chunk_size), own)
    return Job(options, tuple(requests), steps, has_holdout_flag="holdout" in given)


def check(job: Job) -> None:
    options = job.options
    for key in "workers", "gpu_workers":
        if (bounds := Bounds.parse(getattr(options, key))) and bounds.least > bounds.most:
            raise Refused(f"{key} must be MIN:MAX, with the smaller first")
    for root in (StoragePath(group.root) for group in job.groups if not group.is_recorded):
        if not root.remote and not root.is_folder() and not options.trust_stored:
            raise Refused(f"audio_root {root} is not a folder")
    if options.device == "cuda" and all(extractor.gpu_cost is None for extractor in job.all_extractors):
        raise Refused(f"--device cuda: {job.extractors[0].why_no_gpu}")
    if options.backend != "auto" and not any(extractor.has_backends for extractor in job.extractors):
        raise Refused(f"--backend is for melmill's own front ends, and not for {job.extractors[0].name}")
    labels = list(job.labels)
    claimed = [name for step in job.steps if isinstance(step, LabelStep) for name in step.claims]
    for name in {one.name for one in job.requests} & {*labels, *claimed}:
        raise Refused(f"a label and a field are both named {name}: give the field another name")
    names = [*(request.name for request in job.requests), *labels]
    for name in (name for name in options.recompute if name not in names):
        raise unknown("output or label to recompute", name, names)
    for extractor in job.extractors:
        extractor.check(job.compute_settings.placement(options.device, extractor))
