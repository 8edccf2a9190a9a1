"""What a run must keep of its dataset: its inputs, its holdout, and with `--append` its steps."""

from typing import Any

from melmill.common.errors import Refused
from melmill.common.validation import updated
from melmill.config.input_groups import SHARED_OPTIONS, joined_groups, require_all_named
from melmill.config.job import Job
from melmill.config.recipes import Recipe, read_recipe
from melmill.dataset.versions import Version
from melmill.inputs.groups import InputGroup
from melmill.steps.holdout import Holdout


def going_on_from(
    latest: Version, recipe: Recipe | None, job: Job, given: list[InputGroup]
) -> list[InputGroup]:
    """Returns the run's input groups, or refuses a run that would undo what the dataset has grown by."""
    options = job.options
    if not options.replace:
        require_same_holdout(latest, job)
    if recipe and options.append and not options.replace:
        require_same_steps(latest, recipe, job)
    if recipe and not given:
        for name in (name for name in SHARED_OPTIONS if getattr(options, name) is not None):
            raise Refused(
                f"--{name.replace('_', '-')} is for the inputs that a command names, and this one has none"
            )
    if recipe:
        return joined_groups(recipe.groups, given)
    if options.replace or not latest.info.get("has_appended_inputs"):
        return given
    groups = joined_groups(read_recipe(latest).groups, given)
    require_all_named(groups, given, latest.dataset)
    return groups


def recorded_options(version: Version, step: str) -> dict[str, Any] | None:
    return next((one["options"] for one in version.info.get("steps") or () if one["name"] == step), None)


def require_same_holdout(latest: Version, job: Job) -> None:
    options = recorded_options(latest, Holdout.name)
    if options is not None and not (job.holdout and job.holdout.goes_on_from(options)):
        earlier = updated(Holdout(), options)
        flags = f"--holdout {','.join(earlier.sizes)}" + (f" --holdout-by {earlier.by}" if earlier.by else "")
        raise Refused(
            f"{latest.dataset} was divided with {flags}, and this run "
            f"{'changes' if job.holdout else 'leaves out'} that. Give the same, or pass --replace, after "
            "which held-out cuts may be trained on."
        )


def require_same_steps(latest: Version, recipe: Recipe, job: Job) -> None:
    for key in "steps", "channels":
        if job.config.get(key) != recipe.config.get(key):
            raise Refused(
                f"--append takes the dataset's own {key}, and this run gives others. Leave them out, or "
                f"first change them in a run without inputs. `melmill status {latest.dataset} --config` "
                "shows them."
            )
