"""Primitives about the flow of values, and those that write a whole Tensor."""

from typing import Any, TypeVar

import rowkit as rk
from rowkit.extend import break_graph, wrap

from ... import _checks, _dtypes
from ..._tensor import snapshot
from ..._tree import map_leaves
from ...common import Tensor
from ..primitive import _WithoutAttributes

__all__ = ["Assign", "AssignAdd", "AssignSub", "Depend", "Identity", "Print", "StopGradient"]

_T = TypeVar("_T")


class StopGradient(_WithoutAttributes):
    """Returns a Tensor, or a tuple of them, through which no gradient flows."""

    def __call__(self, value: Any) -> Any:
        def stop(leaf: object) -> object:
            return wrap(Tensor, rk.stop_gradient(snapshot(leaf))) if isinstance(leaf, rk.Tensor) else leaf

        return map_leaves(stop, value)


class Depend(_WithoutAttributes):
    """Returns ``value``. A rowkit graph keeps the program's order, so ``expr`` has run already."""

    def __call__(self, value: _T, expr: object) -> _T:
        return value


class Assign(_WithoutAttributes):
    """Overwrites ``variable`` in place with a number or a Tensor, and returns it."""

    def __call__(self, variable: Tensor, value: Tensor | float) -> Tensor:
        _checks.tensors(self.name, variable=variable)
        if isinstance(value, int | float):
            return variable.copy_from(value)
        _checks.tensors(self.name, value=value)
        values = _dtypes.widened(rk.Tensor.to(value, variable.device), variable.dtype)
        _checks.dtype(self.name, "value", values, variable.dtype)
        if values.ndim:
            _checks.same_shape(f"{self.name}: value must have the shape of variable", variable, values)
        return variable.copy_from(values)


class AssignAdd(_WithoutAttributes):
    """Adds a number or a Tensor to ``variable`` in place, and returns it."""

    def __call__(self, variable: Tensor, value: Tensor | float) -> Tensor:
        return Assign()(variable, variable + value)


class AssignSub(_WithoutAttributes):
    """Subtracts a number or a Tensor from ``variable`` in place, and returns it."""

    def __call__(self, variable: Tensor, value: Tensor | float) -> Tensor:
        return Assign()(variable, variable - value)


class Identity(_WithoutAttributes):
    """Returns a copy of a Tensor."""

    def __call__(self, input_x: Tensor) -> Tensor:
        _checks.tensors(self.name, input_x=input_x)
        return Tensor.copy(input_x)


class Print(_WithoutAttributes):
    """Prints each argument on a line of its own. A function that prints runs op by op, so that it prints each time."""

    def __call__(self, *values: object) -> None:
        break_graph("it uses Print")
        print(*values, sep="\n")
