"""Primitives that write by index."""

from collections.abc import Callable
from typing import Any, Literal

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes, _tracing, context
from ..._errors import translating_bad_ids
from ..._tensor import with_origin
from ...common import Tensor
from ..primitive import Primitive, _variant

_Operation = Literal["set", "sum", "sub", "prod", "div", "min", "max"]
_Bounds = Literal["raise", "skip"]
_Write = Callable[[rk.Tensor, rk.Tensor, rk.Tensor], rk.Tensor]


def _in_place(write: _Write, x: Tensor, indices: Tensor, y: rk.Tensor) -> Tensor:
    """Call ``write(x, indices, y)``, which updates ``x``, and return a snapshot of ``x`` on the target."""
    target = _devices.prepare_target()
    # The write must reach x itself, so a Tensor that is not on the target is updated where it is.
    for written in with_origin(x):
        translating_bad_ids(write, written, _devices.on(written.device, indices), _devices.on(written.device, y))
    return wrap(Tensor, rk.Tensor.copy(x) if x.device == target else rk.Tensor.to(x, target))


def _bounds(op: Primitive | None = None) -> _Bounds:
    return "raise" if (op._follows_cpu_kernel() if op else context._is_cpu_target()) else "skip"


def _check_divisors(owner: str, divisors: rk.Tensor) -> None:
    """Refuse to divide integers by zero, which has no result that they can hold."""
    if divisors.dtype not in _dtypes.FLOATS and rk.sum(rk.Tensor.__eq__(divisors, 0)).item():
        raise ValueError(f"{owner}: updates holds a zero, and integers cannot be divided by it")


def _divide_rows(x: rk.Tensor, indices: rk.Tensor, divisors: rk.Tensor, bounds: _Bounds) -> rk.Tensor:
    """Divide each listed row once, by the product of its divisors: rowkit's scatters do not divide."""
    if bounds == "raise":
        # This makes the error name a position among the caller's indices, not among the distinct ones.
        rk.gather(x[(slice(None), *[slice(0)] * (x.ndim - 1))], indices)
    distinct, inverse = rk.unique(indices, return_inverse=True)
    rows = rk.gather(x, distinct, bounds=bounds)
    products = rk.scatter(rk.ones_like(rows, rk.float64), inverse, divisors.astype(rk.float64), reduce="prod")
    return rk.scatter(x, distinct, _dtypes.quotient(rows, products, x.dtype), bounds=bounds, out=x)


def _matched(owner: str, x: rk.Tensor, updates: rk.Tensor) -> rk.Tensor:
    updates = _dtypes.widened(updates, x.dtype)
    _checks.dtype(owner, "updates", updates, x.dtype)
    return updates


def scatter_tuples(owner: str, operation: _Operation, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Return a copy of ``x`` with ``updates`` applied at the tuples along the last axis of ``indices``."""
    _checks.tensors(owner, indices=indices, updates=updates)
    if indices.ndim < 2:
        raise ValueError(f"{owner}: indices must have at least 2 dimensions, not {indices.ndim}")
    base, ids, y = _devices.on_target(x, indices, _matched(owner, x, updates))

    def scatter(into: rk.Tensor, values: rk.Tensor, reduce: Any) -> rk.Tensor:
        return translating_bad_ids(rk.scatter_nd, into, ids, values, reduce=reduce, bounds=_bounds())

    if operation == "div":
        _check_divisors(owner, y)
        products = scatter(rk.ones_like(base, rk.float64), y.astype(rk.float64), "prod")
        return wrap(Tensor, rk.where(products == 1, base, _dtypes.quotient(base, products, base.dtype)))
    return wrap(Tensor, scatter(base, -y, "sum") if operation == "sub" else scatter(base, y, operation))


def add_elements(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return a copy of ``x`` with ``src`` added to the elements that ``GatherD`` would read."""
    _checks.tensors("scatter_add", index=index, src=src)
    base, ids, y = _devices.on_target(x, index, src)
    return wrap(Tensor, translating_bad_ids(rk.scatter_elements, base, ids, y, dim, reduce="sum", bounds=_bounds()))


class IndexAdd(Primitive):
    """Adds the slices of ``y`` to slices ``indices`` of ``x`` along ``axis``, in place, and returns a snapshot of it.

    A bad index is a ``RuntimeError`` and nothing is written, whatever ``check_index_bound`` says.
    """

    axis: int
    use_lock: bool
    check_index_bound: bool

    def __init__(self, axis: int, use_lock: bool = True, check_index_bound: bool = True) -> None:
        super().__init__("IndexAdd")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("use_lock", use_lock)
        self.add_prim_attr("check_index_bound", check_index_bound)

    def __call__(self, x: Tensor, indices: Tensor, y: Tensor) -> Tensor:
        _checks.tensors(self.name, x=x, indices=indices, y=y)
        if indices.ndim != 1:
            raise ValueError(f"{self.name}: indices must have 1 dimension, not {indices.ndim}")
        return _in_place(lambda into, ids, slices: rk.index_add(into, ids, slices, self.axis, out=into), x, indices, y)


class _Scatter(Primitive):
    """Applies ``updates`` to rows ``indices`` of ``input_x``, in place and in order, and returns a snapshot of it.

    A bad index is a ``RuntimeError`` on the CPU target, and then nothing is written. The other targets skip it.
    """

    _operation: _Operation

    def __init__(self, use_locking: bool = False) -> None:
        super().__init__(type(self).__name__)
        self.add_prim_attr("use_locking", _checks.flag(self.name, "use_locking", use_locking))

    def __call__(self, input_x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        _checks.tensors(self.name, input_x=input_x, indices=indices, updates=updates)

        def write(into: rk.Tensor, ids: rk.Tensor, y: rk.Tensor) -> rk.Tensor:
            if self._operation == "div":
                _check_divisors(self.name, y)
                return _divide_rows(into, ids, y, _bounds(self))
            if self._operation == "sub":
                return rk.scatter(into, ids, -y, reduce="sum", bounds=_bounds(self), out=into)
            # The gradient of a product, a minimum or a maximum needs the values that the write destroys.
            keeps = self._operation in ("prod", "min", "max") and _tracing.is_differentiating()
            before = rk.Tensor.copy(into) if keeps else into
            return rk.scatter(before, ids, y, reduce=self._operation, bounds=_bounds(self), out=into)

        return _in_place(write, input_x, indices, _matched(self.name, input_x, updates))


class ScatterUpdate(_Scatter):
    """Overwrites rows in place. Of duplicate indices, the last wins."""

    _operation = "set"

    def __init__(self, use_locking: bool = True) -> None:
        super().__init__(use_locking)


ScatterAdd = _variant(_Scatter, "ScatterAdd", "Adds to rows in place.", _operation="sum")
ScatterSub = _variant(_Scatter, "ScatterSub", "Subtracts from rows in place.", _operation="sub")
ScatterMul = _variant(_Scatter, "ScatterMul", "Multiplies rows in place.", _operation="prod")
ScatterDiv = _variant(
    _Scatter,
    "ScatterDiv",
    "Divides rows in place. Integers are rounded towards zero, and dividing them by zero is a ``ValueError``.",
    _operation="div",
)
ScatterMin = _variant(
    _Scatter, "ScatterMin", "Lowers rows in place to their updates, where those are smaller.", _operation="min"
)
ScatterMax = _variant(
    _Scatter, "ScatterMax", "Raises rows in place to their updates, where those are larger.", _operation="max"
)
