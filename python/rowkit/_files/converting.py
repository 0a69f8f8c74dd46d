"""Quantising the tables of a file into another, a few rows at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._atomic import PathLike
from .._quantized import quantize
from .._tensors import Tensor
from .header import CHUNK_BYTES, DTYPES, Entry, Quantization
from .loading import open_each
from .reading import Reader, naming, opening
from .writing import Source, write


def is_table(entry: Entry) -> bool:
    """Whether it is a 2-D float tensor with a column or more."""
    return entry.code in ("F16", "BF16", "F32", "F64") and len(entry.shape) == 2 and entry.shape[1] > 0


def quantized_entry(entry: Entry, bits: int) -> Entry:
    rows, quantization = entry.shape[0], Quantization(bits, entry.shape[1])
    return Entry("U8", (rows, quantization.row_bytes), rows * quantization.row_bytes, quantization, keyed=entry.keyed)


class Conversion:
    """A file to quantise, or the shards of an index taken as one file."""

    def __init__(self, source: str) -> None:
        self.entries: dict[str, Entry] = {}
        self.metadata: dict[str, str] = {}
        self.size = 0
        self._source = source
        self._files: dict[str, str] = {}
        for reader, names in open_each(source):
            self.entries |= {name: reader.entries[name] for name in names}
            self._files |= dict.fromkeys(names, reader.path)
            self.metadata = reader.metadata | self.metadata
            self.size += reader.size

    def check_target(self, target: PathLike) -> None:
        """Refuse to write over an input, under any of its names."""
        # This is the file that would be replaced, also if the path leads through a folder that does not exist.
        real = os.path.realpath(target)
        for path in {self._source, *self._files.values()}:
            if os.path.exists(real) and os.path.samefile(real, path):
                raise ValueError(
                    f"{target} is the input {path}, and quantising cannot be undone; give the output another name"
                )

    def write(
        self, target: PathLike, tables: Sequence[str], bits: int, advance: Callable[[int], object]
    ) -> dict[str, float]:
        """Write a copy with ``tables`` quantised, and return each one's largest error. ``advance`` counts bytes."""
        errors = dict.fromkeys(tables, 0.0)

        def pieces(reader: Reader, name: str) -> Iterator[memoryview]:
            with naming(reader.path):
                if reader.entries.get(name) != self.entries[name]:
                    raise ValueError("replaced while it was being read")
                if name not in errors:
                    for piece in reader.pieces(name):
                        yield piece
                        advance(len(piece))
                    return
                for piece, nbytes_read, error in _quantized_pieces(reader, name, bits):
                    yield piece
                    advance(nbytes_read)
                    errors[name] = max(errors[name], error)

        with contextlib.ExitStack() as stack:
            readers = {path: stack.enter_context(opening(path)) for path in set(self._files.values())}
            sources = {
                name: Source(
                    quantized_entry(entry, bits) if name in errors else entry, pieces(readers[self._files[name]], name)
                )
                for name, entry in self.entries.items()
            }
            write(target, sources, self.metadata)
        return errors


def _quantized_pieces(reader: Reader, name: str, bits: int) -> Iterator[tuple[memoryview, int, float]]:
    """Yield packed rows, with the size of the rows that they stand for and the largest error in them."""
    entry = reader.entries[name]
    dtype, width, first = DTYPES[entry.code], entry.shape[1], 0
    row_bytes = width * dtype.itemsize
    for piece in reader.pieces(name, max(CHUNK_BYTES // row_bytes, 1) * row_bytes):
        rows = np.frombuffer(piece, dtype.dtype).reshape(-1, width)
        try:
            table = quantize(rows, bits)
        except ValueError:
            reader.verify(name)  # Damage is the likelier cause, and its block may not have been checked yet.
            row = first + _first_refused(rows, bits)
            cause = "has a value, or a span of values, that is not finite in float32"
            raise ValueError(f"row {row} of table {name!r} {cause}") from None
        exact = Tensor(rows, "float64" if dtype.itemsize == 8 else "float32")
        exact -= table.dequantize()
        yield table._parts[0].numpy().reshape(-1).data, len(piece), float(np.abs(exact.numpy()).max())
        first += len(rows)


def _first_refused(rows: np.ndarray[Any, Any], bits: int) -> int:
    """Find the row by bisection, because the op's error counts rows from the start of the piece, not of the table."""
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            quantize(rows[low:middle], bits)
            low = middle
        except ValueError:
            high = middle
    return low
