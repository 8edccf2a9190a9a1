"""`melmill status`."""

from collections import Counter
from functools import reduce
from operator import add
from typing import Any

import yaml

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.words import amount, clock, counted, in_hours, reject_lines, split_lines, stray_rows_note
from melmill.config.options import StatusOptions
from melmill.config.recipes import config_to_show
from melmill.dataset.folder import KEPT, Folder
from melmill.dataset.header import FEATURES
from melmill.dataset.index import reading_published
from melmill.dataset.versions import RECORD, published_version, read_tags, standing_versions
from melmill.publish.removed_outputs import unlisted_outputs

LISTED_RUNS = 20
DEFINITION = ("features", "encoding", "num_features", "frame_shift")


def rejects_by_reason(folder: Folder) -> dict[str, int]:
    counts: Counter[str] = Counter()
    with reading_published(folder.place / "rejects.parquet") as file:
        for batch in file.iter_batches(columns=["reason"]):
            counts.update(batch["reason"].to_pylist())
    return dict(counts.most_common())


def published_shards(folder: Folder) -> set[str]:
    with reading_published(folder.place / "index.parquet", read_dictionary=["shard"]) as file:
        batches = file.iter_batches(columns=["shard"])
        return {name for batch in batches for name in batch["shard"].unique().to_pylist()}


def state_of(output: Folder, info: dict[str, Any]) -> dict[str, Any]:
    """Describes one output of the dataset that has this dataset.json."""
    shards = output.shards()
    header = output.header()
    totals = output.totals()
    missing = published_shards(output) - shards.keys() if "totals" in info else set()
    return {
        **{key: header and getattr(header, key) for key in DEFINITION},
        "shards": len(shards),
        "bytes": sum(shards.values()),
        "unpublished_bytes": sum(size for name, size in shards.items() if Folder.is_unpublished(name, info)),
        "kept_bytes": sum(output.shards(KEPT).values()),
        "damaged_shards": len(output.damaged() & shards.keys()),
        "superseded_bytes": totals.get("superseded_bytes", 0),
        "stray_rows": totals.get("stray_rows", 0),
        "missing_shards": sorted(missing),
    }


def status(options: StatusOptions) -> dict[str, Any]:
    folder = Folder(StoragePath.of(options.dataset))
    info = folder.info()
    if info is None:
        raise Refused(f"{folder.place} is not a melmill dataset: it has no readable dataset.json")
    folder.refuse_a_field()
    if options.config:
        return {"config": config_to_show(published_version(options.dataset))}
    published = "totals" in info
    outputs = {name or FEATURES: state_of(output, info) for name, output in folder.outputs(info).items()}
    first = next(iter(outputs.values()))
    sums = {
        key: reduce(add, [one[key] for one in outputs.values()]) for key in first if key not in DEFINITION
    }
    for output in unlisted_outputs(folder):
        sums["unpublished_bytes"] += sum(output.shards().values())
        sums["kept_bytes"] += sum(output.shards(KEPT).values())
    return {
        "ok": not sums["missing_shards"] and not sums["damaged_shards"],
        "dataset": str(folder.place),
        "published": published,
        **{key: info.get(key) for key in DEFINITION},
        **info.get("totals", {}),
        **sums,
        "outputs": outputs,
        "versions": versions_of(folder),
        "splits": info.get("splits") or {},
        "rejects": rejects_by_reason(folder) if published else {},
        "runs": folder.runs(LISTED_RUNS),
    }


def versions_of(folder: Folder) -> list[dict[str, Any]]:
    tags = read_tags(folder.place)
    return [
        {
            "version": number,
            "tags": sorted(name for name in tags if tags[name] == number),
            "cuts": version.info["totals"]["cuts"],
            "hours": version.info["totals"]["audio_hours"],
            **{key: version.info.get(RECORD, {}).get(key) for key in ("added", "removed", "changed", "run")},
        }
        for number, version in standing_versions(folder.place).items()
    ]


def version_line(version: dict[str, Any]) -> str:
    tags = f" ({', '.join(version['tags'])})" if version["tags"] else ""
    line = (
        f"version {version['version']}{tags}: {counted(version['cuts'], 'cut')}, {in_hours(version['hours'])}"
    )
    if version["run"] is None:
        return line
    counts = ", ".join(f"{version[key]:,} {key}" for key in ("added", "removed", "changed"))
    return f"{line}; {counts} by run {version['run']}"


def kind_of(state: dict[str, Any]) -> str:
    if not state["features"]:
        return "nothing stored yet"
    return f"{state['features']['type']}, {state['num_features']} wide, {state['encoding']} encoding"


def describe(state: dict[str, Any]) -> str:
    if "config" in state:
        return yaml.safe_dump(
            state["config"], sort_keys=False, allow_unicode=True, default_flow_style=None
        ).rstrip()
    outputs = state["outputs"]
    kind = kind_of(state) if len(outputs) == 1 and state["features"] else counted(len(outputs), "output")
    lines = [f"{state['dataset']}: {kind}", "No run has finished."]
    storage = f"{counted(state['shards'], 'shard')}, {amount(state['bytes'])}"
    if state["published"]:
        lines[1] = f"{counted(state['cuts'], 'cut')}, {in_hours(state['audio_hours'])}"
    if state.get("superseded_bytes"):
        storage += f"; {amount(state['superseded_bytes'])} superseded"
    if state["unpublished_bytes"]:
        storage += f"; {amount(state['unpublished_bytes'])} from an unfinished run"
    if state["kept_bytes"]:
        storage += f"; {amount(state['kept_bytes'])} of unpublished rows in kept/"
    if state["damaged_shards"]:
        storage += f"; {state['damaged_shards']:,} damaged"
    if len(outputs) > 1 or not state["features"]:
        lines += [f"  {name}: {kind_of(one)}, {amount(one['bytes'])}" for name, one in outputs.items()]
    lines += [*split_lines(state["splits"]), *reject_lines(state["rejects"]), storage]
    if state.get("stray_rows") or state.get("superseded_bytes"):
        lines.append(stray_rows_note(state.get("stray_rows")))
    if missing := state["missing_shards"]:
        lines.append(
            f"Missing: {counted(len(missing), 'shard')}, such as {missing[0]}. `melmill run` heals that."
        )
    lines += map(version_line, state["versions"])
    for run in state["runs"]:
        line = f"run {run['run']}, {run['started']}: {run['outcome']}"
        if "computed" in run:
            line += f" in {clock(run['seconds'])}; " + ", ".join(
                f"{run[k]:,} {k}" for k in ("computed", "reused", "rejected")
            )
        lines.append(line + (f" ({run['error'][:80]})" if run["outcome"] == "failed" else ""))
    return "\n".join(lines)
