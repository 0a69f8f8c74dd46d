"""Primitives that work element by element, with broadcasting."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import rowkit as rk
from rowkit.extend import carries_gradient, wrap

from ... import _checks, _devices, _dtypes
from ..._errors import not_provided
from ...common import Tensor
from ..primitive import _variant, _WithoutAttributes
from ._shapes import listed

Operand = Tensor | float


def operands(owner: str, **values: object) -> list[Any]:
    """Return tensors and numbers on the target. If all are numbers, the first becomes a tensor."""
    given = {name: value for name, value in values.items() if not isinstance(value, int | float)}
    _checks.tensors(owner, **given)
    first, *others = values.values()
    placed = _devices.on_target(first if given else Tensor(first), *others)
    # rowkit's own class, so that its operators do not come back through the front.
    return [rk.asarray(value) if isinstance(value, rk.Tensor) else value for value in placed]


def tensor_operands(owner: str, **values: object) -> list[rk.Tensor]:
    """Return :func:`operands` that must all be tensors."""
    _checks.tensors(owner, **values)
    return [rk.asarray(value) for value in _devices.on_target(*values.values())]


def _truth(x: Any) -> Any:
    return _dtypes.converted(x, rk.bool) if isinstance(x, rk.Tensor) else bool(x)


def _sign(x: rk.Tensor) -> rk.Tensor:
    return rk.where(x > 0, 1, rk.where(x < 0, 0 - rk.ones_like(x), rk.stop_gradient(x)))


def _divide_keeping_dtype(x: Any, y: Any) -> Any:
    dtype = (x * y).dtype if _is_integral(x) and _is_integral(y) else None
    if dtype is None:
        return x / y
    x, y = (value if isinstance(value, rk.Tensor) else Tensor(value) for value in (x, y))
    return _dtypes.quotient(x, y, dtype)


def _is_integral(value: Any) -> bool:
    return value.dtype not in _dtypes.FLOATS if isinstance(value, rk.Tensor) else isinstance(value, int)


class _Unary(_WithoutAttributes):
    _compute: Callable[[Any], rk.Tensor]

    def __call__(self, input: Tensor) -> Tensor:
        _checks.tensors(self.name, input=input)
        return wrap(Tensor, self._compute(*_devices.on_target(input)))


class _Binary(_WithoutAttributes):
    _compute: Callable[[Any, Any], rk.Tensor]

    def __call__(self, input: Operand, other: Operand) -> Tensor:
        return wrap(Tensor, self._compute(*operands(self.name, input=input, other=other)))


Neg = _variant(_Unary, "Neg", "``-input``.", _compute=operator.neg)
Abs = _variant(_Unary, "Abs", "The absolute value.", _compute=rk.abs)
Square = _variant(_Unary, "Square", "``input * input``.", _compute=rk.square)
Sqrt = _variant(_Unary, "Sqrt", "The square root.", _compute=rk.sqrt)
Exp = _variant(_Unary, "Exp", "The exponential.", _compute=rk.exp)
Log = _variant(_Unary, "Log", "The natural logarithm.", _compute=rk.log)
Tanh = _variant(_Unary, "Tanh", "The hyperbolic tangent.", _compute=rk.tanh)
Sigmoid = _variant(_Unary, "Sigmoid", "``1 / (1 + exp(-input))``.", _compute=rk.sigmoid)
Softplus = _variant(_Unary, "Softplus", "``log(1 + exp(input))``.", _compute=rk.softplus)
ReLU = _variant(_Unary, "ReLU", "``max(input, 0)``.", _compute=rk.relu)
Sin = _variant(_Unary, "Sin", "The sine.", _compute=rk.sin)
Cos = _variant(_Unary, "Cos", "The cosine.", _compute=rk.cos)
Rsqrt = _variant(_Unary, "Rsqrt", "``1 / sqrt(input)``.", _compute=lambda x: 1 / rk.sqrt(x))
Reciprocal = _variant(_Unary, "Reciprocal", "``1 / input``.", _compute=lambda x: 1 / x)
Sign = _variant(_Unary, "Sign", "-1, 0 or 1 by the sign, and NaN for NaN.", _compute=_sign)
IsFinite = _variant(_Unary, "IsFinite", "True except at infinities and NaN.", _compute=lambda x: rk.abs(x) < math.inf)
IsNan = _variant(_Unary, "IsNan", "True at NaN.", _compute=lambda x: ~(x <= math.inf))
LogicalNot = _variant(_Unary, "LogicalNot", "True at zeros.", _compute=lambda x: ~_truth(x))
ZerosLike = _variant(_Unary, "ZerosLike", "Zeros of the input's shape and dtype.", _compute=rk.zeros_like)
OnesLike = _variant(_Unary, "OnesLike", "Ones of the input's shape and dtype.", _compute=rk.ones_like)

Add = _variant(_Binary, "Add", "``input + other``.", _compute=operator.add)
TensorAdd = _variant(_Binary, "TensorAdd", "The older name of ``Add``.", _compute=operator.add)
Sub = _variant(_Binary, "Sub", "``input - other``.", _compute=operator.sub)
Mul = _variant(_Binary, "Mul", "``input * other``.", _compute=operator.mul)
Div = _variant(_Binary, "Div", "``input / other``. Integers give float32.", _compute=operator.truediv)
RealDiv = _variant(
    _Binary,
    "RealDiv",
    "``input / other``. Integers give integers, rounded towards zero.",
    _compute=_divide_keeping_dtype,
)
Maximum = _variant(_Binary, "Maximum", "The larger of two operands.", _compute=rk.maximum)
Minimum = _variant(_Binary, "Minimum", "The smaller of two operands.", _compute=rk.minimum)
Equal = _variant(_Binary, "Equal", "``input == other``.", _compute=operator.eq)
NotEqual = _variant(_Binary, "NotEqual", "``input != other``.", _compute=operator.ne)
Less = _variant(_Binary, "Less", "``input < other``.", _compute=operator.lt)
LessEqual = _variant(_Binary, "LessEqual", "``input <= other``.", _compute=operator.le)
Greater = _variant(_Binary, "Greater", "``input > other``.", _compute=operator.gt)
GreaterEqual = _variant(_Binary, "GreaterEqual", "``input >= other``.", _compute=operator.ge)
LogicalAnd = _variant(_Binary, "LogicalAnd", "True where both are.", _compute=lambda x, y: _truth(x) & _truth(y))
LogicalOr = _variant(_Binary, "LogicalOr", "True where either is.", _compute=lambda x, y: _truth(x) | _truth(y))


class AddN(_WithoutAttributes):
    """The sum of a tuple or a list of Tensors of one shape."""

    def __call__(self, x: Sequence[Tensor]) -> Tensor:
        terms = [rk.asarray(term) for term in listed(self.name, x)]
        _checks.same_shape(f"{self.name}: give one or more Tensors of the same shape", *terms)
        return wrap(Tensor, functools.reduce(operator.add, terms) if terms[1:] else terms[0].copy())


class Pow(_WithoutAttributes):
    """``input ** exponent``, for an exponent that is a number or a Tensor of one."""

    def __call__(self, input: Operand, exponent: Operand) -> Tensor:
        base, power = operands(self.name, input=input, exponent=exponent)
        if not isinstance(power, rk.Tensor):
            return wrap(Tensor, base**power)
        if power.size != 1:
            raise NotImplementedError(not_provided("Pow with more than one exponent"))
        # The result has the shape and the dtype of a product.
        base, number = base * rk.ones_like(power), power.item()
        if not carries_gradient(power):
            return wrap(Tensor, base**number)
        # rowkit's exponents are numbers. This factor is 1, and gives the exponent its gradient.
        factor = rk.exp((power - number) * rk.log(rk.where((base > 0) & (base < math.inf), base, 1)))
        return wrap(Tensor, base**number * factor)


class Select(_WithoutAttributes):
    """``input`` where the bool Tensor ``condition`` holds, and ``other`` elsewhere."""

    def __call__(self, condition: Tensor, input: Operand, other: Operand) -> Tensor:
        _checks.tensors(self.name, condition=condition)
        _checks.dtype(self.name, "condition", condition, rk.bool)
        return wrap(Tensor, rk.where(*operands(self.name, condition=condition, input=input, other=other)))


class MaskedFill(_WithoutAttributes):
    """``value``, in the input's dtype, where the bool Tensor ``mask`` holds, and ``input_x`` elsewhere."""

    def __call__(self, input_x: Tensor, mask: Tensor, value: Operand) -> Tensor:
        _checks.tensors(self.name, input_x=input_x)
        return Select()(mask, Tensor(value, input_x.dtype), input_x)
