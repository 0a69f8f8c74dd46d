"""``load``: from a validated header to tensors in memory, on a GPU, or over a mapping."""

import collections
import contextlib
import os
import reprlib
import stat
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._atomic import PathLike
from .._constructors import empty
from .._quantized import QuantizedTable, from_packed
from .._tensors import Tensor
from . import header, validation
from .checksums import Checker
from .header import CHUNK_BYTES, DTYPES, LENGTH_BYTES

# A mapped tensor takes two of the 65,530 mappings that Linux allows a process.
MAX_MAPPED_TENSORS = 4096


class Reader:
    """An open, valid file."""

    def __init__(self, descriptor: int, path: str) -> None:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("not a regular file")
        text = validation.read_header(descriptor, path)
        self.entries, self.metadata, self.has_checksums = header.parse(text)
        self.size = status.st_size
        self._descriptor = descriptor
        self._origin = LENGTH_BYTES + len(text)

    def can_map(self, name: str) -> bool:
        """Elements that are not aligned would be copied whole by every op."""
        entry = self.entries[name]
        return entry.nbytes > 0 and (self._origin + entry.start) % entry.itemsize == 0

    def map(self, name: str) -> Tensor:
        """Return a tensor over the file's pages, which ``verify`` can check."""
        entry = self.entries[name]
        with _naming(name):
            tensor = _core.map_file(entry.shape, DTYPES[entry.code], None, self._descriptor, self._origin + entry.start)
        # This reads no page, but counts as reading a value, so a compiled function will not replay an old mapping.
        tensor.numpy()
        return tensor

    def read(self, name: str, device: str = "cpu") -> Tensor:
        """Return a checked copy of a tensor."""
        entry = self.entries[name]
        dtype = DTYPES[entry.code]
        with _naming(name):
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


def _buffers(nbytes: int, size: int) -> Iterator[memoryview]:
    for first in range(0, nbytes, size):
        yield empty(min(size, nbytes - first), "uint8").numpy().data


def _exhaust(pieces: Iterator[memoryview]) -> None:
    collections.deque(pieces, maxlen=0)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"tensor {name!r}: {error}") from None


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[Reader]:
    """Open and validate a file. A ValueError, from here or from the block, gets the file's name."""
    path = os.fsdecode(path)
    # Opening a pipe would wait for a writer.
    with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        try:
            yield Reader(file.fileno(), path)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def load(
    path: PathLike, *, keys: Iterable[str] | None = None, mmap: bool = False, device: str | None = None
) -> dict[str, Any]:
    """Return the Tensors and QuantizedTables of a safetensors file by name: all of them, or those in ``keys``.

    With ``mmap``, rows are read from the file as they are used, so it may be larger than memory; writing to a tensor
    never changes the file. A GPU always gets a copy. A damaged file is a ValueError, and an absent key a KeyError.
    """
    if isinstance(keys, str | bytes):
        raise TypeError(f"load: keys must be a list of names, such as [{keys!r}]")
    device = "cpu" if device is None else empty(0, device=device).device
    with reading(path) as reader:
        names = list(reader.entries if keys is None else keys)
        for name in names:
            if name not in reader.entries:
                known = reprlib.repr(list(reader.entries))
                raise KeyError(f"{os.fsdecode(path)}: no tensor is called {name!r}; it has {known}")
            validation.check_dtype(name, reader.entries[name])
        entries = {name: reader.entries[name] for name in names}
        mappable = [name for name in entries if mmap and device == "cpu" and reader.can_map(name)]
        mapped = set(sorted(mappable, key=lambda name: -entries[name].nbytes)[:MAX_MAPPED_TENSORS])
        return {name: _load_one(reader, name, name in mapped, device) for name in entries}


def _load_one(reader: Reader, name: str, is_mapped: bool, device: str) -> Tensor | QuantizedTable:
    entry = reader.entries[name]
    tensor = reader.map(name) if is_mapped else reader.read(name, device)
    return from_packed(tensor, *entry.quantization) if entry.quantization else tensor


def load_metadata(path: PathLike) -> dict[str, str]:
    """Return the metadata that a safetensors file was saved with. No tensor is read."""
    with reading(path) as reader:
        return reader.metadata
