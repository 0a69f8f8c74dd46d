"""Functions about the flow of values, which compute nothing."""

from typing import Any, TypeVar

from ...common import Tensor
from ..operations import Assign, StopGradient

__all__ = ["assign", "depend", "stop_gradient"]

_T = TypeVar("_T")


def stop_gradient(value: Any) -> Any:
    """Return a Tensor, or a tuple of them, through which no gradient flows."""
    return StopGradient()(value)


def depend(value: _T, expr: object) -> _T:
    """Return ``value``; see ``Depend``."""
    return value


def assign(variable: Tensor, value: Tensor | float) -> Tensor:
    """Overwrite ``variable`` in place, and return it."""
    return Assign()(variable, value)
