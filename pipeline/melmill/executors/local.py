"""Runs the stages on this machine's cores, with the standard library alone."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from melmill.errors import Failed, MelmillError
from melmill.executors.pools import MakeWorker, PoolRequest, Pools, PoolSize, fit_to_memory
from melmill.helper_process import SPARES, Died, Pulse, start_helper
from melmill.partitions import Handle, Many, Routed
from melmill.tables import split

DONE = object()


def count_cpus() -> int:
    """That this process may use, also in a container."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = control_group("cpu.max", "max 1").split()
    return cpus if quota == "max" else max(1, min(cpus, int(quota) // int(period)))


def count_memory() -> int:
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = control_group("memory.max", "max")
    return machine if limit == "max" else min(machine, int(limit))


def control_group(name: str, default: str) -> str:
    try:
        with open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().strip()
    except OSError:
        return default


class LocalExecutor:
    """A handle is the value itself."""

    name = "local"

    def __init__(self, parses_in_helpers: bool = False) -> None:
        self.cpus = count_cpus()
        self.parses_in_helpers = parses_in_helpers

    def read(
        self,
        parts: Sequence[Callable[[], Iterator[Any]]],
        parse: Callable[[Any], Any],
        from_this_node: bool = False,
    ) -> list[Handle]:
        chunks = enumerate(until_error(chunk for part in parts for chunk in part()))
        if self.parses_in_helpers:
            results = in_threads(partial(Parser, parse), chunks, self.cpus)
        else:
            results = (result for chunk in chunks for result in parse_chunk(parse, chunk))
        return [value for _, value in sorted(results, key=lambda result: result[0])]

    def map(self, function: Callable[..., Any], *arguments: Sequence[Handle]) -> list[Handle]:
        calls = list(zip(*arguments, strict=True))
        if len(calls) == 1:
            return [function(*calls[0])]
        with ThreadPoolExecutor(self.cpus) as pool:
            return list(pool.map(lambda given: function(*given), calls))

    def exchange(self, route: Callable[..., Routed], count: int, *arguments: Sequence[Handle]) -> list[Many]:
        pieces = self.map(lambda *given: split(*route(*given), count), *arguments)
        return [Many(own[number] for own in pieces) for number in range(count)]

    def values(self, handles: Iterable[Handle]) -> list[Any]:
        return list(handles)

    def on_other_nodes(self, function: Callable[[], Any]) -> dict[str, Any]:
        return {}

    def size_pools(self, request: PoolRequest) -> Pools:
        wanted = min(self.cpus, request.workers.most) if request.workers else self.cpus
        workers, cpus_each = fit_to_memory(wanted, self.cpus, 0.7 * count_memory(), request)
        return Pools(PoolSize(workers, workers, workers), cpus_each=cpus_each)

    def run_units(
        self,
        units: list[Handle],
        pools: Pools,
        make_cpu_worker: MakeWorker,
        make_gpu_worker: MakeWorker | None,
    ) -> Generator[Any, None, None]:
        listed = [unit for partition in units for unit in partition]
        return in_threads(make_cpu_worker, listed, min(len(listed), pools.cpu.most))


def until_error(chunks: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from chunks
    except MelmillError as error:
        yield error


def parse_chunk(parse: Callable[[Any], Any], numbered: tuple[int, Any]) -> Iterator[tuple[int, Any]]:
    number, chunk = numbered
    try:
        yield number, chunk if isinstance(chunk, MelmillError) else parse(chunk)
    except MelmillError as error:
        yield number, error


def make_parser(parse: Callable[[Any], Any], _: Pulse) -> Callable[..., Iterator[Any]]:
    return partial(parse_chunk, parse)


class Parser:
    def __init__(self, parse: Callable[[Any], Any]) -> None:
        self.helper = start_helper(partial(make_parser, parse))
        self.is_busy = False

    def __call__(self, numbered: tuple[int, Any]) -> Iterator[tuple[int, Any]]:
        try:
            self.is_busy = True
            yield from self.helper.request(numbered)
            self.is_busy = False
        except Died:
            raise Failed(f"a process that read the inputs died, with {self.helper.close()}") from None

    def stop(self) -> None:
        if self.is_busy:
            self.helper.kill()

    def close(self) -> None:
        if self.is_busy:
            self.helper.close()
        else:
            SPARES.give_back(self.helper)


def in_threads(
    make_worker: Callable[[], Any], items: Iterable[Any], count: int
) -> Generator[Any, None, None]:
    """The results, as they come. A worker does its work in another process, and has `stop` and `close`."""
    results: queue.SimpleQueue[Any] = queue.SimpleQueue()
    waiting = iter(items)
    taking = threading.Lock()
    stopped = threading.Event()

    def work(worker: Any) -> None:
        try:
            while not stopped.is_set():
                with taking:
                    item = next(waiting, DONE)
                if item is DONE:
                    break
                for result in worker(item):
                    results.put(result)
            results.put(DONE)
        except BaseException as error:
            results.put(error)

    with ExitStack() as stack:
        workers = [stack.enter_context(closing(make_worker())) for _ in range(count)]
        for worker in workers:
            thread = threading.Thread(target=work, args=[worker], daemon=True)
            thread.start()
            stack.callback(thread.join)
        for worker in workers:
            stack.callback(worker.stop)
        stack.callback(stopped.set)
        for _ in workers:
            while (result := results.get()) is not DONE:
                if isinstance(result, BaseException):
                    raise result
                yield result
