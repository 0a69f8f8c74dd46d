"""The few functions of ``mindspore.numpy`` that embedding models use. They are operators under NumPy's names."""

from collections.abc import Sequence
from typing import Any

import rowkit as rk

from . import ops
from .common import Tensor
from .common.dtype import float16, float32, int32, int64
from .ops.operations._constants import Sizes
from .ops.operations._reductions import Axes

__all__ = ["array", "float16", "float32", "int32", "int64", "norm", "ones", "sum", "tile", "where", "zeros"]

_NARROWED = {rk.int64: int32, rk.float64: float32}


def array(obj: Any, dtype: rk.DType | None = None) -> Tensor:
    """Return a copy as a Tensor. Python's numbers become int32 or float32."""
    result = Tensor(obj, dtype)
    if dtype is None and not isinstance(obj, Tensor) and result.dtype in _NARROWED:
        return result.astype(_NARROWED[result.dtype])
    return result


def zeros(shape: Sizes, dtype: rk.DType = float32) -> Tensor:
    """Return zeros."""
    return ops.zeros(shape, dtype)


def ones(shape: Sizes, dtype: rk.DType = float32) -> Tensor:
    """Return ones."""
    return ops.ones(shape, dtype)


def tile(a: Tensor, reps: int | Sequence[int]) -> Tensor:
    """Return ``a`` repeated ``reps`` times along its last axes."""
    return ops.tile(a, (reps,) if isinstance(reps, int) else reps)


def where(condition: Tensor, x: Tensor | float, y: Tensor | float) -> Tensor:
    """Return ``x`` where ``condition`` is not zero, and ``y`` elsewhere."""
    return ops.where(ops.cast(condition, rk.bool), x, y)


def sum(a: Tensor, axis: Axes = None, dtype: rk.DType | None = None, keepdims: bool = False) -> Tensor:
    """Return the sum over ``axis``."""
    return ops.sum(a, axis, keepdims, dtype=dtype)


def norm(x: Tensor, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return ``ops.norm``."""
    return ops.norm(x, ord, axis, keepdims)
