"""One file: from its validated header to tensors in memory, on a GPU, or over a mapping."""

import collections
import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._atomic import PathLike
from .._core import empty
from .._interchange import asarray
from .._jit.guards import break_graph
from .._tensors import Tensor
from . import validation
from .checksums import Checker
from .header import CHUNK_BYTES, DTYPES


class Reader:
    """An open, valid file."""

    def __init__(self, descriptor: int, path: str) -> None:
        status = os.fstat(descriptor)
        self.entries, self.metadata, self.has_checksums, self._origin = validation.read_header(descriptor, path)
        self.path, self.size = path, status.st_size
        self._modified = status.st_mtime_ns
        self._descriptor = descriptor

    @functools.cached_property
    def _mapping(self) -> np.ndarray[Any, Any] | None:
        """The file's bytes, in one mapping for all of its tensors, or None if the process has none to spare."""
        try:
            mapped = _core.map_bytes(self._descriptor, 0, self.size)
        except MemoryError:
            return None
        self._check_unchanged()
        # This reads no page, but counts as reading a value, so a compiled function will not replay an old mapping.
        return mapped.numpy()

    def can_map(self, name: str) -> bool:
        """Whether ``map`` can give a tensor. Ops are slow on elements that are not aligned, so those are read."""
        entry = self.entries[name]
        return entry.nbytes > 0 and (self._origin + entry.start) % entry.itemsize == 0 and self._mapping is not None

    def map(self, name: str) -> Tensor:
        """Return a tensor over the file's pages, which ``verify`` can check."""
        assert self._mapping is not None
        entry = self.entries[name]
        elements = self._mapping[self._origin + entry.start :][: entry.nbytes].view(DTYPES[entry.code].dtype)
        with naming(f"tensor {name!r}"):
            return asarray(elements.reshape(entry.shape))

    def read(self, name: str, device: str = "cpu") -> Tensor:
        """Return a checked copy of a tensor."""
        entry = self.entries[name]
        dtype = DTYPES[entry.code]
        with naming(f"tensor {name!r}"):
            tensor = empty(entry.shape, dtype, device)
        if entry.nbytes == 0:
            return tensor
        flat = tensor.reshape(-1)
        if device == "cpu":
            whole = flat.numpy().view("uint8").data
            parts = (whole[first : first + CHUNK_BYTES] for first in range(0, entry.nbytes, CHUNK_BYTES))
            _exhaust(self._fill_and_check(name, 0, parts))
            return tensor
        step = CHUNK_BYTES // dtype.itemsize
        for first, piece in zip(range(0, flat.size, step), self.pieces(name), strict=True):
            flat[first : first + step] = Tensor(np.frombuffer(piece, dtype.dtype), device=device)
        return tensor

    def pieces(self, name: str, size: int = CHUNK_BYTES) -> Iterator[memoryview]:
        """Yield a tensor's bytes, ``size`` at a time. A block is checked before the piece that ends it is yielded."""
        return self._fill_and_check(name, 0, _buffers(self.entries[name].nbytes, size))

    def verify(self, name: str, rows: range | None = None) -> None:
        """Check a tensor, or only the blocks that hold some consecutive rows of it, if it has checksums."""
        entry = self.entries[name]
        if entry.checksums is None or entry.nbytes == 0 or (rows is not None and not rows):
            return
        start, end, block_bytes = 0, entry.nbytes, entry.checksums.block_bytes
        if rows is not None:
            row_bytes = entry.nbytes // entry.shape[0]
            start = rows.start * row_bytes // block_bytes * block_bytes
            end = min(-(-rows.stop * row_bytes // block_bytes) * block_bytes, end)
        _exhaust(self._fill_and_check(name, start, _buffers(end - start, CHUNK_BYTES)))

    def _fill_and_check(self, name: str, start: int, buffers: Iterable[memoryview]) -> Iterator[memoryview]:
        """Yield each buffer with the next of a tensor's bytes in it, from ``start``, where a block starts."""
        entry = self.entries[name]
        checker = Checker(name, entry.checksums, start, entry.nbytes) if entry.checksums else None
        for buffer in buffers:
            self._fill(buffer, self._origin + entry.start + start)
            start += len(buffer)
            if checker:
                checker.add(buffer)
            yield buffer

    def _fill(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            count = os.preadv(self._descriptor, [buffer], offset)
            if count == 0:
                raise ValueError("truncated while it was being read")
            buffer, offset = buffer[count:], offset + count
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        """Refuse a file that has changed. One without checksums could load as a mixture of old and new contents."""
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified):
            raise ValueError("overwritten while it was being read")


def _buffers(nbytes: int, size: int) -> Iterator[memoryview]:
    for first in range(0, nbytes, size):
        yield empty(min(size, nbytes - first), "uint8").numpy().data


def _exhaust(pieces: Iterator[memoryview]) -> None:
    collections.deque(pieces, maxlen=0)


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put the name of a file or a tensor before a ValueError from the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None


@contextlib.contextmanager
def opening(path: PathLike) -> Iterator[Reader]:
    """Open and validate a file. A ValueError from doing so gets the file's name."""
    path = os.fsdecode(path)
    break_graph("it reads a file")
    # Opening a pipe would wait for a writer.
    with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        with naming(path):
            reader = Reader(file.fileno(), path)
        yield reader


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Reader]:
    """Like ``opening``, but a ValueError from the block gets the file's name too."""
    with opening(path) as reader, naming(reader.path):
        yield reader
