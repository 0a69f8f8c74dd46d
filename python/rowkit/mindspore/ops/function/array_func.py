"""The functions that MindSpore files under arrays: those that take an index, and those that rearrange."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..operations._segments import distinct_values
from ..operations._shapes import pieces, viewable
from ..primitive import _as_function


def gather(input_params: Tensor, input_indices: Tensor, axis: int | Tensor, batch_dims: int = 0) -> Tensor:
    """Return the slices of ``input_params`` along ``axis`` that ``input_indices`` names; see ``Gather``."""
    return P.Gather(batch_dims)(input_params, input_indices, axis)


def one_hot(
    indices: Tensor, depth: int | Tensor, on_value: float | Tensor = 1, off_value: float | Tensor = 0, axis: int = -1
) -> Tensor:
    """Return the one-hot encoding of ``indices``; see ``OneHot``. Python ints give int64, and floats float32."""
    on, off = (value if isinstance(value, Tensor) else Tensor(value) for value in (on_value, off_value))
    return P.OneHot(axis)(indices, depth, on, off)


def gather_elements(input: Tensor, dim: int | Tensor, index: Tensor) -> Tensor:
    """The newer name of :func:`gather_d`."""
    return P.GatherD()(input, dim, index)


scatter_update = _as_function(P.ScatterUpdate, __name__)
scatter_add = _as_function(P.ScatterAdd, __name__)
scatter_mul = _as_function(P.ScatterMul, __name__)
scatter_div = _as_function(P.ScatterDiv, __name__)
scatter_min = _as_function(P.ScatterMin, __name__)
scatter_max = _as_function(P.ScatterMax, __name__)

gather_d = _as_function(P.GatherD, __name__)
gather_nd = _as_function(P.GatherNd, __name__)
unsorted_segment_sum = _as_function(P.UnsortedSegmentSum, __name__)
select = _as_function(P.Select, __name__)
reshape = _as_function(P.Reshape, __name__)
transpose = _as_function(P.Transpose, __name__)
expand_dims = _as_function(P.ExpandDims, __name__)


def unsorted_segment_min(x: Tensor, segment_ids: Tensor, num_segments: int | Tensor) -> Tensor:
    """Return the minimum of each segment; see ``UnsortedSegmentMin``."""
    return P.UnsortedSegmentMin()(x, segment_ids, num_segments)


def unsorted_segment_max(x: Tensor, segment_ids: Tensor, num_segments: int | Tensor) -> Tensor:
    """Return the maximum of each segment; see ``UnsortedSegmentMax``."""
    return P.UnsortedSegmentMax()(x, segment_ids, num_segments)


def unique(input: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct values of a Tensor of any rank, and positions among them in its shape; see ``Unique``."""
    _checks.tensors("unique", input=input)
    return distinct_values(input)


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Return Tensors joined along ``axis``."""
    return P.Concat(axis)(tensors)


def shape(input_x: Tensor) -> tuple[int, ...]:
    """Return the shape. Reading an input's ties a graph to it."""
    return P.Shape()(input_x)


def zeros_like(input: Tensor, *, dtype: rk.DType | None = None) -> Tensor:
    """Return zeros of the input's shape and, by default, its dtype."""
    return P.ZerosLike()(input if dtype is None else P.Cast()(input, dtype))


def ones_like(input: Tensor, *, dtype: rk.DType | None = None) -> Tensor:
    """Return ones of the input's shape and, by default, its dtype."""
    return P.OnesLike()(input if dtype is None else P.Cast()(input, dtype))


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Cut a Tensor along ``axis`` into pieces of the listed sizes, or of one size, with a smaller last piece.

    Given one size it reads the shape, which ties a graph to it.
    """
    x = viewable("split", tensor)
    axis = _checks.axis("split", axis, x.ndim)
    if not isinstance(split_size_or_sections, tuple | list):
        size = _checks.positive_integer("split", "split_size_or_sections", split_size_or_sections)
        return pieces(x, axis, [size] * (-(-x.shape[axis] // size) or 1))
    sizes = _checks.integers("split", "split_size_or_sections", split_size_or_sections)
    if any(size < 0 for size in sizes):
        raise ValueError(f"split: sizes must not be negative, but are {sizes}")
    axis_alone = x[tuple(slice(None if at == axis else 0) for at in range(x.ndim))]
    expected = rk.empty([sum(sizes) if at == axis else 0 for at in range(x.ndim)], rk.bool, x.device)
    _checks.same_shape(f"split: sizes {sizes} do not add up to the length of axis {axis}", axis_alone, expected)
    return pieces(x, axis, sizes)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the first positions of the maxima along ``dim``, or in the flattened Tensor, as int64."""
    return wrap(Tensor, rk.argmax(viewable("argmax", input), dim, keepdims=keepdim))


def max(input: Tensor, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """Return the maxima along ``axis`` and their positions. Without an axis the position is 0, as in MindSpore."""
    if axis is None:
        return P.ReduceMax()(input), Tensor(0)
    return P.ReduceMax(keepdims)(input, _checks.integer("max", "axis", axis)), argmax(input, axis, keepdims)


cat = concat
where = select

if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
