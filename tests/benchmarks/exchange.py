"""Our exchange of rows between partitions, against Ray Data's shuffles and its join, on a million cuts.

Run as a module, this is the `melmill` command with one of Ray Data's shuffles in place of our exchange.
"""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.context import DataContext, ShuffleStrategy

from melmill import cli
from melmill.common.tables import column, concatenated, look_up, with_columns
from melmill.engine.partitions import Handles, by_hash, collect, count_partitions
from melmill.engine.ray.executor import RayExecutor, open_executor
from tests.benchmarks.bench import timed
from tests.benchmarks.scale import cluster_of_its_own, tiny_cuts

ROWS = 10**6
STRATEGIES = ("hash_shuffle", "shuffle_v2")
HANG_SECONDS = 600


def labelled(select, route, source, *arguments):
    rows = select(*arguments)
    order = np.arange(len(rows)) + (source << 40)
    return with_columns(rows, destination=route.destinations(rows).astype(np.int64), sent=order)


def rows_for(number, empty, blocks):
    """Ray Data promises neither which block has a key, nor the order of its rows."""
    own = [block.filter(column(block, "destination") == number) for block in blocks if len(block)]
    return concatenated(own or [empty]).sort_by("sent").drop_columns(["destination", "sent"])


def no_rows(rows):
    return rows.schema.empty_table()


def by_ray_data(executor, select, route, *arguments):
    sources = executor.map(partial(labelled, select, route), range(len(arguments[0])), *arguments)
    if sum(collect(executor, len, sources)):
        shuffled = ray.data.from_arrow_refs(sources).repartition(route.partitions, keys=["destination"])
        blocks = shuffled.materialize().to_arrow_refs()
    else:
        blocks = []
    count = route.partitions
    empty = executor.map(no_rows, sources[:1])
    tables = executor.map(rows_for, range(count), empty * count, [Handles(blocks)] * count)
    return [Handles([table]) for table in tables]


def keyed_rows(count, number):
    keys = np.random.default_rng(number).integers(2**64, size=count, dtype=np.uint64)
    return pa.table({"key": keys, "value": np.arange(count)})


def count_pairs(left, right):
    return int((look_up(column(concatenated(left), "key"), column(concatenated(right), "key")) >= 0).sum())


def join(strategy, address):
    """Joins two tables of a million keys, twice. The second time has no start-up."""
    with open_executor(address) as executor:
        count = count_partitions(ROWS, executor.cpus)
        sides = [executor.map(partial(keyed_rows, ROWS // count), range(count)) for _ in range(2)]
        for _ in range(2):
            began = time.perf_counter()
            if strategy == "ours":
                moved = [executor.exchange(partial(pa.table), by_hash("key", count), side) for side in sides]
                pairs = sum(collect(executor, count_pairs, *moved))
            else:
                left, right = map(ray.data.from_arrow_refs, sides)
                pairs = left.join(right, "inner", count, on=("key",), right_suffix="_right").count()
            assert pairs == ROWS
        print(time.perf_counter() - began)


def exchange(bench):
    manifests = tiny_cuts(bench, ROWS)
    for strategy in "ours", *STRATEGIES:
        program = ["timeout", "-s", "KILL", str(HANG_SECONDS), sys.executable, "-m", __name__, strategy]
        with cluster_of_its_own() as address:
            joined = subprocess.run([*program, "join", address[1]], capture_output=True, text=True)
            seconds = float(joined.stdout.split()[-1]) if not joined.returncode else joined.stderr[-300:]
            bench.note(f"{strategy}: seconds for a join of a million keys", seconds)
            out = bench.fresh("melmill")
            for job in "the whole run", "a rerun":
                next(manifests.parent.glob(manifests.name)).touch()  # The rerun must plan, despite the seal.
                timing = timed([*program, "run", manifests, "-o", out, "--json", *address])
                assert timing.summary["cuts"] == ROWS
                bench.note(f"{strategy}: seconds for {job}", timing.seconds)


if __name__ == "__main__":
    strategy, command, *others = sys.argv[1:]
    if strategy != "ours":
        DataContext.get_current().shuffle_strategy = ShuffleStrategy(strategy)
        RayExecutor.exchange = by_ray_data
    sys.exit(join(strategy, *others) if command == "join" else cli.main([command, *others]))
