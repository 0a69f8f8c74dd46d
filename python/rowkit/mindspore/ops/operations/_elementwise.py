"""Primitives that work element by element, with broadcasting."""

import operator
from collections.abc import Callable
from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes
from ..._errors import not_provided
from ...common import Tensor
from ..primitive import _variant, _WithoutAttributes

Operand = Tensor | float


def operands(owner: str, **values: object) -> list[Any]:
    """Return tensors and numbers on the target. If all are numbers, the first becomes a tensor."""
    given = {name: value for name, value in values.items() if not isinstance(value, int | float)}
    _checks.tensors(owner, **given)
    first, *others = values.values()
    placed = _devices.on_target(first if given else Tensor(first), *others)
    # rowkit's own class, so that its operators do not come back through the front.
    return [rk.asarray(value) if isinstance(value, rk.Tensor) else value for value in placed]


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
ZerosLike = _variant(_Unary, "ZerosLike", "Zeros of the input's shape and dtype.", _compute=rk.zeros_like)
OnesLike = _variant(_Unary, "OnesLike", "Ones of the input's shape and dtype.", _compute=rk.ones_like)

Add = _variant(_Binary, "Add", "``input + other``.", _compute=operator.add)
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


class Pow(_WithoutAttributes):
    """``input ** exponent``, for an exponent that is a number or a Tensor of one. It gets no gradient."""

    def __call__(self, input: Operand, exponent: Operand) -> Tensor:
        if isinstance(exponent, rk.Tensor):
            if exponent.size != 1:
                raise NotImplementedError(not_provided("Pow with more than one exponent"))
            exponent = exponent.item()
        base, power = operands(self.name, input=input, exponent=exponent)
        return wrap(Tensor, base**power)


class Select(_WithoutAttributes):
    """``input`` where the bool Tensor ``condition`` holds, and ``other`` elsewhere."""

    def __call__(self, condition: Tensor, input: Operand, other: Operand) -> Tensor:
        _checks.tensors(self.name, condition=condition)
        _checks.dtype(self.name, "condition", condition, rk.bool)
        return wrap(Tensor, rk.where(*operands(self.name, condition=condition, input=input, other=other)))
