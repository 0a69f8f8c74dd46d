"""The functions that MindSpore files under mathematics."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import rowkit as rk

from ... import _checks, _dtypes
from ..._errors import not_provided
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..operations._elementwise import Operand
from ..operations._reductions import Axes


class _Unary(Protocol):
    def __call__(self, input: Tensor) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, input: Operand, other: Operand) -> Tensor: ...


def _unary(name: str, primitive: Callable[[], _Unary]) -> _Unary:
    def function(input: Tensor) -> Tensor:
        return primitive()(input)

    function.__name__, function.__qualname__, function.__doc__ = name, name, primitive.__doc__
    return function


def _binary(name: str, primitive: Callable[[], _Binary]) -> _Binary:
    def function(input: Operand, other: Operand) -> Tensor:
        return primitive()(input, other)

    function.__name__, function.__qualname__, function.__doc__ = name, name, primitive.__doc__
    return function


neg = _unary("neg", P.Neg)
abs = _unary("abs", P.Abs)
square = _unary("square", P.Square)
exp = _unary("exp", P.Exp)
log = _unary("log", P.Log)
tanh = _unary("tanh", P.Tanh)

add = _binary("add", P.Add)
sub = _binary("sub", P.Sub)
mul = _binary("mul", P.Mul)
maximum = _binary("maximum", P.Maximum)
minimum = _binary("minimum", P.Minimum)
equal = eq = _binary("equal", P.Equal)
not_equal = ne = _binary("not_equal", P.NotEqual)
less = lt = _binary("less", P.Less)
less_equal = le = _binary("less_equal", P.LessEqual)
greater = gt = _binary("greater", P.Greater)
greater_equal = ge = _binary("greater_equal", P.GreaterEqual)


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


def pow(input: Operand, exponent: Operand) -> Tensor:
    """Return ``input ** exponent``; see ``Pow``."""
    return P.Pow()(input, exponent)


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
