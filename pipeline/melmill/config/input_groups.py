"""Makes input groups of a run's inputs, and joins them with those that the dataset records."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import convert, option_types, plain, updated
from melmill.config.options import RunOptions
from melmill.inputs import find
from melmill.inputs.groups import PUBLISHED_CUTS, InputGroup

SHARED_OPTIONS = [name for name in option_types(InputGroup) if name != "path"]


def given_groups(entries: Any, options: RunOptions, has_cut_set: bool) -> list[InputGroup]:
    """Takes paths, and mappings of a `path` with options of its own. The run's `options` hold
    for them all.
    """
    shared = {name: getattr(options, name) for name in SHARED_OPTIONS if getattr(options, name) is not None}
    entries = entries if isinstance(entries, list | tuple) else [entries]
    listed: list[dict[str, Any]] = [{}] if has_cut_set else []
    for is_mapping, run in groupby(entries, lambda entry: isinstance(entry, Mapping)):
        if is_mapping:
            listed += [{plain(key): one[key] for key in one} for one in run]
        else:
            listed.append({"path": list(run)})
    groups = [group_of(shared | own) for own in listed]
    if not has_cut_set and any(not group.path for group in groups):
        raise Refused("each of inputs must be a path, or a mapping with a `path`")
    return [replace(group, is_named=True, takes_cut_set=has_cut_set) for group in groups]


def group_of(options: Mapping[str, Any]) -> InputGroup:
    if "" in (paths := convert(options.get("path", ()), tuple[str, ...], "inputs")):
        raise Refused("no input: name a manifest or a folder")
    group = updated(
        InputGroup(), {name: value for name, value in options.items() if name != "path"}, "inputs."
    )
    if group.source_speakers == "separate" and not group.source:
        raise Refused(
            "--source-speakers separate puts the source before the speakers' names: pass --source NAME"
        )
    root = StoragePath.of(group.audio_root or ".").url
    absolute = tuple(StoragePath.of(path).url for path in paths)
    return replace(group, path=absolute, root=root, audio_root=group.audio_root and root)


def places_of(paths: Sequence[str]) -> set[str]:
    return {str(place) for place in find.expand_those_left(paths)[0]}


def joined_groups(recorded: Sequence[InputGroup], given: Sequence[InputGroup]) -> list[InputGroup]:
    """Returns the recorded groups, and after them the given inputs that none of those has."""
    groups = list(recorded)
    for one in given:
        if one.takes_cut_set:
            groups = with_cut_set(groups, one)
            continue
        new_paths = list(one.path)
        for number, group in enumerate(groups[: len(recorded)]):
            known = places_of(group.path) | {str(StoragePath(path)) for path in group.path}
            shared = [path for path in new_paths if str(StoragePath(path)) in known or is_among(path, known)]
            if shared and one.source in (None, group.source):
                groups[number] = with_options_of(one, group, shared)
                new_paths = [path for path in new_paths if path not in shared]
            elif shared:  # The path now gives other cuts, so the earlier group has only its saved ones.
                taken = places_of(shared)
                left = tuple(path for path in group.path if not places_of([path]) & taken)
                groups[number] = replace(group, path=left)
            else:
                refuse_nested_folders(new_paths, group)
        if new_paths:
            groups.append(
                with_speakers_of_its_source(replace(one, path=tuple(new_paths), is_appended=True), groups)
            )
    return groups


def is_among(pattern: str, known: set[str]) -> bool:
    places = places_of([pattern])
    return bool(places) and places <= known


def with_options_of(given: InputGroup, group: InputGroup, paths: list[str]) -> InputGroup:
    """Returns a recorded group that a command names again. A URL may come with a new signature."""
    renewed = {str(StoragePath(path)): path for path in paths}
    group = replace(group, path=tuple(renewed.get(path, path) for path in group.path), is_named=True)
    if given.source != group.source:
        return group
    if group.source_speakers and given.source_speakers not in (None, group.source_speakers):
        raise Refused(
            f"the source {group.source} has --source-speakers {group.source_speakers}, and that stays"
        )
    changes = {name: value for name in SHARED_OPTIONS if (value := getattr(given, name)) is not None}
    return replace(group, **changes, root=given.audio_root or group.root)


def with_cut_set(groups: list[InputGroup], given: InputGroup) -> list[InputGroup]:
    """The cuts that Python has given under one source make one group."""
    for number, group in enumerate(groups):
        if (
            not group.path
            and group.source == given.source
            and group.root == given.root
            and group.saved_cuts != PUBLISHED_CUTS
        ):
            own = replace(group, takes_cut_set=True, is_named=True, is_appended=True)
            return [*groups[:number], own, *groups[number + 1 :]]
    return [*groups, with_speakers_of_its_source(replace(given, is_appended=True), groups)]


def with_speakers_of_its_source(new: InputGroup, groups: Sequence[InputGroup]) -> InputGroup:
    earlier = (group.source_speakers for group in groups if new.source and group.source == new.source)
    return replace(new, source_speakers=new.source_speakers or next(filter(None, earlier), None))


def refuse_nested_folders(paths: Sequence[str], group: InputGroup) -> None:
    """A folder is read with all that it holds, so another inside it would give the same audio under other
    ids.
    """
    if group.split or group.subset:
        return
    for path in filter(os.path.isdir, paths):
        for earlier in filter(os.path.isdir, group.path):
            if path.startswith(f"{earlier}/"):
                raise Refused(
                    f"{path} lies in {earlier}, which the dataset reads already: pass --append alone"
                )
            if earlier.startswith(f"{path}/"):
                raise Refused(
                    f"{path} holds {earlier}, which the dataset reads already: name only what is new"
                )


def require_all_named(
    groups: Sequence[InputGroup], given: Sequence[InputGroup], dataset: StoragePath
) -> None:
    named = {place for group in given for place in places_of(group.path)}
    for group in (group for group in groups if group.is_recorded):
        for left_out in sorted(places_of(group.path) - named):
            raise Refused(
                f"{dataset} has grown by --append, and this run leaves out its input {left_out}. Pass "
                "--append to keep all of its inputs, or --replace to publish only those that you name."
            )
