"""Sends values between a helper process and its parent. Large arrays go through the socket as they are."""

import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from melmill.engine.pickles import pickle_around_buffers


def send(connection: Connection, value: Any) -> None:
    pickled, buffers = pickle_around_buffers(value)
    connection.send([len(buffer) for buffer in buffers])
    connection.send_bytes(pickled)
    for rest in buffers:
        while rest:
            rest = rest[os.write(connection.fileno(), rest) :]


def receive(connection: Connection) -> Any:
    """Raises `EOFError` if the other process has ended."""
    buffers = [np.empty(size, np.uint8).data for size in connection.recv()]
    pickled = connection.recv_bytes()
    for rest in buffers:
        while rest:
            if not (count := os.readv(connection.fileno(), [rest])):
                raise EOFError
            rest = rest[count:]
    return pickle.loads(pickled, buffers=buffers)
