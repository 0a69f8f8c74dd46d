"""``save``: tensors of any layout and device, streamed into a file a piece at a time."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._atomic import PathLike, replacing
from .._interchange import asarray
from .._keyed import KeyedTable
from .._quantized import QuantizedTable
from .._torch_tensors import check_whole, detached
from .._types import TensorLike
from . import checksums, header, keyed
from .header import CHUNK_BYTES, CODES, KEYED_KEY, METADATA_KEY, QUANTIZED_KEY, Entry, Quantization
from .snapshot import Data, Snapshot


class Source(NamedTuple):
    """A tensor to store, and its bytes in row-major order, which are not asked for until they are written."""

    entry: Entry
    pieces: Iterable[memoryview]


def write(
    path: PathLike, sources: Mapping[str, Source], metadata: Mapping[str, str], snapshot: Snapshot | None = None
) -> None:
    """Write a file. If the sources are those of a ``snapshot``, it is confirmed before the old file is replaced."""
    entries = {name: source.entry._replace(checksums=None) for name, source in sources.items()}
    # Checksums that came with the metadata of another file are not this one's.
    metadata = {key: text for key, text in metadata.items() if key != checksums.KEY}
    start, order = header.lay_out(entries, metadata)
    with replacing(path) as file:
        file.seek(len(start))
        for name in order:
            accumulator = checksums.Accumulator(entries[name].nbytes, checksums.BLOCK_BYTES)
            for piece in sources[name].pieces:
                accumulator.add(piece)
                file.write(piece)
            entries[name] = entries[name]._replace(checksums=accumulator.result())
        if snapshot:
            snapshot.confirm({name: entry.checksums for name, entry in entries.items() if entry.checksums})
        file.seek(0)
        file.write(header.lay_out(entries, metadata)[0])


def save(
    path: PathLike,
    tensors: Mapping[str, "TensorLike | QuantizedTable | KeyedTable"],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write tensors and tables of any kind, by name, to a safetensors file. ``metadata`` maps strings to strings.

    When it returns, the file is on disk. If it fails or is killed, the old file is still whole. It fails, with a
    RuntimeError, if another thread changes one of the tensors meanwhile.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rk.save(f"{folder}/model.safetensors", {"bias": [1.0, 2.0]}, {"epoch": "3"})
    ...     rk.load(f"{folder}/model.safetensors"), rk.load_metadata(f"{folder}/model.safetensors")
    ({'bias': Tensor([1., 2.], dtype=float32)}, {'epoch': '3'})
    """
    metadata = {} if metadata is None else metadata
    _check_names(tensors, "tensors", METADATA_KEY)
    _check_names(metadata, "metadata", QUANTIZED_KEY, KEYED_KEY)
    for key, text in metadata.items():
        if not isinstance(text, str):
            raise TypeError(f"save: metadata[{key!r}] must be a string, not {type(text).__name__}")
    tables = {name: value for name, value in tensors.items() if isinstance(value, KeyedTable)}
    described = {name: _describe(name, value) for name, value in tensors.items() if name not in tables}
    snapshot = Snapshot("save", {name: data for name, (_, data) in described.items()}, CHUNK_BYTES, tables)
    sources: dict[str, Source] = {}
    for name in tensors:
        if name in tables:
            sources |= _keyed_sources(name, tables[name], tensors)
        else:
            sources[name] = Source(described[name][0], snapshot.pieces(name))
    write(path, sources, metadata, snapshot)


def _keyed_sources(name: str, table: KeyedTable, taken: Container[str]) -> dict[str, Source]:
    entry, pieces, vectors = keyed.describe(name, table)
    for vector in vectors:
        if vector in taken:
            raise ValueError(f"save: the keyed table {name!r} needs the name {vector!r} for itself")
    reader = Snapshot("save", vectors, CHUNK_BYTES)
    return {name: Source(entry, pieces)} | {
        vector: Source(_describe(vector, tensor)[0], reader.pieces(vector)) for vector, tensor in vectors.items()
    }


def _check_names(given: object, what: str, *reserved: str) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"save: {what} must be a dict, not {type(given).__name__}")
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"save: the keys of {what} must be strings, not {name!r}")
        if name in reserved:
            raise ValueError(f"save: the key {name!r} of {what} is reserved by the format")


def _describe(name: str, value: Any) -> tuple[Entry, Data]:
    if isinstance(value, Mapping):
        raise TypeError(f"save: tensors[{name!r}] is a dict; merge it in, with a prefix on its keys if they clash")
    quantization = None
    if isinstance(value, QuantizedTable):
        value, quantization = value._parts[0], Quantization(*value._parts[1:])
    try:
        check_whole(value)
        # Making a Tensor of a whole array would copy it if it has odd strides or another byte order.
        data = value if type(value) in (np.ndarray, np.memmap) else _core.convert(detached(value), None, False)
        dtype = asarray(data[:0] if data.ndim else data).dtype
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"save: tensors[{name!r}]: {error}") from None
    return Entry(CODES[dtype], data.shape, data.size * dtype.itemsize, quantization), data
