"""Reads tensors for a save, and checks afterwards that none of them changed meanwhile."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._interchange import asarray
from .._keyed import KeyedTable
from .._tensors import Tensor
from .checksums import Accumulator, Checksums

Data: TypeAlias = Tensor | np.ndarray[Any, Any]

_POLL_SECONDS = 0.001


class Snapshot:
    """Reads tensors without copying them first. ``confirm`` fails if any has changed since this was made."""

    def __init__(
        self,
        caller: str,
        tensors: Mapping[str, Data],
        piece_bytes: int,
        tables: Mapping[str, Tensor | KeyedTable] | None = None,
    ) -> None:
        """``tables`` are watched too, but the caller reads them."""
        self._caller, self._tensors, self._piece_bytes = caller, tensors, piece_bytes
        self._watched: dict[str, Data | KeyedTable] = {**tensors, **(tables or {})}
        self._writes = {name: _count_writes(data)[0] for name, data in self._watched.items()}

    def pieces(self, name: str) -> Iterator[memoryview]:
        """Yield copies of a tensor's bytes in row-major order: at least one piece, and none above ``piece_bytes``."""
        return _pieces(self._tensors[name], self._piece_bytes)

    def confirm_counts(self) -> list[str]:
        """Raise a RuntimeError if an op has written to any. Return the names of those that other code can reach."""
        # An op counts its write only when it ends, and a compiled step may be between one table and the next.
        # Once the interpreter is shutting down, other threads never return from their calls.
        running = set() if sys.is_finalizing() else set(_core.calls_in_other_threads())
        while running and running.intersection(_core.calls_in_other_threads()):
            time.sleep(_POLL_SECONDS)
        exposed = []
        for name, data in self._watched.items():
            count, is_exposed = _count_writes(data)
            if count != self._writes[name]:
                raise self.changed(name)
            if is_exposed:
                exposed.append(name)
        return exposed

    def confirm(self, saved: Mapping[str, Checksums]) -> None:
        """Raise a RuntimeError unless each tensor is still what ``pieces`` gave, whose checksums are ``saved``."""
        # NumPy and PyTorch write without being counted, so what they can reach is read again.
        for name in self.confirm_counts():
            data = self._tensors[name]
            now = Accumulator(data.size * data.dtype.itemsize, saved[name].block_bytes)
            for piece in self.pieces(name):
                now.add(piece)
            if now.result() != saved[name]:
                raise self.changed(name)

    def changed(self, name: str) -> RuntimeError:
        return RuntimeError(
            f"{self._caller}: {name!r} changed while it was being saved, so nothing was written and an earlier file is "
            "as it was. Save between steps, or save copies"
        )


@contextlib.contextmanager
def unchanging(
    caller: str, tensors: Mapping[str, Tensor], piece_bytes: int
) -> Iterator[Callable[[str], Iterator[memoryview]]]:
    """Yield a function that gives a tensor's bytes by name, in pieces. The block must read each tensor once.

    If one has changed by the end of the block, that is a ``RuntimeError`` whose message starts with ``caller``.
    """
    snapshot = Snapshot(caller, tensors, piece_bytes)
    read = {name: Accumulator(tensor.size * tensor.dtype.itemsize, piece_bytes) for name, tensor in tensors.items()}

    def pieces(name: str) -> Iterator[memoryview]:
        for piece in snapshot.pieces(name):
            read[name].add(piece)
            yield piece

    yield pieces
    snapshot.confirm({name: accumulator.result() for name, accumulator in read.items()})


def _count_writes(data: Data | KeyedTable) -> tuple[int, bool]:
    """Return how many ops have written to it, and whether other libraries can."""
    return _core.count_writes(data) if isinstance(data, Tensor | KeyedTable) else (0, True)


def _pieces(data: Data, piece_bytes: int) -> Iterator[memoryview]:
    nbytes = data.size * data.dtype.itemsize
    if nbytes <= piece_bytes:
        yield memoryview(_core.to_bytes(asarray(data)))
    elif len(data) == 1:
        yield from _pieces(data[0, ...], piece_bytes)
    else:
        step = max(piece_bytes * len(data) // nbytes, 1)
        for first in range(0, len(data), step):
            yield from _pieces(data[first : first + step], piece_bytes)
