"""Functions that limit values."""

from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks
from ..._tree import map_leaves
from ...common import Tensor
from ..operations._elementwise import Operand, operands

__all__ = ["clamp", "clip", "clip_by_value"]


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Return ``input`` limited to ``[min, max]``. One of the two may be left out."""
    _checks.tensors("clamp", input=input)
    limits = {name: limit for name, limit in {"low": min, "high": max}.items() if limit is not None}
    if not limits:
        raise ValueError("clamp: min and max cannot both be None")
    x, *placed = operands("clamp", input=input, **limits)
    return wrap(Tensor, rk.clip(x, **dict(zip(limits, placed, strict=True))))


def clip_by_value(x: Any, clip_value_min: Operand | None = None, clip_value_max: Operand | None = None) -> Any:
    """Return :func:`clamp` of a Tensor, or of each in a tuple or a list."""
    return map_leaves(lambda tensor: clamp(tensor, clip_value_min, clip_value_max), x)


clip = clamp
