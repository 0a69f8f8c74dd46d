"""Functions that make, stack, repeat or cut a Tensor."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..operations._constants import Sizes
from ..operations._layouts import flattened, repeated
from ..operations._reductions import Axes
from ..operations._shapes import viewable
from ..primitive import _as_function
from .array_func import split

zeros = _as_function(P.Zeros, __name__)
ones = _as_function(P.Ones, __name__)
tuple_to_array = _as_function(P.TupleToArray, __name__)
tile = _as_function(P.Tile, __name__)
masked_fill = _as_function(P.MaskedFill, __name__)
rank = _as_function(P.Rank, __name__)
size = _as_function(P.Size, __name__)


def scalar_to_tensor(input_x: float, dtype: rk.DType = rk.float32) -> Tensor:
    """Return a number as a 0-d Tensor."""
    return P.ScalarToTensor()(input_x, dtype)


def fill(type: rk.DType, shape: Sizes, value: float | Tensor) -> Tensor:
    """Return a Tensor of that dtype and shape, filled with ``value``."""
    return P.Fill()(type, shape, value)


def full(size: Sizes, fill_value: float, *, dtype: rk.DType | None = None) -> Tensor:
    """Return a Tensor filled with a number, by default of int64 as in MindSpore."""
    return P.Fill()(dtype or rk.int64, size, fill_value)


def arange(start: float = 0, end: float | None = None, step: float = 1, *, dtype: rk.DType | None = None) -> Tensor:
    """Return ``start``, ``start + step`` and so on before ``end``. By default ints give int64, and floats float32."""
    first, stop = (0, start) if end is None else (start, end)
    if step == 0:
        raise ValueError("arange: step must not be 0")
    are_ints = all(isinstance(each, int) for each in (first, stop, step))
    values = [first + step * place for place in range(math.ceil((stop - first) / step))]
    return Tensor(values, dtype or (rk.int64 if are_ints else rk.float32))


def eye(n: int, m: int | None = None, dtype: rk.DType | None = None) -> Tensor:
    """Return a matrix with ones on its diagonal, by default square and of float32."""
    on, off = (Tensor(value, dtype or rk.float32) for value in (1, 0))
    return P.OneHot()(arange(_checks.positive_integer("eye", "n", n)), n if m is None else m, on, off)


def squeeze(input: Tensor, axis: Axes = None) -> Tensor:
    """Return a Tensor without those of the given axes, or of all axes, that have length 1."""
    return P.Squeeze(axis)(input)


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Return the same values with a new axis of length 1."""
    return P.ExpandDims()(input, dim)


def flatten(input: Tensor, order: str = "C", *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """Return the same values with the axes from ``start_dim`` to ``end_dim`` merged. The order must be ``"C"``."""
    _checks.choice("flatten", "order", order, ("C",))
    _checks.tensors("flatten", input=input)
    return flattened("flatten", input, 0 if input.ndim < 2 and start_dim == 1 else start_dim, end_dim)


def permute(input: Tensor, axis: Sequence[int]) -> Tensor:
    """Return the same values with the axes in the order ``axis``."""
    return P.Transpose()(input, axis)


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Return the same values with two axes swapped."""
    _checks.tensors("swapaxes", input=input)
    result: Tensor = input.transpose(axis0, axis1)
    return result


def broadcast_to(input: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a Tensor broadcast to ``shape``, in which -1 keeps a size."""
    return P.BroadcastTo(shape)(input)


def repeat_elements(x: Tensor, rep: int, axis: int = 0) -> Tensor:
    """Return a Tensor with each slice along ``axis`` repeated ``rep`` times."""
    values, count = viewable("repeat_elements", x), _checks.positive_integer("repeat_elements", "rep", rep)
    return wrap(Tensor, repeated(values, _checks.axis("repeat_elements", axis, x.ndim), count, each_element=True))


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Return Tensors of one shape joined along a new ``axis``."""
    return P.Stack(axis)(tensors)


def unstack(input_x: Tensor, axis: int = 0) -> tuple[Tensor, ...]:
    """Return the slices along ``axis``."""
    return P.Unstack(axis)(input_x)


def chunk(input: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut a Tensor along ``axis`` into at most ``chunks`` pieces of one size, with a smaller last piece."""
    _checks.tensors("chunk", input=input)
    length = input.shape[_checks.axis("chunk", axis, input.ndim)]
    return split(input, max(-(-length // _checks.positive_integer("chunk", "chunks", chunks)), 1), axis)


def slice(input_x: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
    """Return the block that starts at ``begin`` and has the shape ``size``; see ``Slice``."""
    return P.Slice()(input_x, begin, size)


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
