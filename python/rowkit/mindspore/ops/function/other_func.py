"""Functions about the flow of values, and those that write a whole Tensor."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ..operations import Assign, AssignAdd, AssignSub, Identity, StopGradient
from ..primitive import _as_function

__all__ = ["assign", "assign_add", "assign_sub", "depend", "identity", "partial", "stop_gradient"]

_T = TypeVar("_T")

stop_gradient = _as_function(StopGradient, __name__)
assign = _as_function(Assign, __name__)
assign_add = _as_function(AssignAdd, __name__)
assign_sub = _as_function(AssignSub, __name__)
identity = _as_function(Identity, __name__)


def depend(value: _T, expr: object) -> _T:
    """Return ``value``; see ``Depend``."""
    return value


def partial(fn: Callable[..., _T], *args: Any) -> Callable[..., _T]:
    """Return ``fn`` with its first arguments fixed."""
    return functools.partial(fn, *args)
