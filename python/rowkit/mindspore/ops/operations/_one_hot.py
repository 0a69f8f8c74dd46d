"""The primitive that encodes indices."""

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices
from ...common import Tensor
from ..primitive import Primitive


class OneHot(Primitive):
    """Encodes ``indices`` along a new ``axis`` of length ``depth``, in the dtype of the two value Tensors.

    ``axis`` lies in ``[-1, indices.ndim]``. An index outside ``[0, depth)`` is all off.
    """

    axis: int

    def __init__(self, axis: int = -1) -> None:
        super().__init__("OneHot")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))

    def __call__(self, indices: Tensor, depth: int | Tensor, on_value: Tensor, off_value: Tensor) -> Tensor:
        _checks.tensors(self.name, indices=indices, on_value=on_value, off_value=off_value)
        depth = _checks.integer_or_tensor(self.name, "depth", depth)
        if on_value.dtype != off_value.dtype:
            raise TypeError(f"{self.name}: on_value is {on_value.dtype}, but off_value is {off_value.dtype}")
        if not -1 <= self.axis <= indices.ndim:
            raise ValueError(f"{self.name}: axis is {self.axis}, outside [-1, {indices.ndim}]")
        indices, on_value, off_value = _devices.on_target(indices, on_value, off_value)
        on, off = (value.reshape(()) if value.ndim else value for value in (on_value, off_value))
        return wrap(Tensor, rk.one_hot(indices, depth, on, off, axis=self.axis, dtype=on.dtype, bounds="skip"))
