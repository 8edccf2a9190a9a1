"""Runs the stages on this machine's cores and GPUs, with the standard library alone."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle, islice
from typing import Any

import pyarrow as pa

from melmill.common.errors import Failed, MelmillError, Refused
from melmill.engine.helper.process import SPARES, Died, start_helper
from melmill.engine.helper.pulse import Pulse
from melmill.engine.machine import count_cpus, count_memory, visible_cards
from melmill.engine.partitions import Handle, Handles, Route
from melmill.engine.pools import MakeWorker, PoolRequest, Pools, PoolSize, fit_to_memory

DONE = object()


class LocalExecutor:
    """Runs the stages in this process. A handle is the value itself."""

    name = "local"
    is_this_machine = True

    def __init__(self, parses_in_helpers: bool = False) -> None:
        self.cpus = count_cpus()
        self.parses_in_helpers = parses_in_helpers

    def read(
        self,
        readers: Sequence[Callable[[], Iterator[Any]]],
        parse: Callable[[Any], Any],
        from_this_node: bool = False,
    ) -> list[Handle]:
        chunks = enumerate(until_error(chunk for reader in readers for chunk in reader()))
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

    def exchange(
        self, select: Callable[..., pa.Table], route: Route, *arguments: Sequence[Handle]
    ) -> list[Handles]:
        return list(map(Handles, zip(*self.map(lambda *given: route.split(select(*given)), *arguments))))

    def values(self, handles: Iterable[Handle]) -> list[Any]:
        return list(handles)

    def on_other_nodes(self, function: Callable[[], Any], may_be_slow: bool = False) -> dict[str, Any]:
        return {}

    def size_pools(self, request: PoolRequest) -> Pools:
        wanted = min(self.cpus, request.workers.most) if request.workers else self.cpus
        cards = 0 if request.device == "cpu" else len(visible_cards())
        if request.device == "cuda" and not cards:
            raise Refused("--device cuda: this machine has no GPU")
        if cards:
            room = cards * int(1 / request.gpu_fraction)
            count = min(room, request.gpu_workers.most) if request.gpu_workers else room
            return Pools(
                PoolSize(wanted, wanted, wanted), PoolSize(count, count, count), request.gpu_fraction
            )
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
        count = min(len(listed), pools.cpu.most)
        with ExitStack() as stack:
            if pools.gpu and make_gpu_worker:
                cards = islice(cycle(visible_cards()), min(count, pools.gpu.most))
                make: Any = make_gpu_worker
                gpu_workers = [stack.enter_context(closing(make(card=card))) for card in cards]
                make_cpu_worker = partial(Feeder, make_cpu_worker, GpuPool(gpu_workers))
            yield from in_threads(make_cpu_worker, listed, count)


class GpuPool:
    def __init__(self, workers: list[Any]) -> None:
        self.workers = workers
        self.idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for worker in workers:
            self.idle.put(worker)

    def __call__(self, item: Any) -> Iterator[Any]:
        """Waits for an idle worker, and yields its results."""
        worker = self.idle.get()
        try:
            yield from worker(item)
        except BaseException:
            self.stop()  # The run is ending, and the failed worker must get no more items.
            raise
        finally:
            self.idle.put(worker)

    def stop(self) -> None:
        for worker in self.workers:
            worker.stop()


class Feeder:
    """A CPU worker whose results go on to the GPU pool. It waits for that, so no audio piles up."""

    def __init__(self, make_cpu_worker: MakeWorker, gpu_pool: GpuPool) -> None:
        self.decoder: Any = make_cpu_worker()
        self.gpu_pool = gpu_pool

    def __call__(self, unit: Any) -> Iterator[Any]:
        for decoded in self.decoder(unit):
            yield from self.gpu_pool(decoded)

    def stop(self) -> None:
        self.decoder.stop()
        self.gpu_pool.stop()

    def close(self) -> None:
        self.decoder.close()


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
    """Yields the results of `count` workers as they come.

    Each worker does its work in another process, and has `stop` and `close`.
    """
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
