"""Primitives that add by index."""

import rowkit as rk
from rowkit._core import wrap

from ... import _checks, _devices
from ..._errors import translating_bad_ids
from ...common import Tensor
from ..primitive import Primitive

__all__ = ["IndexAdd"]


class IndexAdd(Primitive):
    """Adds the slices of ``y`` to slices ``indices`` of ``x`` along ``axis``, in place, and returns a snapshot of it.

    A bad index is a ``RuntimeError`` and nothing is written, whatever ``check_index_bound`` says.
    """

    axis: int
    use_lock: bool
    check_index_bound: bool

    def __init__(self, axis: int, use_lock: bool = True, check_index_bound: bool = True) -> None:
        super().__init__("IndexAdd")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("use_lock", use_lock)
        self.add_prim_attr("check_index_bound", check_index_bound)

    def __call__(self, x: Tensor, indices: Tensor, y: Tensor) -> Tensor:
        _checks.tensors(self.name, x=x, indices=indices, y=y)
        if indices.ndim != 1:
            raise ValueError(f"{self.name}: indices must have 1 dimension, not {indices.ndim}")
        target = _devices.prepare_target()
        # The write must reach x itself, so a Tensor that is not on the target is updated where it is.
        indices, y = _devices.on(x.device, indices), _devices.on(x.device, y)
        updated = translating_bad_ids(rk.index_add, x, indices, y, self.axis, out=x)
        return wrap(Tensor, rk.Tensor.copy(updated) if x.device == target else rk.Tensor.to(updated, target))
