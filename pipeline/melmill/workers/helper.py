"""The process in which a worker decodes. See supervisor.py, which starts it."""

import gc
import mmap
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import NamedTuple

from melmill.errors import Failed, MelmillError, explain
from melmill.workers.decode import Decoder, Piece, Rejected
from melmill.workers.featurizer import Featurizer
from melmill.workers.timing import Seconds


class Decoded(NamedTuple):
    """One shard's audio, on its way to a GPU."""

    items: list[Piece | Rejected]
    seconds: Seconds


def end_with_parent() -> None:
    os.read(0, 1)  # returns when the other end closes, however its owner died
    os.killpg(0, signal.SIGKILL)


def serve(connection: Connection, trail: memoryview) -> None:
    """Answers each unit with one result for each of its portions."""
    job, stores = connection.recv()
    job.adopt()
    os.chdir(job.root.url if os.path.isdir(job.root.url) else "/")
    featurizer = Featurizer(job, "cpu") if stores else None
    while True:
        unit, first, barred = connection.recv()
        decoder = Decoder(job, unit, barred, trail)
        for items in decoder.portions(first):
            result = featurizer.store(items) if featurizer else Decoded(list(items), Seconds())
            result.seconds.add(decoder.take_seconds())
            connection.send(result)
            del result


def main() -> None:
    gc.set_threshold(100_000)  # a unit holds many small objects, and none in cycles
    threading.Thread(target=end_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    trail = memoryview(mmap.mmap(int(sys.argv[2]), 0)).cast("q")
    try:
        serve(connection, trail)
    except MelmillError as error:
        connection.send(error)
    except Exception as error:
        if trail[0] < 0:  # otherwise it counts as a crash, and costs only that file's cuts
            connection.send(Failed(f"a worker failed: {type(error).__name__}: {explain(error)}"))
        raise
