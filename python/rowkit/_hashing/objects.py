"""The keys of Python objects, in nested lists or from an array."""

import decimal
import functools
import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._tensors import Tensor
from . import errors

MAX_NDIM = 8

_ROWS = (list, tuple, range)


def hash_nested(values: object, seed: int) -> Tensor:
    """Return the keys of one value, or of lists of one length at each depth."""
    items: list[Any] = [values]
    shape: list[int] = []
    while items and isinstance(first := _unboxed(items[0]), _ROWS):
        if len(shape) == MAX_NDIM:
            raise ValueError(f"hash_keys: values is nested deeper than the largest rank, {MAX_NDIM}")
        rows = [first, *map(_unboxed, items[1:])]
        for place, row in enumerate(rows):
            if not isinstance(row, _ROWS) or len(row) != len(first):
                raise _misfit(row, _position(place, shape))
        shape.append(len(first))
        items = first if len(rows) == 1 and type(first) is list else list(itertools.chain.from_iterable(rows))
    return hash_flat(items, shape, seed)


def hash_flat(items: list[Any], shape: Sequence[int], seed: int) -> Tensor:
    """Return the keys of the items, which are in row-major order."""
    return _core.hash_objects(items, shape, functools.partial(_bytes_of, shape), seed)


def _unboxed(item: Any) -> Any:
    """Return an array or a NumPy scalar as Python's values, except that times and records must not pass for those."""
    if isinstance(item, (*_ROWS, str, bytes)) or not hasattr(item, "__array__"):
        return item
    convert = getattr(item, "tolist", None) or getattr(item, "to_list", None)
    kind = getattr(getattr(item, "dtype", None), "kind", None)
    return item if convert is None or kind in ("m", "M", "V") else convert()


def _position(place: int, shape: Sequence[int]) -> list[int]:
    return [int(index) for index in np.unravel_index(place, shape)]


def _bytes_of(shape: Sequence[int], item: Any, place: int) -> bytes:
    """Return the bytes of an item that the extension does not read itself, or raise."""
    if isinstance(item, np.integer) and item.dtype.kind in "iu":
        return b"%d" % int(item)
    value = _unboxed(item)
    if isinstance(value, int) and not isinstance(value, bool):
        # Unlike str, Decimal has no limit on the number of digits.
        return str(decimal.Decimal(value)).encode()
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    position = _position(place, shape)
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            message = f"hash_keys: {errors.name(position)} has a lone surrogate, which UTF-8 cannot encode"
            raise ValueError(message) from None
    if isinstance(value, _ROWS) or _is_missing(value):
        raise _misfit(value, position)
    raise errors.wrong_type(position, type(item).__name__)


def _is_missing(value: object) -> bool:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return True
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def _misfit(value: object, position: Sequence[int]) -> ValueError:
    if _is_missing(value):
        return errors.missing(position)
    return ValueError(
        f"hash_keys: values has nested lists of differing lengths, first at {errors.name(position)}; "
        "for bags, hash one flat list and keep its offsets"
    )
