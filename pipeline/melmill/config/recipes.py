"""The *recipe* that a version records: its inputs, steps and outputs, as a config that gives it again."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from melmill.common.errors import Damaged, Refused
from melmill.common.secret_urls import public_copy
from melmill.common.validation import convert, option_types
from melmill.config.input_groups import SHARED_OPTIONS, group_of
from melmill.config.outputs import Request
from melmill.config.steps import STEP_FLAGS
from melmill.dataset.folder import Folder
from melmill.dataset.keys import AUDIO
from melmill.dataset.versions import RECIPE_FILE, Version
from melmill.extractors.base import as_json
from melmill.inputs import saved_cuts
from melmill.inputs.groups import PUBLISHED_CUTS, InputGroup
from melmill.labels.channel_speech import ChannelSpeech
from melmill.steps.base import Step
from melmill.steps.edits import Edits
from melmill.steps.holdout import Holdout

HOLDOUT_KEYS = ("holdout", "holdout_by")
# A command that gives any key of one of these parts takes nothing of that part from the recipe.
PARTS = (
    ("features", "field", "fields", "encoding"),
    ("steps", *(key for key in STEP_FLAGS if key not in HOLDOUT_KEYS)),
    HOLDOUT_KEYS,
    ("channels",),
    ("moved_audio",),
)
GROUP_RECORD = {
    "root": str,
    "is_appended": bool,
    "saved_cuts": str | None,
    "read_digest": str,
    "has_kept_cuts": bool,
}


class Recipe(NamedTuple):
    config: dict[str, Any]  # The config lacks the inputs.
    groups: list[InputGroup]

    def parts_beside(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the parts of the config of which a command gives nothing."""
        keys = [key for part in PARTS if not given.keys() & set(part) for key in part]
        return {key: self.config[key] for key in keys if self.config.get(key) is not None}

    def to_json(self) -> dict[str, Any]:
        inputs = [options_of_group(group) for group in self.groups]
        records = [{name: getattr(group, name) for name in GROUP_RECORD} for group in self.groups]
        return public_copy({"config": {"inputs": inputs, **self.config}, "groups": records})


def options_of_group(group: InputGroup) -> dict[str, Any]:
    options = {name: value for name in SHARED_OPTIONS if (value := getattr(group, name)) is not None}
    return {"path": list(group.path), **options}


def config_of_outputs(requests: Sequence[Request]) -> dict[str, Any]:
    def definition(request: Request) -> dict[str, Any]:
        return request.extractor.options() | ({"encoding": request.encoding} if request.encoding else {})

    main = next((request for request in requests if request.is_main), None)
    fields = {request.field: definition(request) for request in requests if not request.is_main}
    config = {
        "features": definition(main) if main else "none",
        "field": main and main.field,
        "fields": fields,
    }
    return {key: value for key, value in config.items() if value}


def config_of_steps(steps: Sequence[Step], has_holdout_flag: bool) -> dict[str, Any]:
    holdout = next((step for step in steps if isinstance(step, Holdout) and has_holdout_flag), None)
    config = {
        "steps": [
            {step.name: options_of_step(step)}
            for step in steps
            if step is not holdout and not isinstance(step, Edits | ChannelSpeech)
        ],
        "holdout": holdout and ",".join(holdout.sizes),
        "holdout_by": holdout and holdout.by,
    }
    return public_copy({key: value for key, value in config.items() if value})


def options_of_step(step: Any) -> dict[str, Any]:
    """Leaves out the options at their defaults. A model's file or folder gets an absolute path."""
    kind: Any = type(step)
    options = {name: getattr(step, name) for name in option_types(kind)}
    if os.path.exists(model := os.path.expanduser(options.get("model") or "")):
        options["model"] = os.path.abspath(model)
    return {name: as_json(value) for name, value in options.items() if value != getattr(kind, name)}


def read_recipe(version: Version) -> Recipe:
    """The recipe may be a stranger's, so only its known keys are taken, and they are checked as a config's
    are.
    """
    if RECIPE_FILE not in version.info.get("private_files", ()):
        return recipe_of_an_earlier_release(version)
    files = version.find_files()
    try:
        saved = Folder(files).load(RECIPE_FILE)
        groups = list(map(recorded_group, saved["config"]["inputs"], saved["groups"]))
        return Recipe(
            {key: saved["config"][key] for part in PARTS for key in part if key in saved["config"]}, groups
        )
    except (AttributeError, LookupError, TypeError, Refused) as error:
        raise Damaged(
            f"{files / RECIPE_FILE} is missing or damaged: name all of the dataset's inputs, steps and "
            "outputs, and pass --replace"
        ) from error


def recorded_group(options: Mapping[str, Any], record: Mapping[str, Any]) -> InputGroup:
    own = {name: convert(record[name], kind, name) for name, kind in GROUP_RECORD.items()}
    if own["saved_cuts"] and not saved_cuts.FILE_NAME.fullmatch(own["saved_cuts"]):
        raise Refused("the name of a group's saved cuts is wrong")
    return replace(group_of(options), **own, is_recorded=True)


def recipe_of_an_earlier_release(version: Version) -> Recipe:
    """Such a version records no inputs. Where no step has made its cuts, they can stand for those."""
    if version.info.get("steps") or AUDIO in version.outputs:
        raise Refused(
            f"{version.dataset} comes from an earlier release, which recorded no recipe. "
            "Run the command that made it once more, and it will have one."
        )
    definitions = {}
    for field, output in version.outputs.items():
        header = version.header_of(output)
        encoding = header.encoding.removeprefix("pcm-")
        definitions[field] = header.features | (
            {"encoding": encoding} if encoding.startswith("float") else {}
        )
    config = {
        "features": definitions.pop(None, "none"),
        "fields": definitions,
        "channels": version.info.get("channels"),
    }
    root = version.info.get("audio_root") or os.getcwd()
    return Recipe(config, [InputGroup(root=root, saved_cuts=PUBLISHED_CUTS, is_recorded=True)])


def config_to_show(version: Version) -> dict[str, Any]:
    """Returns a config that gives the version again, from any folder."""
    recipe = read_recipe(version)
    inputs = [options_of_group(group) for group in recipe.groups if group.path]
    for options, group in zip(inputs, (group for group in recipe.groups if group.path)):
        if group.root != os.getcwd():
            options["audio_root"] = group.root
    config = {"inputs": inputs, "output": str(version.dataset), **recipe.config}
    return {key: value for key, value in config.items() if value}
