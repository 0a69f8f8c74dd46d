"""Maps a function over an axis, one slice at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _tracing
from ..._errors import KernelValueError
from ..._gradients import following_the_mode
from ..._tensor import snapshot
from ..._tree import map_leaves
from ...common import Parameter, Tensor

__all__ = ["vmap"]


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Return a function that calls ``fn`` on each slice of its arguments along ``in_axes``, and stacks the results.

    Each of the axes is an int, None for no axis, or a tuple with an entry for each argument or result. A write to a
    slice reaches the mapped tensor, and one to a Parameter that is not mapped is a ``ValueError``.
    """
    if in_axes is None or out_axes is None:
        raise KernelValueError("vmap: in_axes and out_axes cannot be a single None")

    def mapped(*args: Any) -> Any:
        _devices.prepare_target()
        sizes: list[int] = []
        _each("in_axes", in_axes, [args], lambda axis, x: sizes.extend([] if axis is None else [_length(x, axis)]))
        if len(set(sizes)) != 1 or 0 in sizes:
            raise KernelValueError(f"vmap: the mapped axes must have one length above 0, not {sizes}")
        results = [call_on_slices(args, index) for index in range(sizes[0])]
        return _each("out_axes", out_axes, results, _stacked)

    def call_on_slices(args: tuple[Any, ...], index: int) -> Any:
        with _tracing.mapping() as slices:
            own = _each(
                "in_axes", in_axes, [args], lambda axis, x: x if axis is None else _slice(x, axis, index, slices)
            )
            return map_leaves(snapshot, fn(*own))

    return following_the_mode(mapped)


def _each(name: str, axes: Any, trees: Sequence[Any], convert: Callable[..., Any]) -> Any:
    """Return the structure that the trees share, with ``convert(axis, *leaves)`` at each place."""
    first, is_nested = trees[0], isinstance(axes, tuple | list)
    if not isinstance(first, tuple | list):
        if is_nested and len(axes) != 1:
            raise KernelValueError(f"vmap: {name} has {len(axes)} entries for one value")
        axis = axes[0] if is_nested else axes
        return convert(None if axis is None else _checks.integer("vmap", name, axis), *trees)
    if is_nested and len(axes) != len(first):
        raise KernelValueError(f"vmap: {name} has {len(axes)} entries for {len(first)} values")
    parts = zip(axes if is_nested else [axes] * len(first), zip(*trees, strict=True), strict=True)
    return tuple(_each(name, axis, leaves, convert) for axis, leaves in parts)


def _length(x: Tensor, axis: int) -> int:
    _checks.tensors("vmap", **{"a mapped argument": x})
    if not -x.ndim <= axis < x.ndim:
        raise KernelValueError(f"vmap: in_axes has {axis}, outside [{-x.ndim}, {x.ndim})")
    return x.shape[axis]


def _slice(x: Tensor, axis: int, index: int, slices: list[object]) -> Tensor:
    key = (*[slice(None)] * (axis % x.ndim), index)
    if not isinstance(x, Parameter):
        return x[key]
    # Indexing a Parameter would give a snapshot. This shares its memory, as the ops that write in place need.
    view = wrap(Parameter, rk.Tensor.__getitem__(x, key))
    view.name, view.requires_grad = x.name, x.requires_grad
    if _tracing.may_write(x, outer=True):
        slices.append(view)
    return view


def _stacked(axis: int | None, *results: Any) -> Any:
    first = results[0]
    if first is None:
        return None
    dense = [each.to_dense() if isinstance(each, rk.RowTensor) else each for each in results]
    tensors = _devices.on_target(*(each if isinstance(each, rk.Tensor) else Tensor(each) for each in dense))
    if axis is not None:
        return wrap(Tensor, rk.stack(tensors, axis))
    if any(
        result is not first and rk.sum(each != tensors[0]).item() for result, each in zip(results, tensors, strict=True)
    ):
        raise KernelValueError("vmap: out_axes is None for a result that differs between the slices")
    return first
