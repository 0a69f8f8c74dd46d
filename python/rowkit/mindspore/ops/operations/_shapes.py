"""Primitives that rearrange, convert or describe a Tensor."""

import itertools
from collections.abc import Sequence

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices
from ..._tensor import snapshot
from ...common import Tensor
from ..primitive import Primitive, _WithoutAttributes


def viewable(owner: str, x: Tensor) -> rk.Tensor:
    """Return ``x`` on the target, as a tensor whose views no later update changes."""
    _checks.tensors(owner, input=x)
    return rk.asarray(snapshot(*_devices.on_target(x)))


def listed(owner: str, tensors: Sequence[Tensor]) -> list[rk.Tensor]:
    """Return a tuple or a list of Tensors on the target."""
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"{owner}: tensors must be a tuple or a list, not {type(tensors).__name__}")
    _checks.tensors(owner, **{f"tensors[{at}]": tensor for at, tensor in enumerate(tensors)})
    return _devices.on_target(*tensors)


def along(axis: int, part: slice | int | None) -> tuple[slice | int | None, ...]:
    """Return the subscript that applies ``part`` to one axis."""
    return (*[slice(None)] * axis, part)


def pieces(x: rk.Tensor, axis: int, sizes: Sequence[int]) -> tuple[Tensor, ...]:
    """Return consecutive slices of ``x`` along ``axis``."""
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return tuple(wrap(Tensor, x[along(axis, slice(start, stop))]) for start, stop in bounds)


class Reshape(_WithoutAttributes):
    """The same values in another shape, of which one size may be -1."""

    def __call__(self, input: Tensor, shape: Sequence[int] | Tensor) -> Tensor:
        return wrap(Tensor, rk.reshape(viewable(self.name, input), _checks.integers(self.name, "shape", shape)))


class Transpose(_WithoutAttributes):
    """The same values with the axes in the order ``dims``."""

    def __call__(self, input: Tensor, dims: Sequence[int]) -> Tensor:
        return wrap(Tensor, rk.transpose(viewable(self.name, input), _checks.integers(self.name, "dims", dims)))


class ExpandDims(_WithoutAttributes):
    """The same values with a new axis of length 1."""

    def __call__(self, input_x: Tensor, axis: int) -> Tensor:
        x = viewable(self.name, input_x)
        return wrap(Tensor, x[along(_checks.axis(self.name, axis, x.ndim + 1), None)])


class Cast(_WithoutAttributes):
    """A Tensor or a number, converted to ``dtype``."""

    def __call__(self, input_x: Tensor | float, dtype: rk.DType) -> Tensor:
        if isinstance(input_x, int | float):
            return Tensor(input_x, dtype)
        _checks.tensors(self.name, input_x=input_x)
        return wrap(Tensor, rk.Tensor.astype(_devices.on_target(input_x)[0], dtype))


class Shape(_WithoutAttributes):
    """A Tensor's shape. Reading an input's ties a graph to it."""

    def __call__(self, x: Tensor) -> tuple[int, ...]:
        _checks.tensors(self.name, x=x)
        return x.shape


class Rank(_WithoutAttributes):
    """A Tensor's number of axes."""

    def __call__(self, input_x: Tensor) -> int:
        _checks.tensors(self.name, input_x=input_x)
        return input_x.ndim


class Size(_WithoutAttributes):
    """A Tensor's number of elements. Reading an input's ties a graph to its shape."""

    def __call__(self, input_x: Tensor) -> int:
        _checks.tensors(self.name, input_x=input_x)
        return input_x.size


class DType(_WithoutAttributes):
    """A Tensor's dtype."""

    def __call__(self, x: Tensor) -> rk.DType:
        _checks.tensors(self.name, x=x)
        return x.dtype


class Concat(Primitive):
    """Joins Tensors along ``axis``."""

    axis: int

    def __init__(self, axis: int = 0) -> None:
        super().__init__("Concat")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        return wrap(Tensor, rk.concat(listed(self.name, tensors), self.axis))


class Split(Primitive):
    """Cuts a Tensor into ``output_num`` equal pieces along ``axis``. It reads the shape, which ties a graph to it."""

    axis: int
    output_num: int

    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        super().__init__("Split")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("output_num", _checks.positive_integer(self.name, "output_num", output_num))

    def __call__(self, input_x: Tensor) -> tuple[Tensor, ...]:
        x = viewable(self.name, input_x)
        axis = _checks.axis(self.name, self.axis, x.ndim)
        size, rest = divmod(x.shape[axis], self.output_num)
        if rest:
            raise ValueError(
                f"{self.name}: axis {axis} has length {x.shape[axis]}, not a multiple of {self.output_num}"
            )
        return pieces(x, axis, [size] * self.output_num)
