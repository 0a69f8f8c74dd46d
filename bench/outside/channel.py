"""Messages between the harness and a worker. Arrays arrive in aligned huge-page memory, like every other input."""

import pickle
from multiprocessing.connection import Connection
from os import readv, write
from typing import Any

import numpy as np

from bench import data


def send(connection: Connection, message: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    header = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    connection.send((header, [len(view) for view in views]))
    for view in views:
        while view:
            view = view[write(connection.fileno(), view) :]


def receive(connection: Connection) -> Any:
    """Raises EOFError if the other side has gone."""
    header, sizes = connection.recv()
    buffers = [data.empty((size,), np.uint8).data for size in sizes]
    for view in buffers:
        while view:
            count = readv(connection.fileno(), [view])
            if not count:
                raise EOFError
            view = view[count:]
    return pickle.loads(header, buffers=buffers)
