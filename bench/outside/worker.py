"""A worker's side: runs one peer's spellings when asked. Its arguments are the library and a socket's descriptor."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from bench import allocator, case
from bench.case import Batch, Call, Request, Spelling
from bench.clock import HostClock, Time
from bench.outside import ENVIRONMENTS, channel


class Service:
    """The methods that the harness calls by name."""

    def __init__(self, library: str) -> None:
        self._environment = ENVIRONMENTS[library]
        self._spellings: dict[str, Spelling] = {}
        self._calls: dict[str, Iterator[Call]] = {}
        self._batches: Sequence[Batch] = ()

    def configure(self, threads: int) -> str:
        """Loads the peer, and returns its versions."""
        self._module = importlib.import_module(self._environment.module)
        self._module.configure(threads)
        return " with ".join(f"{package} {metadata.version(package)}" for package in self._environment.packages)

    def load(self, request: Request, batches: Sequence[Batch]) -> list[str]:
        spellings = getattr(self._module, request.function)(*request.arguments)
        self._spellings, self._batches = {spelling.name: spelling for spelling in spellings}, batches
        return list(self._spellings)

    def unload(self) -> None:
        self._spellings, self._calls, self._batches = {}, {}, ()
        allocator.release_free_memory()

    def start(self, name: str) -> Any:
        self._calls[name], result = case.start(self._spellings[name], self._batches)
        return _as_arrays(result)

    def probe(self, name: str) -> Time:
        return HostClock().probe(self._calls[name])

    def time_block(self, name: str) -> Time:
        return HostClock().time_block(self._calls[name])


def _as_arrays(result: Any) -> Any:
    return [_as_arrays(part) for part in result] if isinstance(result, tuple | list) else np.asarray(result)


def _answer(service: Service, method: str, arguments: Sequence[Any]) -> tuple[Any, str | None]:
    """The method's value, or its error. It waits for the peer's threads to go idle, which frees the cores."""
    try:
        value = getattr(service, method)(*arguments)
        HostClock().settle()
    except Exception as error:
        return None, case.first_line(error)
    return value, None


def main() -> None:
    service, connection = Service(sys.argv[1]), Connection(int(sys.argv[2]))
    while True:
        channel.send(connection, _answer(service, *channel.receive(connection)))


if __name__ == "__main__":
    main()
