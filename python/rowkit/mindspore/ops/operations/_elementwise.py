"""Primitives that work element by element, with broadcasting."""

import operator
from collections.abc import Callable
from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes
from ..._errors import not_provided
from ...common import Tensor
from ..primitive import _WithoutAttributes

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


class Neg(_Unary):
    """``-input``."""

    _compute = staticmethod(operator.neg)


class Abs(_Unary):
    """The absolute value."""

    _compute = staticmethod(rk.abs)


class Square(_Unary):
    """``input * input``."""

    _compute = staticmethod(rk.square)


class Sqrt(_Unary):
    """The square root."""

    _compute = staticmethod(rk.sqrt)


class Exp(_Unary):
    """The exponential."""

    _compute = staticmethod(rk.exp)


class Log(_Unary):
    """The natural logarithm."""

    _compute = staticmethod(rk.log)


class Tanh(_Unary):
    """The hyperbolic tangent."""

    _compute = staticmethod(rk.tanh)


class Sigmoid(_Unary):
    """``1 / (1 + exp(-input))``."""

    _compute = staticmethod(rk.sigmoid)


class Softplus(_Unary):
    """``log(1 + exp(input))``."""

    _compute = staticmethod(rk.softplus)


class ReLU(_Unary):
    """``max(input, 0)``."""

    _compute = staticmethod(rk.relu)


class ZerosLike(_Unary):
    """Zeros of the input's shape and dtype."""

    _compute = staticmethod(rk.zeros_like)


class OnesLike(_Unary):
    """Ones of the input's shape and dtype."""

    _compute = staticmethod(rk.ones_like)


class Add(_Binary):
    """``input + other``."""

    _compute = staticmethod(operator.add)


class Sub(_Binary):
    """``input - other``."""

    _compute = staticmethod(operator.sub)


class Mul(_Binary):
    """``input * other``."""

    _compute = staticmethod(operator.mul)


class Div(_Binary):
    """``input / other``. Integers give float32."""

    _compute = staticmethod(operator.truediv)


class RealDiv(_Binary):
    """``input / other``. Integers give integers, rounded towards zero."""

    _compute = staticmethod(_divide_keeping_dtype)


class Maximum(_Binary):
    """The larger of two operands."""

    _compute = staticmethod(rk.maximum)


class Minimum(_Binary):
    """The smaller of two operands."""

    _compute = staticmethod(rk.minimum)


class Equal(_Binary):
    """``input == other``."""

    _compute = staticmethod(operator.eq)


class NotEqual(_Binary):
    """``input != other``."""

    _compute = staticmethod(operator.ne)


class Less(_Binary):
    """``input < other``."""

    _compute = staticmethod(operator.lt)


class LessEqual(_Binary):
    """``input <= other``."""

    _compute = staticmethod(operator.le)


class Greater(_Binary):
    """``input > other``."""

    _compute = staticmethod(operator.gt)


class GreaterEqual(_Binary):
    """``input >= other``."""

    _compute = staticmethod(operator.ge)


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
