"""Functions that rank, scan or reduce along an axis."""

from typing import TYPE_CHECKING

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..operations import _ranking
from ..operations._reductions import Axes
from ..operations._shapes import viewable


def topk(
    input: Tensor, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """Return the ``k`` largest or smallest elements along ``dim``, always sorted, and their int32 positions."""
    count = _checks.integer_or_tensor("topk", "k", k)
    return _ranking.ranked("topk", input, count, -1 if dim is None else dim, _checks.flag("topk", "largest", largest))


def sort(input_x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """Return the elements in order along ``axis``, and their int32 positions."""
    return P.Sort(axis, descending)(input_x)


def amin(input: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the minimum over ``axis``."""
    return P.ReduceMin(keepdims)(input, axis)


def argmin(input: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the first positions of the minima along ``axis``, or in the flattened Tensor, as int32."""
    return wrap(Tensor, _ranking.argmin(viewable("argmin", input), axis, keepdims).astype(rk.int32))


def min(input: Tensor, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """Return the minima along ``axis`` and their positions. Without an axis the position is 0, as in MindSpore."""
    if axis is None:
        return P.ReduceMin()(input), Tensor(0)
    positions, values = P.ArgMinWithValue(axis, keepdims)(input)
    return values, positions


def all(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Return whether every element over ``axis`` is true."""
    return P.ReduceAll(keep_dims)(input, axis)


def any(input: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Return whether some element over ``axis`` is true."""
    return P.ReduceAny(keep_dims)(input, axis)


def cumsum(x: Tensor, axis: int, dtype: rk.DType | None = None) -> Tensor:
    """Return the running sums along ``axis``, by default in the input's dtype."""
    return P.CumSum()(x if dtype is None else P.Cast()(x, dtype), axis)


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
