"""Units, tasks and exchanged tables keep their sizes in a job of many partitions and workers."""

import heapq
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from melmill.common.tables import column, concatenated
from melmill.compute import units
from melmill.engine.local import LocalExecutor
from melmill.engine.partitions import MOST_PARTITIONS, Handles, by_number
from melmill.engine.pools import Pools, PoolSize
from melmill.engine.ray import exchange, pools, units_per_task
from melmill.engine.ray.executor import open_executor
from tests.pipeline.engine.test_partitions import SMALL_SHARDS, divide_finely
from tests.pipeline.support import contents, rejects, shards

pytestmark = pytest.mark.slow

HOUR = 3600


def minutes_of_audio(count):
    numbers = np.arange(count)
    zeros = np.zeros(count, int)
    return pa.table(
        {
            "file": numbers,
            "input_order": numbers,
            "member": zeros,
            "offset_seconds": zeros,
            "boundary": zeros,
            "seconds": zeros + 60.0,
        }
    )


@pytest.mark.parametrize("sizes", [[240_000], [6000] * 40, [200_000, 40_000, 0, 0]], ids=len)
def test_units_shrink_once_at_the_end_of_the_job(sizes):
    workers = 50
    partitions = [Handles([minutes_of_audio(size)]) for size in sizes]
    divided = units.divide_all(LocalExecutor(), units.UnitSize(2 * HOUR, workers), partitions)
    seconds = [column(unit, "seconds").sum() for partition in divided for unit in partition]
    assert sum(seconds) == 4000 * HOUR
    assert 2000 <= len(seconds) <= 2000 + 4 * workers
    assert max(seconds) == 2 * HOUR
    assert max(seconds[-workers:]) <= HOUR / 2


def pool_of(workers, work_seconds, gpu=None):
    return Pools(PoolSize(1, workers, workers), gpu, work_seconds=work_seconds)


@pytest.mark.parametrize("workers", [2, 200, 2000])
def test_the_driver_keeps_up_with_a_million_hours(workers):
    """Plays the job through, with 17 ms for each task that the driver sends, as on a slow machine."""
    count = 500_000
    work_seconds = 380 * HOUR
    per_task = units_per_task.pace_for(pool_of(workers, work_seconds), count).units_per_task
    tasks = pools.as_tasks(per_task, [work_seconds / count] * count)
    free_at = [0.0] * workers
    for number, task in enumerate(tasks):
        heapq.heapreplace(free_at, max(free_at[0], 0.017 * number) + (sum(task) if per_task > 1 else task))
    assert max(free_at) <= 1.15 * work_seconds / workers


def test_units_go_one_by_one_if_they_are_few_or_long_or_for_a_gpu():
    for pool, count in (
        (pool_of(2000, 100), 8000),
        (pool_of(2000, 60 * 10**6), 10**6),
        (pool_of(2000, 100, PoolSize(1, 1, 1)), 10**6),
    ):
        assert units_per_task.pace_for(pool, count).units_per_task == 1


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_several_units_to_a_task_give_the_same_dataset(corpus, cluster, monkeypatch, is_partitioned):
    corpus.fill(60).add("over", duration=5)
    corpus.run(output=corpus.folder / "local", executor="local")
    if is_partitioned:
        divide_finely(monkeypatch.setattr)
    paces = []
    monkeypatch.setattr(
        pools, "pace_for", lambda *given: paces.append(units_per_task.pace_for(*given)) or paces[-1]
    )
    summary = corpus.run(workers=2, **SMALL_SHARDS)
    assert paces[0].units_per_task > 1
    assert (summary.executor, summary.computed, summary.rejected) == ("ray", 60, 1)
    assert len(shards(corpus.out)) >= 24
    assert contents(corpus.out) == contents(corpus.folder / "local")
    assert rejects(corpus.out) == {"over": "past_end"}


def random_rows(count, source):
    chance = np.random.default_rng(source)
    rows = chance.choice([0, 3, 200])
    table = pa.table({"row": np.arange(rows) + 1000 * source, "text": pa.array(["é"] * rows, pa.string())})
    return table.append_column("to", pa.array(chance.integers(count, size=rows), pa.uint64()))


@pytest.mark.parametrize("sources, count", [(1, 7), (9, 1), (3, 2), (10, 10), (5, 17), (23, 4)])
def test_an_exchange_in_two_steps_gives_what_a_direct_one_does(cluster, monkeypatch, sources, count):
    monkeypatch.setattr(exchange, "MOST_DIRECT_TABLES", 0)
    arguments = partial(random_rows, count), by_number("to", count), range(sources)
    expected = list(map(concatenated, LocalExecutor().exchange(*arguments)))
    with open_executor(None) as executor:
        assert executor.values(executor.map(concatenated, executor.exchange(*arguments))) == expected


def test_the_largest_exchange_has_a_tenth_of_the_tables():
    tables = []

    def submit(name, function, returns, arguments):
        tables.append(returns * len(arguments[0]))
        return [[None] * returns for _ in arguments[0]]

    count = MOST_PARTITIONS
    assert len(exchange.exchange(submit, "", None, by_number("to", count), [range(count)])) == count
    assert sum(tables) < count**2 / 10
