"""Functions that limit values."""

from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices
from ..._errors import not_provided
from ..._tree import map_leaves
from ...common import RowTensorInner, Tensor
from ..operations._elementwise import Operand, operands

__all__ = ["clamp", "clip", "clip_by_global_norm", "clip_by_norm", "clip_by_value"]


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


def clip_by_global_norm(x: Any, clip_norm: float = 1.0, use_norm: None = None) -> Any:
    """Scale gradients down if their joint L2 norm is above ``clip_norm``. A RowTensor stays one."""
    if use_norm is not None:
        raise ValueError("clip_by_global_norm: use_norm must be None")
    limit = _checks.number("clip_by_global_norm", "clip_norm", clip_norm, "positive")
    is_bare = not isinstance(x, tuple | list)
    clipped, _ = rk.optim.clip_by_global_norm(_devices.on_target(*([x] if is_bare else x)), limit)
    results = tuple(
        wrap(RowTensorInner, each) if isinstance(each, rk.RowTensor) else wrap(Tensor, each) for each in clipped
    )
    return results[0] if is_bare else results


def clip_by_norm(x: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False) -> Any:
    """Return :func:`clip_by_global_norm`. Other norms, and the check that would read a value, are not provided."""
    if norm_type != 2 or error_if_nonfinite:
        raise NotImplementedError(not_provided("clip_by_norm with another norm_type than 2, or error_if_nonfinite"))
    return clip_by_global_norm(x, max_norm)


clip = clamp
