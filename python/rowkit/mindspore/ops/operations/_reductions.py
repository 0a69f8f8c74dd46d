"""Primitives that work along axes."""

import math
from collections.abc import Callable, Sequence

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes
from ...common import Tensor
from ..primitive import Primitive, _WithoutAttributes
from ._shapes import along, viewable

Axes = int | Sequence[int] | Tensor | None


def as_axes(owner: str, axis: Axes) -> tuple[int, ...] | None:
    """Return axes as rowkit takes them. In MindSpore, an empty tuple means all of them."""
    if axis is None:
        return None
    if isinstance(axis, tuple | list) or (isinstance(axis, rk.Tensor) and axis.ndim):
        return _checks.integers(owner, "axis", axis) or None
    return (_checks.integer_or_tensor(owner, "axis", axis),)


class _Reduce(Primitive):
    _compute: Callable[..., rk.Tensor]
    keep_dims: bool

    def __init__(self, keep_dims: bool = False) -> None:
        super().__init__(type(self).__name__)
        self.add_prim_attr("keep_dims", _checks.flag(self.name, "keep_dims", keep_dims))

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        _checks.tensors(self.name, x=x)
        result = self._compute(*_devices.on_target(x), self._axes(axis), keepdims=self.keep_dims)
        return wrap(Tensor, _dtypes.converted(result, x.dtype))

    def _axes(self, axis: Axes) -> tuple[int, ...] | None:
        return as_axes(self.name, axis)


class ReduceSum(_Reduce):
    """The sum over ``axis``, in the input's dtype. No axes means all of them or, with ``skip_mode``, none."""

    _compute = staticmethod(rk.sum)
    skip_mode: bool

    def __init__(self, keep_dims: bool = False, skip_mode: bool = False) -> None:
        super().__init__(keep_dims)
        self.add_prim_attr("skip_mode", _checks.flag(self.name, "skip_mode", skip_mode))

    def _axes(self, axis: Axes) -> tuple[int, ...] | None:
        return super()._axes(axis) or (() if self.skip_mode else None)


def _mean(x: rk.Tensor, axis: tuple[int, ...] | None, keepdims: bool) -> rk.Tensor:
    # rowkit's mean of integers is float32, which does not hold every int32.
    return rk.mean(x if x.dtype in _dtypes.FLOATS else x.astype(rk.float64), axis, keepdims=keepdims)


class ReduceMean(_Reduce):
    """The mean over ``axis``, in the input's dtype. No axes means all of them."""

    _compute = staticmethod(_mean)


class ReduceMax(_Reduce):
    """The maximum over ``axis``. No axes means all of them."""

    _compute = staticmethod(rk.max)


class ReduceMin(_Reduce):
    """The minimum over ``axis``. No axes means all of them."""

    _compute = staticmethod(rk.min)


class ReduceAny(_Reduce):
    """Whether some element over ``axis`` is true. No axes means all of them."""

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return wrap(Tensor, rk.sum(viewable(self.name, x) != 0, self._axes(axis), keepdims=self.keep_dims) > 0)


class ReduceAll(_Reduce):
    """Whether every element over ``axis`` is true. No axes means all of them."""

    def __call__(self, x: Tensor, axis: Axes = ()) -> Tensor:
        return wrap(Tensor, rk.sum(viewable(self.name, x) == 0, self._axes(axis), keepdims=self.keep_dims) == 0)


class FloatStatus(_WithoutAttributes):
    """A float32 of shape ``(1,)``: 1 if the input has an infinity or a NaN, and else 0."""

    def __call__(self, x: Tensor) -> Tensor:
        is_finite = rk.abs(viewable(self.name, x)) < math.inf
        return wrap(Tensor, rk.reshape(rk.sum(~is_finite) > 0, 1).astype(rk.float32))


class CumSum(Primitive):
    """The running sums along ``axis``: with ``exclusive`` of the earlier elements, with ``reverse`` from the end."""

    exclusive: bool
    reverse: bool

    def __init__(self, exclusive: bool = False, reverse: bool = False) -> None:
        super().__init__("CumSum")
        self.add_prim_attr("exclusive", _checks.flag(self.name, "exclusive", exclusive))
        self.add_prim_attr("reverse", _checks.flag(self.name, "reverse", reverse))

    def __call__(self, input: Tensor, axis: int) -> Tensor:
        x = viewable(self.name, input)
        axis = _checks.axis(self.name, axis, x.ndim)
        in_order = along(axis, slice(None, None, -1 if self.reverse else 1))
        sums = _delayed(x[in_order], axis, 1) if self.exclusive else x[in_order].copy()
        # Each pass doubles the number of elements that a sum covers.
        for power in range(max(x.shape[axis] - 1, 0).bit_length()):
            sums = sums + _delayed(sums, axis, 2**power)
        return wrap(Tensor, sums[in_order])


def _delayed(x: rk.Tensor, axis: int, places: int) -> rk.Tensor:
    return rk.concat([rk.zeros_like(x[along(axis, slice(places))]), x[along(axis, slice(-places))]], axis)


class Argmax(Primitive):
    """The first position of the maximum along ``axis``, as int32 or int64."""

    _find: Callable[..., rk.Tensor] = staticmethod(rk.argmax)
    axis: int
    output_type: rk.DType

    def __init__(self, axis: int = -1, output_type: rk.DType = rk.int32) -> None:
        super().__init__(type(self).__name__)
        if output_type not in (rk.int32, rk.int64):
            raise TypeError(f"{self.name}: output_type must be int32 or int64, not {output_type}")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("output_type", output_type)

    def __call__(self, input_x: Tensor) -> Tensor:
        _checks.tensors(self.name, input_x=input_x)
        return wrap(Tensor, _dtypes.converted(self._find(_devices.on_target(input_x)[0], self.axis), self.output_type))


class LogSoftmax(Primitive):
    """The logarithm of the softmax along ``axis``."""

    axis: int

    def __init__(self, axis: int = -1) -> None:
        super().__init__("LogSoftmax")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))

    def __call__(self, logits: Tensor) -> Tensor:
        _checks.tensors(self.name, logits=logits)
        return wrap(Tensor, rk.log_softmax(_devices.on_target(logits)[0], self.axis))
