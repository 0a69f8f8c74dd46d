"""Layers without Parameters."""

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes, ops
from ...common import Tensor, float32
from ...ops.operations._elementwise import tensor_operands
from ...ops.operations._layouts import flattened
from ...ops.operations._reductions import Axes, as_axes
from ..cell import Cell

__all__ = ["ClipByNorm", "Dropout", "Flatten", "Identity", "Norm", "OneHot"]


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


class Dropout(Cell):
    """In training, zeroes each element with the chance ``p``, or ``1 - keep_prob``, and scales the others up."""

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: rk.DType = float32) -> None:
        super().__init__()
        if p is not None and not 0 <= _checks.number("Dropout", "p", p, "finite") < 1:
            raise ValueError(f"Dropout: p must be in [0, 1), but is {p}")
        self.dropout = ops.Dropout(_checks.real("Dropout", "keep_prob", keep_prob, "finite") if p is None else 1.0 - p)
        self.keep_prob, self.p = keep_prob, p

    def construct(self, x: Tensor) -> Tensor:
        """Return ``x`` with a new choice of zeros, or as it is outside training."""
        return self.dropout(x)[0] if self.training and self.keep_prob != 1 and self.p != 0 else x


class Flatten(Cell):
    """Merges the axes from ``start_dim`` to ``end_dim``."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Tensor) -> Tensor:
        """Return the same values in the new shape."""
        return flattened("Flatten", x, self.start_dim, self.end_dim)


class Identity(Cell):
    """Gives its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def construct(self, input: Tensor) -> Tensor:
        """Return ``input``."""
        return input


class Norm(Cell):
    """The L2 norm over ``axis``. No axes means all of them."""

    def __init__(self, axis: Axes = (), keep_dims: bool = False) -> None:
        super().__init__()
        self.axis, self.keep_dims = axis, _checks.flag("Norm", "keep_dims", keep_dims)

    def construct(self, x: Tensor) -> Tensor:
        """Return the norms."""
        return ops.norm(x, dim=self.axis, keepdim=self.keep_dims)


class ClipByNorm(Cell):
    """Scales a Tensor down where its L2 norm over ``axis``, by default over all axes, is above a limit."""

    def __init__(self, axis: Axes = None) -> None:
        super().__init__()
        self.axis = as_axes("ClipByNorm", axis)

    def construct(self, x: Tensor, clip_norm: Tensor) -> Tensor:
        """Return the result, in at least float32. ``clip_norm`` is a Tensor of one number, or broadcasts."""
        values, limit = tensor_operands("ClipByNorm", x=x, clip_norm=clip_norm)
        return wrap(Tensor, _shortened(values, rk.reshape(limit, ()) if limit.size == 1 else limit, self.axis))


def _shortened(x: rk.Tensor, max_norm: rk.Tensor, axis: int | tuple[int, ...] | None) -> rk.Tensor:
    """Return ``x`` in at least float32, with its L2 norms over ``axis`` limited to ``max_norm``."""
    wide, limit = _dtypes.widened(x, rk.float32), _dtypes.widened(max_norm, rk.float32)
    # The maximum comes before the root, whose gradient at a row of zeros is infinite.
    norms = rk.sqrt(rk.maximum(rk.sum(rk.square(wide), axis, keepdims=True), rk.square(limit)))
    return wide * (limit / norms)
