"""Primitives that find the largest or smallest elements. Of equal ones, the earlier comes first."""

from collections.abc import Callable

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes
from ...common import Tensor
from ..primitive import Primitive, _variant
from ._elementwise import tensor_operands
from ._reductions import Argmax
from ._shapes import along


def ranked(owner: str, input: Tensor, k: int | Tensor | None, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    """Return the ``k`` largest or smallest elements, or with ``None`` all, in order, and their int32 positions."""
    (x,) = tensor_operands(owner, input=input)
    axis = _checks.axis(owner, axis, x.ndim)
    k = x.shape[axis] if k is None else _checks.integer_or_tensor(owner, "k", k)
    values, positions = rk.top_k(x, k, axis) if largest else _smallest(owner, x, k, axis)
    return wrap(Tensor, values), wrap(Tensor, positions.astype(rk.int32))


def _smallest(owner: str, x: rk.Tensor, k: int, axis: int) -> tuple[rk.Tensor, rk.Tensor]:
    length = x.shape[axis]
    if not 0 <= k <= length:
        raise ValueError(f"{owner}: k is {k}, outside [0, {length}]")
    # Reversing before and after keeps equal elements in order and, unlike negating, puts NaN last.
    backwards, first = along(axis, slice(None, None, -1)), along(axis, slice(k))
    values, positions = rk.top_k(x[backwards], length, axis)
    return values[backwards][first], length - 1 - positions[backwards][first]


def argmin(x: rk.Tensor, axis: int | None = None, keepdims: bool = False) -> rk.Tensor:
    """Return the first positions of the minima."""
    return rk.argmax(-x if x.dtype in _dtypes.FLOATS else ~x, axis, keepdims=keepdims)


class TopK(Primitive):
    """The ``k`` largest elements along the last axis, and their int32 positions. They are always sorted."""

    def __init__(self, sorted: bool = True) -> None:
        super().__init__("TopK")
        self.add_prim_attr("sorted", _checks.flag(self.name, "sorted", sorted))

    def __call__(self, input_x: Tensor, k: int | Tensor) -> tuple[Tensor, Tensor]:
        return ranked(self.name, input_x, _checks.integer_or_tensor(self.name, "k", k), -1, largest=True)


class Sort(Primitive):
    """The elements in order along ``axis``, and their int32 positions. It reads the shape, which ties a graph to it."""

    axis: int
    descending: bool

    def __init__(self, axis: int = -1, descending: bool = False) -> None:
        super().__init__("Sort")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("descending", _checks.flag(self.name, "descending", descending))

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return ranked(self.name, x, None, self.axis, self.descending)


class Argmin(Argmax):
    """The first position of the minimum along ``axis``, as int32 or int64."""

    _find = staticmethod(argmin)


class _WithValue(Primitive):
    _find: Callable[..., rk.Tensor]
    _reduce: Callable[..., rk.Tensor]
    axis: int
    keep_dims: bool

    def __init__(self, axis: int = 0, keep_dims: bool = False) -> None:
        super().__init__(type(self).__name__)
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("keep_dims", _checks.flag(self.name, "keep_dims", keep_dims))

    def __call__(self, input: Tensor) -> tuple[Tensor, Tensor]:
        (x,) = tensor_operands(self.name, input=input)
        positions, values = (find(x, self.axis, keepdims=self.keep_dims) for find in (self._find, self._reduce))
        return wrap(Tensor, positions), wrap(Tensor, values)


ArgMaxWithValue = _variant(
    _WithValue, "ArgMaxWithValue", "The maxima's int64 positions, and the maxima.", _find=rk.argmax, _reduce=rk.max
)
ArgMinWithValue = _variant(
    _WithValue, "ArgMinWithValue", "The minima's int64 positions, and the minima.", _find=argmin, _reduce=rk.min
)
