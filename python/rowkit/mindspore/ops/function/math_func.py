"""The functions that MindSpore files under mathematics."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import rowkit as rk

from ... import _checks, _dtypes
from ..._errors import not_provided
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..operations._elementwise import Operand
from ..operations._reductions import Axes
from ..primitive import _as_function

neg = _as_function(P.Neg, __name__)
abs = absolute = _as_function(P.Abs, __name__)
square = _as_function(P.Square, __name__)
exp = _as_function(P.Exp, __name__)
log = _as_function(P.Log, __name__)
tanh = _as_function(P.Tanh, __name__)
sin = _as_function(P.Sin, __name__)
cos = _as_function(P.Cos, __name__)
rsqrt = _as_function(P.Rsqrt, __name__)
reciprocal = _as_function(P.Reciprocal, __name__)
sign = _as_function(P.Sign, __name__)
logical_not = _as_function(P.LogicalNot, __name__)

add = _as_function(P.Add, __name__)
sub = _as_function(P.Sub, __name__)
mul = _as_function(P.Mul, __name__)
maximum = _as_function(P.Maximum, __name__)
minimum = _as_function(P.Minimum, __name__)
equal = eq = _as_function(P.Equal, __name__)
not_equal = ne = _as_function(P.NotEqual, __name__)
less = lt = _as_function(P.Less, __name__)
less_equal = le = _as_function(P.LessEqual, __name__)
greater = gt = _as_function(P.Greater, __name__)
greater_equal = ge = _as_function(P.GreaterEqual, __name__)
pow = _as_function(P.Pow, __name__)
logical_and = _as_function(P.LogicalAnd, __name__)
logical_or = _as_function(P.LogicalOr, __name__)


def addn(x: Sequence[Tensor]) -> Tensor:
    """Return the sum of Tensors of one shape."""
    return P.AddN()(x)


def isfinite(input: Tensor) -> Tensor:
    """Return true except at infinities and NaN."""
    return P.IsFinite()(input)


def isnan(input: Tensor) -> Tensor:
    """Return true at NaN."""
    return P.IsNan()(input)


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add ``y`` to slices ``indices`` of ``x`` in place, and return a snapshot of ``x``; see ``IndexAdd``."""
    return P.IndexAdd(axis, use_lock, check_index_bound)(x, indices, y)


def sqrt(x: Tensor) -> Tensor:
    """Return the square root."""
    return P.Sqrt()(x)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """Return ``input / other``. Integers give float32."""
    if rounding_mode is not None:
        _checks.choice("div", "rounding_mode", rounding_mode, ("floor", "trunc"))
        raise NotImplementedError(not_provided("div with a rounding_mode"))
    return P.Div()(input, other)


def sum(input: Tensor, dim: Axes = None, keepdim: bool = False, *, dtype: rk.DType | None = None) -> Tensor:
    """Return the sum over ``dim`` in ``dtype``, which for integers and bools is by default int64."""
    _checks.tensors("sum", input=input)
    dtype = dtype or (input.dtype if input.dtype in _dtypes.FLOATS else rk.int64)
    return P.ReduceSum(keepdim)(input if input.dtype == dtype else P.Cast()(input, dtype), dim)


def mean(x: Tensor, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    """Return the mean over ``axis``, in the input's dtype."""
    return P.ReduceMean(keep_dims)(x, axis)


def amax(input: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Return the maximum over ``axis``."""
    return P.ReduceMax(keepdims)(input, axis)


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
