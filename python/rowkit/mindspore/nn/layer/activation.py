"""Activations as Cells."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import rowkit as rk

from ... import _checks, ops
from ..._imports import defined_in
from ...common import Parameter, Tensor
from ...common.initializer import initializer
from ..cell import Cell


class _Applying(Cell):
    _function: Callable[[Tensor], Tensor]

    def __init__(self) -> None:
        super().__init__()

    def construct(self, x: Tensor) -> Tensor:
        """Return the activation of ``x``."""
        return self._function(x)


class ReLU(_Applying):
    """``max(x, 0)``."""

    _function = staticmethod(ops.relu)


class ReLU6(_Applying):
    """``min(max(x, 0), 6)``."""

    _function = staticmethod(ops.relu6)


class Sigmoid(_Applying):
    """``1 / (1 + exp(-x))``."""

    _function = staticmethod(ops.sigmoid)


class LogSigmoid(_Applying):
    """The logarithm of the sigmoid, which stays finite for any finite ``x``."""

    _function = staticmethod(ops.logsigmoid)


class SiLU(_Applying):
    """``x * sigmoid(x)``."""

    _function = staticmethod(ops.silu)


class Tanh(_Applying):
    """The hyperbolic tangent."""

    _function = staticmethod(ops.tanh)


class Softmax(_Applying):
    """The softmax along ``axis``."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self._function = ops.Softmax(axis)


class LogSoftmax(_Applying):
    """The logarithm of the softmax along ``axis``."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self._function = ops.LogSoftmax(axis)


class ELU(_Applying):
    """``x`` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._function = ops.Elu(alpha)


class GELU(Cell):
    """The Gaussian error linear unit. Only the approximation by tanh is provided."""

    def __init__(self, approximate: bool = True) -> None:
        super().__init__()
        self.approximate = "tanh" if _checks.flag("GELU", "approximate", approximate) else "none"

    def construct(self, x: Tensor) -> Tensor:
        """Return the activation of ``x``."""
        return ops.gelu(x, self.approximate)


class LeakyReLU(Cell):
    """``x`` where it is positive, and ``alpha * x`` elsewhere."""

    def __init__(self, alpha: float = 0.2) -> None:
        super().__init__()
        self.alpha = alpha

    def construct(self, x: Tensor) -> Tensor:
        """Return the activation of ``x``."""
        return ops.leaky_relu(x, self.alpha)


class PReLU(Cell):
    """A :class:`LeakyReLU` with a trained slope ``w`` for each of the ``channel`` places along axis 1."""

    def __init__(self, channel: int = 1, w: float | list[float] | Tensor = 0.25) -> None:
        super().__init__()
        self.w = Parameter(initializer(Tensor(w, rk.float32) if isinstance(w, list) else w, channel), "a")

    def construct(self, x: Tensor) -> Tensor:
        """Return the activation of ``x``."""
        _checks.tensors("PReLU", x=x)
        return ops.prelu(x, ops.cast(self.w, x.dtype))


_BY_NAME: dict[str, type[Cell]] = {
    kind.__name__.lower(): kind
    for kind in (ELU, GELU, LeakyReLU, LogSigmoid, LogSoftmax, PReLU, ReLU, ReLU6, SiLU, Sigmoid, Softmax, Tanh)
}


def get_activation(name: str | None, prim_name: str | None = None) -> Cell | None:
    """Return a new activation by the name of its class in lower case, or ``None`` for ``None``."""
    if name is None:
        return None
    if name not in _BY_NAME:
        raise KeyError(
            f"{prim_name or 'get_activation'}: the activation must be one of {tuple(_BY_NAME)}, not {name!r}"
        )
    return _BY_NAME[name]()


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
