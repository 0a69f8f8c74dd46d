"""A keyed table as the tensors of a file: its rows under its own name, and its vectors under names after that."""

from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core
from .._keyed import VECTORS, KeyedTable, read_contents, read_only_table
from .._tensors import Tensor
from .header import CHUNK_BYTES, CODES, DTYPES, Entry, KeyedOptions, Quantization, vector_name
from .reading import Reader, naming


def describe(name: str, table: KeyedTable) -> tuple[Entry, Iterator[memoryview], dict[str, Tensor]]:
    """Return the entry of the table's rows, their bytes, and its vectors by their names in a file."""
    vectors, fixed_rows = read_contents(table)
    keys, options = vectors["keys"], table.options
    dtype = options.pop("dtype")
    quantization = Quantization(table.bits, table.width) if table.bits else None
    shape = (len(keys), quantization.row_bytes if quantization else table.width)
    row_bytes = shape[1] * (1 if quantization else dtype.itemsize)
    code = "U8" if quantization else CODES[dtype]
    entry = Entry(code, shape, len(keys) * row_bytes, quantization, keyed=KeyedOptions(**options))

    def pieces() -> Iterator[memoryview]:
        step = max(CHUNK_BYTES // row_bytes, 1)
        for first in range(0, len(keys), step):
            some = slice(first, first + step)
            rows = _core.embedding_lookup(table, keys[some]) if fixed_rows is None else fixed_rows[some]
            yield memoryview(_core.to_bytes(rows))

    return entry, pieces(), {vector_name(name, vector): tensor for vector, tensor in vectors.items()}


def load(reader: Reader, name: str, mmap: bool, device: str) -> KeyedTable:
    """Return a table of the file. It is read-only if it is mapped or quantised."""
    entry = reader.entries[name]
    assert entry.keyed is not None
    vectors = {vector: reader.read(vector_name(name, vector)) for vector in VECTORS}
    options: dict[str, Any] = entry.keyed._asdict() | {"device": device}
    can_map = reader.can_map(name)
    stays_mapped = mmap and device == "cpu"
    with naming(f"keyed table {name!r}"):
        if stays_mapped or entry.quantization:
            rows = reader.map(name) if stays_mapped and can_map else reader.read(name, device)
            return read_only_table(options, rows, vectors, entry.quantization)
        table = KeyedTable(entry.shape[1], dtype=DTYPES[entry.code], **options)
        # The rows go from the file's pages into the table, so that memory never holds them twice.
        if can_map:
            reader.verify(name)
        table.load_state_dict(vectors | {"rows": reader.map(name) if can_map else reader.read(name)})
    return table


def without_vectors(entries: Mapping[str, Entry]) -> list[str]:
    """Return the names that a program knows a file's contents by."""
    hidden = {vector_name(name, vector) for name, entry in entries.items() if entry.keyed for vector in VECTORS}
    return [name for name in entries if name not in hidden]
