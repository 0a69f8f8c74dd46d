"""Quantising the tables of a file into another, a few rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._atomic import PathLike
from .._quantized import quantize
from .._tensors import Tensor
from .header import CHUNK_BYTES, DTYPES, Entry, Quantization
from .reading import Reader
from .writing import Source, write


def is_table(entry: Entry) -> bool:
    """Whether it is a 2-D float tensor with a column or more."""
    return entry.code in ("F16", "BF16", "F32", "F64") and len(entry.shape) == 2 and entry.shape[1] > 0


def quantized_entry(entry: Entry, bits: int) -> Entry:
    rows, quantization = entry.shape[0], Quantization(bits, entry.shape[1])
    return Entry("U8", (rows, quantization.row_bytes), rows * quantization.row_bytes, quantization)


def quantize_file(
    reader: Reader, target: PathLike, tables: Sequence[str], bits: int, advance: Callable[[int], object]
) -> dict[str, float]:
    """Copy a file with ``tables`` quantised, and return the largest error in each. ``advance`` gets the bytes read."""
    errors = dict.fromkeys(tables, 0.0)

    def copied(name: str) -> Iterator[memoryview]:
        for piece in reader.pieces(name):
            yield piece
            advance(len(piece))

    def converted(name: str, entry: Entry) -> Iterator[memoryview]:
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
            errors[name] = max(errors[name], float(np.abs(exact).max()))
            yield table._parts[0].numpy().reshape(-1).data
            first += len(rows)
            advance(len(piece))

    sources = {
        name: Source(quantized_entry(entry, bits), converted(name, entry))
        if name in errors
        else Source(entry, copied(name))
        for name, entry in reader.entries.items()
    }
    write(target, sources, reader.metadata)
    return errors


def _first_refused(rows: np.ndarray[Any, Any], bits: int) -> int:
    """Search by halves. The op's own message counts rows from the start of the piece, not of the table."""
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            quantize(rows[low:middle], bits)
            low = middle
        except ValueError:
            high = middle
    return low
