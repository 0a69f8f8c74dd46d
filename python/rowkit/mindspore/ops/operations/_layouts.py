"""Primitives that stack, repeat, cut or pad a Tensor. All but Stack and StridedSlice tie a graph to its shape."""

import math
from collections.abc import Sequence
from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks
from ..._errors import translating_bad_ids
from ...common import Tensor
from ..primitive import Primitive, _WithoutAttributes
from ._reductions import Axes, as_axes
from ._shapes import along, listed, viewable


def _broadcast(x: rk.Tensor, shape: Sequence[int]) -> rk.Tensor:
    return rk.where(rk.ones(shape, rk.bool, x.device), x, rk.zeros((), x.dtype, x.device))


def _resized(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def repeated(x: rk.Tensor, axis: int, count: int, each_element: bool = False) -> rk.Tensor:
    """Return ``x`` repeated along ``axis`` as a whole, or element by element."""
    if count == 1:
        return x
    length = x.shape[axis]
    sizes = (length, count) if each_element else (count, length)
    copies = _broadcast(x[along(axis + each_element, None)], _resized(x.shape, axis, *sizes))
    return rk.reshape(copies, _resized(x.shape, axis, length * count))


def flattened(owner: str, input: Tensor, first: int, last: int) -> Tensor:
    """Return a Tensor with its axes from ``first`` to ``last`` merged."""
    x = viewable(owner, input)
    first, last = (_checks.axis(owner, axis, x.ndim or 1) for axis in (first, last))
    if first > last:
        raise ValueError(f"{owner}: start_dim must not come after end_dim")
    if (first, last) == (0, max(x.ndim - 1, 0)):
        return wrap(Tensor, rk.reshape(x, -1))
    sizes = x.shape
    return wrap(Tensor, rk.reshape(x, (*sizes[:first], math.prod(sizes[first : last + 1]), *sizes[last + 1 :])))


class Flatten(_WithoutAttributes):
    """The same values as a matrix with a row for each item of the batch."""

    def __call__(self, input_x: Tensor) -> Tensor:
        x = viewable(self.name, input_x)
        if x.ndim == 0:
            raise ValueError(f"{self.name}: input_x must have at least 1 dimension")
        return wrap(Tensor, rk.reshape(x, (x.shape[0], math.prod(x.shape[1:]))))


class Squeeze(Primitive):
    """Removes those of the given axes that have length 1. No axes means all of them."""

    axis: Axes

    def __init__(self, axis: Axes = ()) -> None:
        super().__init__("Squeeze")
        self.add_prim_attr("axis", as_axes(self.name, axis) or ())

    def __call__(self, input: Tensor) -> Tensor:
        x = viewable(self.name, input)
        axes = [_checks.axis(self.name, axis, x.ndim or 1) for axis in as_axes(self.name, self.axis) or range(x.ndim)]
        return wrap(Tensor, rk.reshape(x, [size for at, size in enumerate(x.shape) if size != 1 or at not in axes]))


class Tile(_WithoutAttributes):
    """Repeats a Tensor ``dims[i]`` times along each axis. The shorter of ``dims`` and the shape gains leading ones."""

    def __call__(self, input: Tensor, dims: Sequence[int]) -> Tensor:
        x, counts = viewable(self.name, input), _checks.integers(self.name, "dims", dims)
        x = x[(None,) * (len(counts) - x.ndim)]
        for axis, count in enumerate(counts, x.ndim - len(counts)):
            x = repeated(x, axis, count)
        return wrap(Tensor, x.copy() if all(count == 1 for count in counts) else x)


class BroadcastTo(Primitive):
    """Broadcasts a Tensor to ``shape``, in which -1 keeps a size."""

    shape: tuple[int, ...]

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__("BroadcastTo")
        self.add_prim_attr("shape", _checks.integers(self.name, "shape", shape))

    def __call__(self, input: Tensor) -> Tensor:
        x = viewable(self.name, input)
        added = len(self.shape) - x.ndim
        sizes = [x.shape[at - added] if size == -1 and at >= added else size for at, size in enumerate(self.shape)]
        if added < 0 or any(old not in (1, new) for old, new in zip(x.shape, sizes[added:], strict=True)):
            raise ValueError(f"{self.name}: the shape {x.shape} does not broadcast to {self.shape}")
        return wrap(Tensor, _broadcast(x, sizes))


class Stack(Primitive):
    """Joins Tensors of one shape along a new ``axis``."""

    axis: int

    def __init__(self, axis: int = 0) -> None:
        super().__init__("Stack")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        return wrap(Tensor, rk.stack(listed(self.name, tensors), self.axis))


class Unstack(Primitive):
    """The slices along ``axis``, of which there must be ``num`` if that is given."""

    axis: int
    num: int | None

    def __init__(self, axis: int = 0, num: int | None = None) -> None:
        super().__init__("Unstack")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("num", num)

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        x = viewable(self.name, input_x)
        axis = _checks.axis(self.name, self.axis, x.ndim)
        if self.num not in (None, x.shape[axis]):
            raise ValueError(f"{self.name}: num is {self.num}, but axis {axis} has length {x.shape[axis]}")
        return tuple(wrap(Tensor, x[along(axis, at)]) for at in range(x.shape[axis]))


class Slice(_WithoutAttributes):
    """The block that starts at ``begin`` and has the shape ``size``, in which -1 means all the rest."""

    def __call__(self, input: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        x = viewable(self.name, input)
        starts, sizes = _checks.integers(self.name, "begin", begin), _checks.integers(self.name, "size", size)
        if not len(starts) == len(sizes) == x.ndim:
            raise ValueError(f"{self.name}: begin and size must have an item for each of the {x.ndim} axes")
        key = []
        for start, count, length in zip(starts, sizes, x.shape, strict=True):
            stop = length if count == -1 else start + count
            if not 0 <= start <= stop <= length:
                raise ValueError(f"{self.name}: a block of {sizes} at {starts} does not fit in the shape {x.shape}")
            key.append(slice(start, stop))
        return wrap(Tensor, x[tuple(key)])


class StridedSlice(Primitive):
    """``input_x[begin[0]:end[0]:strides[0], ...]``.

    Bit ``i`` of a mask leaves out that part's start or end, or makes the part ``...``, ``None`` or ``begin[i]``.
    """

    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int

    def __init__(
        self,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> None:
        super().__init__("StridedSlice")
        masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
        for name, mask in zip(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), masks, strict=True):
            self.add_prim_attr(f"{name}_mask", _checks.integer(self.name, f"{name}_mask", mask))

    def __call__(self, input_x: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]) -> Tensor:
        given = {"begin": begin, "end": end, "strides": strides}
        if len({len(_checks.integers(self.name, name, value)) for name, value in given.items()}) > 1:
            raise ValueError(f"{self.name}: begin, end and strides must have the same length")
        key = tuple(self._part(1 << at, *bounds) for at, bounds in enumerate(zip(begin, end, strides, strict=True)))
        return wrap(Tensor, translating_bad_ids(viewable(self.name, input_x).__getitem__, key))

    def _part(self, bit: int, start: int, stop: int, step: int) -> Any:
        for mask, part in ((self.ellipsis_mask, ...), (self.new_axis_mask, None), (self.shrink_axis_mask, start)):
            if mask & bit:
                return part
        return slice(None if self.begin_mask & bit else start, None if self.end_mask & bit else stop, step)


class Pad(Primitive):
    """Adds zeros. ``paddings`` has, for each axis, how many go before and how many after."""

    paddings: tuple[tuple[int, ...], ...]

    def __init__(self, paddings: Sequence[Sequence[int]]) -> None:
        super().__init__("Pad")
        pairs = tuple(_checks.integers(self.name, "each padding", pair) for pair in paddings)
        if any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
            raise ValueError(f"{self.name}: paddings must be pairs of counts, but are {pairs}")
        self.add_prim_attr("paddings", pairs)

    def __call__(self, input_x: Tensor) -> Tensor:
        x = viewable(self.name, input_x)
        _checks.rank(self.name, "input_x", x, len(self.paddings))
        for axis, counts in enumerate(self.paddings):
            before, after = (rk.zeros(_resized(x.shape, axis, count), x.dtype, x.device) for count in counts)
            x = rk.concat([before, x, after], axis)
        return wrap(Tensor, x)
