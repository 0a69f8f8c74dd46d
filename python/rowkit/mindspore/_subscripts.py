"""Subscripts that have ids on any axes, such as ``x[:, ids]`` and ``x[rows, columns]``, by NumPy's rules."""

import functools
import operator
from typing import Any

import rowkit as rk
from rowkit.extend import is_array

from . import _devices


def _is_ids(part: object) -> bool:
    return isinstance(part, list | tuple | rk.Tensor) or (is_array(part) and getattr(part, "ndim", 1) > 0)


def has_ids(key: object) -> bool:
    """Tell whether a subscript is a tuple with ids among its parts."""
    return isinstance(key, tuple) and any(map(_is_ids, key))


def _as_ids(part: Any, device: str) -> rk.Tensor:
    ids: rk.Tensor = _devices.on(device, rk.asarray(part))
    if ids.dtype is rk.bool or "float" in ids.dtype.name:
        raise TypeError(f"the ids in a subscript must be integers, not {ids.dtype}")
    return ids


def picked(x: rk.Tensor, key: tuple[Any, ...]) -> rk.Tensor:
    """Return ``x[key]``. Beside ids, an int counts as ids too."""
    places = [place for place, part in enumerate(key) if not (part is None or part is ... or isinstance(part, slice))]
    view = x[tuple(slice(None) if place in places else part for place, part in enumerate(key))]
    ellipsis = next((place for place, part in enumerate(key) if part is ...), len(key))
    axes = [place if place < ellipsis else view.ndim - len(key) + place for place in places]
    ids = [_as_ids(key[place], x.device) for place in places]
    if len(ids) == 1:
        return rk.gather(view, ids[0], axes[0], bounds="signed")
    zeros = functools.reduce(operator.add, (rk.zeros_like(each, rk.int64) for each in ids))
    tuples = rk.stack([zeros + each for each in ids], -1)
    others = [axis for axis in range(view.ndim) if axis not in axes]
    result = rk.gather_nd(rk.transpose(view, axes + others), tuples, bounds="signed")
    if places[-1] - places[0] >= len(places):
        return result
    # Neighbouring ids leave their axes where they stood.
    rank, before = zeros.ndim, axes[0]
    return rk.transpose(result, [*range(rank, rank + before), *range(rank), *range(rank + before, result.ndim)])
