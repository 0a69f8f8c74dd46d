"""Primitives about the flow of values, which compute nothing."""

from typing import Any, TypeVar

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes
from ..._tensor import snapshot
from ..._tree import map_leaves
from ...common import Tensor
from ..primitive import _WithoutAttributes

__all__ = ["Assign", "Depend", "StopGradient"]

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
