"""Runs benchmark suites, each with its peers. See docs/performance.md."""

import argparse
import importlib
import shutil
from pathlib import Path

from tests.benchmarks import chart
from tests.benchmarks.bench import Bench

SUITES = {
    **{name: name for name in ("kernel", "front_ends", "models", "containers", "reads", "rerun", "soak")},
    **{name: name for name in ("exchange", "outputs", "labels", "loader", "members", "decoders")},
    **dict.fromkeys(["speakers", "links"], "speakers"),
    **dict.fromkeys(["texts", "long_texts"], "texts"),
    **dict.fromkeys(["release_1", "release_loader", "release_100", "release_million"], "release"),
    "mimi": "models",
    "small_files": "containers",
    "bfloat16": "models",
    **dict.fromkeys(["label_run", "transcribe"], "labels"),
    **dict.fromkeys(
        ["whole", "lilcom", "floor", "opus", "mp3", "overheads", "augmented", "podcasts", "long"], "whole"
    ),
    **dict.fromkeys(["scale", "versions", "driver", "dry", "store"], "scale"),
}

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument(
    "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: kernel whole)"
)
parser.add_argument("--hours", type=float, default=10, help="of the corpus (default 10)")
parser.add_argument("--repeats", type=int, default=3, help="rounds to take the median of (default 3)")
parser.add_argument(
    "--work", type=Path, default=Path("build/benchmark"), help="corpora are made and kept here"
)
parser.add_argument("--chart", type=Path, help="draw the result of `whole` as this SVG file")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - SUITES.keys():
    parser.error(f"no such suite: {', '.join(unknown)}")
arguments.work.mkdir(parents=True, exist_ok=True)
bench = Bench(arguments.work.resolve(), arguments.hours, arguments.repeats)
for suite in arguments.suites or ["kernel", "whole"]:
    getattr(importlib.import_module(f"tests.benchmarks.{SUITES[suite]}"), suite)(bench)
    shutil.rmtree(bench.work / "out", ignore_errors=True)
if arguments.chart:
    chart.draw(bench, arguments.chart)
