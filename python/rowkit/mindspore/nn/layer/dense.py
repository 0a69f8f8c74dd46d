"""Layers of matrix products."""

import math
from collections.abc import Callable

import rowkit as rk

from ... import _checks, ops
from ...common import Parameter, Tensor
from ...common.initializer import Init, Uniform, initializer
from ...ops.operations._matrices import product
from ..cell import Cell
from .activation import get_activation

__all__ = ["Dense", "MatMul"]


class Dense(Cell):
    """``activation(x @ weight.T + bias)`` on the last axis. Both start uniform within ``in_channels**-0.5``."""

    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Init | None = None,
        bias_init: Init | None = None,
        has_bias: bool = True,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        dtype: rk.DType = rk.float32,
    ) -> None:
        super().__init__()
        self.in_channels = _checks.positive_integer("Dense", "in_channels", in_channels)
        self.out_channels = _checks.positive_integer("Dense", "out_channels", out_channels)
        self.has_bias = _checks.flag("Dense", "has_bias", has_bias)
        if not (activation is None or isinstance(activation, str | Cell | ops.Primitive)):
            raise TypeError(f"Dense: activation must be a name, a Cell or a primitive, not {type(activation).__name__}")

        def start(init: Init | None, *shape: int) -> Tensor:
            return initializer(Uniform(1 / math.sqrt(in_channels)) if init is None else init, shape, dtype)

        self.weight = Parameter(start(weight_init, out_channels, in_channels), "weight")
        self.bias = Parameter(start(bias_init, out_channels), "bias") if has_bias else None
        self.activation = get_activation(activation, "Dense") if isinstance(activation, str) else activation

    def construct(self, x: Tensor) -> Tensor:
        """Return the result, in the shape of ``x`` with ``out_channels`` as the last size."""
        result = ops.dense(x, self.weight, self.bias)
        return result if self.activation is None else self.activation(result)


class MatMul(Cell):
    """``ops.matmul``, with the last two axes of either operand swapped first."""

    def __init__(self, transpose_x1: bool = False, transpose_x2: bool = False) -> None:
        super().__init__()
        self.transpose_x1 = _checks.flag("MatMul", "transpose_x1", transpose_x1)
        self.transpose_x2 = _checks.flag("MatMul", "transpose_x2", transpose_x2)

    def construct(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Return the product."""
        return product("MatMul", x1, x2, self.transpose_x1, self.transpose_x2)
