"""Functions about the flow of values, which compute nothing."""

from typing import TypeVar

from ..operations import Assign, StopGradient
from ..primitive import _as_function

__all__ = ["assign", "depend", "stop_gradient"]

_T = TypeVar("_T")

stop_gradient = _as_function(StopGradient, __name__)
assign = _as_function(Assign, __name__)


def depend(value: _T, expr: object) -> _T:
    """Return ``value``; see ``Depend``."""
    return value
