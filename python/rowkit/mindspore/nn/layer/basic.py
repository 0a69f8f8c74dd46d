"""Layers without Parameters."""

import rowkit as rk

from ... import _checks, ops
from ...common import Tensor, float32
from ..cell import Cell

__all__ = ["OneHot"]


class OneHot(Cell):
    """Encodes indices along a new ``axis`` of length ``depth``. An index outside ``[0, depth)`` is all off."""

    def __init__(
        self,
        axis: int = -1,
        depth: int = 1,
        on_value: float | Tensor = 1.0,
        off_value: float | Tensor = 0.0,
        dtype: rk.DType = float32,
    ) -> None:
        super().__init__()
        self.onehot = ops.OneHot(axis)
        self.depth = _checks.integer_or_tensor("OneHot", "depth", depth)
        self.on_value = Tensor(on_value, dtype)
        self.off_value = Tensor(off_value, dtype)
        self.dtype = dtype

    def construct(self, indices: Tensor) -> Tensor:
        """Return the encoding of ``indices``."""
        return self.onehot(indices, self.depth, self.on_value, self.off_value)
