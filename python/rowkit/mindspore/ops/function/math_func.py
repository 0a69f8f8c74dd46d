"""The functions that MindSpore files under mathematics."""

import rowkit as rk

from ... import _checks, _dtypes
from ..._errors import not_provided
from ...common import Tensor
from .. import operations as P
from ..operations._elementwise import Operand
from ..operations._reductions import Axes

__all__ = [
    "abs",
    "add",
    "amax",
    "div",
    "eq",
    "equal",
    "exp",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "index_add",
    "le",
    "less",
    "less_equal",
    "log",
    "lt",
    "maximum",
    "mean",
    "minimum",
    "mul",
    "ne",
    "neg",
    "not_equal",
    "pow",
    "sqrt",
    "square",
    "sub",
    "sum",
    "tanh",
]


def index_add(
    x: Tensor, indices: Tensor, y: Tensor, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Add ``y`` to slices ``indices`` of ``x`` in place, and return a snapshot of ``x``; see ``IndexAdd``."""
    return P.IndexAdd(axis, use_lock, check_index_bound)(x, indices, y)


def neg(input: Tensor) -> Tensor:
    """Return ``-input``."""
    return P.Neg()(input)


def abs(input: Tensor) -> Tensor:
    """Return the absolute value."""
    return P.Abs()(input)


def square(input: Tensor) -> Tensor:
    """Return ``input * input``."""
    return P.Square()(input)


def exp(input: Tensor) -> Tensor:
    """Return the exponential."""
    return P.Exp()(input)


def log(input: Tensor) -> Tensor:
    """Return the natural logarithm."""
    return P.Log()(input)


def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    return P.Tanh()(input)


def sqrt(x: Tensor) -> Tensor:
    """Return the square root."""
    return P.Sqrt()(x)


def add(input: Operand, other: Operand) -> Tensor:
    """Return ``input + other``."""
    return P.Add()(input, other)


def sub(input: Operand, other: Operand) -> Tensor:
    """Return ``input - other``."""
    return P.Sub()(input, other)


def mul(input: Operand, other: Operand) -> Tensor:
    """Return ``input * other``."""
    return P.Mul()(input, other)


def maximum(input: Operand, other: Operand) -> Tensor:
    """Return the larger of two operands."""
    return P.Maximum()(input, other)


def minimum(input: Operand, other: Operand) -> Tensor:
    """Return the smaller of two operands."""
    return P.Minimum()(input, other)


def equal(input: Operand, other: Operand) -> Tensor:
    """Return ``input == other``."""
    return P.Equal()(input, other)


def not_equal(input: Operand, other: Operand) -> Tensor:
    """Return ``input != other``."""
    return P.NotEqual()(input, other)


def less(input: Operand, other: Operand) -> Tensor:
    """Return ``input < other``."""
    return P.Less()(input, other)


def less_equal(input: Operand, other: Operand) -> Tensor:
    """Return ``input <= other``."""
    return P.LessEqual()(input, other)


def greater(input: Operand, other: Operand) -> Tensor:
    """Return ``input > other``."""
    return P.Greater()(input, other)


def greater_equal(input: Operand, other: Operand) -> Tensor:
    """Return ``input >= other``."""
    return P.GreaterEqual()(input, other)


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


eq = equal
ne = not_equal
lt = less
le = less_equal
gt = greater
ge = greater_equal
