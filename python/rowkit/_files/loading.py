"""``load``: the tensors of a file, or of the shards that an index names."""

import os
import reprlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

from .._atomic import PathLike
from .._core import empty
from .._keyed import KeyedTable
from .._quantized import QuantizedTable, from_packed
from .._tensors import Tensor
from . import keyed, validation
from .index import Index, is_index
from .reading import Reader, naming, opening, reading

Loaded: TypeAlias = Tensor | QuantizedTable | KeyedTable


def load(
    path: PathLike, *, keys: Iterable[str] | None = None, mmap: bool = False, device: str | None = None
) -> dict[str, Any]:
    """Return the tensors and tables of a safetensors file by name: all of them, or those in ``keys``.

    ``path`` may also be the ``*.index.json`` of a Hugging Face checkpoint in shards. With ``mmap``, rows are read from
    the file as they are used, so it may be larger than memory; writing to a tensor never changes the file, and a
    KeyedTable is read-only. A GPU always gets a copy. A damaged file is a ValueError, and an absent key a KeyError.
    """
    if isinstance(keys, str | bytes):
        raise TypeError(f"load: keys must be a list of names, such as [{keys!r}]")
    device = "cpu" if device is None else empty(0, device=device).device
    if not is_index(path):
        with reading(path) as reader:
            return _load_from(reader, _chosen(path, keys, keyed.without_vectors(reader.entries)), mmap, device)
    index = Index(path)
    names = _chosen(path, keys, index.files)
    loaded: dict[str, Loaded] = {}
    for reader, held in _open_shards(index, names):
        with naming(reader.path):
            loaded |= _load_from(reader, held, mmap, device)
    return {name: loaded[name] for name in names}


def load_metadata(path: PathLike) -> dict[str, str]:
    """Return the metadata that a safetensors file was saved with, or that of an index. No tensor is read."""
    if is_index(path):
        return Index(path).metadata
    with reading(path) as reader:
        return reader.metadata


def open_each(path: PathLike) -> Iterator[tuple[Reader, list[str]]]:
    """Yield a file, or each shard of an index, with the names of its tensors. Each is open until the next is."""
    if is_index(path):
        index = Index(path)
        yield from _open_shards(index, index.files)
    else:
        with opening(path) as reader:
            yield reader, list(reader.entries)


def _open_shards(index: Index, names: Iterable[str]) -> Iterator[tuple[Reader, list[str]]]:
    for shard, held in index.shards(names).items():
        with opening(shard) as reader:
            index.check_shard(reader, held)
            yield reader, held


def _chosen(path: PathLike, keys: Iterable[str] | None, known: Collection[str]) -> list[str]:
    names = list(dict.fromkeys(known if keys is None else keys))
    for name in names:
        if name not in known:
            raise KeyError(f"{os.fsdecode(path)}: no tensor is called {name!r}; it has {reprlib.repr(list(known))}")
    return names


def _load_from(reader: Reader, names: list[str], mmap: bool, device: str) -> dict[str, Loaded]:
    for name in names:
        validation.check_dtype(name, reader.entries[name])
    loaded: dict[str, Loaded] = {}
    for name in names:
        if reader.entries[name].keyed:
            loaded[name] = keyed.load(reader, name, mmap, device)
            continue
        is_mapped = mmap and device == "cpu" and reader.can_map(name)
        tensor = reader.map(name) if is_mapped else reader.read(name, device)
        quantization = reader.entries[name].quantization
        loaded[name] = from_packed(tensor, *quantization) if quantization else tensor
    return loaded
