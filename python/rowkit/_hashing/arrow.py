"""The keys of an Arrow column, from its own buffers."""

import numpy as np

from .. import _arrow, _core
from .._arrow import Column
from .._columns import Array
from .._tensors import Tensor
from . import errors

_INTEGERS = frozenset("csilCSIL")
_VIEWS = ("vu", "vz")
_TYPE_NAMES = {"b": "bool", "e": "float16", "f": "float32", "g": "float64", "+s": "struct or table"}


def hash_column(column: object, seed: int) -> Tensor:
    parts, start = [], 0
    for chunk in _arrow.each_chunk(column):
        nulls = _nulls_of(chunk)
        if nulls is not None and nulls.any():
            raise errors.missing([start + int(nulls.argmax())])
        parts.append(_hash_chunk(chunk, seed))
        start += len(chunk)
    return parts[0] if len(parts) == 1 else _core.concat(parts)


def _nulls_of(chunk: Column) -> Array | None:
    """A row is also null if its index names a null in the dictionary."""
    nulls, dictionary = chunk.nulls(), chunk.dictionary
    named = None if dictionary is None else _nulls_of(dictionary)
    if named is None or not named.any():
        return nulls
    # The index of a null row may be any number.
    found = np.take(named, chunk.numbers().astype(np.int64), mode="clip")
    return found if nulls is None else found | nulls


def _hash_chunk(chunk: Column, seed: int) -> Tensor:
    code = chunk.format
    if not len(chunk):
        return _core.empty(0, "int64")
    if chunk.extension is not None:
        raise TypeError(f"hash_keys: values has the Arrow extension type {chunk.extension}; give its storage")
    if (dictionary := chunk.dictionary) is not None:
        return _core.gather(_hash_chunk(dictionary, seed), chunk.numbers())
    if code in _INTEGERS:
        return _core.hash_integers(chunk.numbers(), seed)
    if code in _arrow.STRING_OFFSETS or code.startswith("w:"):
        return _core.hash_strings(*chunk.strings(), seed)
    if code in _VIEWS:
        return _core.hash_string_views(chunk.views(), chunk.view_buffers(), seed)
    raise errors.wrong_type([0], _TYPE_NAMES.get(code, f"{code!r} in Arrow's notation"))
