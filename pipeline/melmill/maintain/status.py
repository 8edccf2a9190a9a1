"""`melmill status`."""

from collections import Counter
from typing import Any

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.words import amount, clock, counted, in_hours, reject_lines, stray_rows_note
from melmill.config.options import StatusOptions
from melmill.dataset.folder import KEPT, Folder
from melmill.dataset.index import reading_published

LISTED_RUNS = 20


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


def status(options: StatusOptions) -> dict[str, Any]:
    folder = Folder(StoragePath.of(options.dataset))
    info = folder.info()
    shards = folder.shards()
    if info is None:
        raise Refused(f"{folder.place} is not a melmill dataset: it has no readable dataset.json")
    published = "totals" in info
    unpublished = [size for name, size in shards.items() if folder.is_unpublished(name, info)]
    missing = sorted(published_shards(folder) - shards.keys()) if published else []
    return {
        "ok": not missing and not folder.damaged() & shards.keys(),
        "dataset": str(folder.place),
        "published": published,
        **{key: info[key] for key in ("features", "encoding", "num_features", "frame_shift")},
        **info.get("totals", {}),
        "shards": len(shards),
        "bytes": sum(shards.values()),
        "unpublished_bytes": sum(unpublished),
        "kept_bytes": sum(folder.shards(KEPT).values()),
        "damaged_shards": len(folder.damaged() & shards.keys()),
        "missing_shards": missing,
        "rejects": rejects_by_reason(folder) if published else {},
        "runs": folder.runs(LISTED_RUNS),
    }


def describe(state: dict[str, Any]) -> str:
    kind = f"{state['features']['type']}, {state['num_features']} wide, {state['encoding']} encoding"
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
    lines += [*reject_lines(state["rejects"]), storage]
    if state.get("stray_rows") or state.get("superseded_bytes"):
        lines.append(stray_rows_note(state.get("stray_rows")))
    if missing := state["missing_shards"]:
        lines.append(
            f"Missing: {counted(len(missing), 'shard')}, such as {missing[0]}. `melmill run` heals that."
        )
    for run in state["runs"]:
        line = f"run {run['run']}, {run['started']}: {run['outcome']}"
        if "computed" in run:
            line += f" in {clock(run['seconds'])}; " + ", ".join(
                f"{run[k]:,} {k}" for k in ("computed", "reused", "rejected")
            )
        lines.append(line + (f" ({run['error'][:80]})" if run["outcome"] == "failed" else ""))
    return "\n".join(lines)
