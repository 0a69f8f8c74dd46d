"""What ``Cell.to_float`` does to a call: its float inputs, and the Parameters that it reads, are converted."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from . import _dtypes
from ._tensor import Tensor


class _State(threading.local):
    is_converting = False


_state = _State()


@contextmanager
def converting() -> Iterator[None]:
    """Mark the block as the ``construct`` of a Cell that has a float type."""
    outer, _state.is_converting = _state.is_converting, True
    try:
        yield
    finally:
        _state.is_converting = outer


def is_converting() -> bool:
    """Tell whether this thread is inside such a block."""
    return _state.is_converting


def as_float(value: Any, dtype: rk.DType | None) -> Any:
    """Return a Tensor of floats in ``dtype``, and anything else as it is. A write to the result reaches a Parameter."""
    if dtype is None or not isinstance(value, rk.Tensor) or value.dtype not in _dtypes.FLOATS or value.dtype == dtype:
        return value
    result = wrap(Tensor, rk.Tensor.astype(value, dtype))
    if isinstance(value, rk.Parameter):
        result._origin = lambda: value
    return result
