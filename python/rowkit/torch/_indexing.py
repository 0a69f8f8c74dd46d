"""The registered gather, scatters, segment reduction and one-hot. Each has its kernel, its fake and its gradient.

A minimum or maximum that will be differentiated also gives masks of its winners, which are all that its gradient needs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import dtype_name, to_rowkit, to_sparse, to_torch
from ._dispatch import define, empty_gradient, is_training, keep_ids_and_shape, stand_in, unshared

# rowkit checks the options that the schemas call strings.
_rk: Any = rk

_EXTREMES = ("min", "max")
PRODUCTS = ("prod", "mul")


def _axis(name: str, axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name}: axis {axis} is outside [{-ndim}, {ndim})")
    return axis % ndim


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which rowkit sums and divides floats."""
    return torch.promote_types(dtype, torch.float32)


def divide_rows(rows: Tensor, counts: Tensor) -> Tensor:
    """Divide each row by its count, which is never rounded to 16 bits. The shape of `counts` begins that of `rows`."""
    divisors = counts.view((*counts.shape, *[1] * (rows.dim() - counts.dim()))).to(widened(rows.dtype))
    return (rows / divisors).to(rows.dtype)


def _mask_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=torch.bool)


# ---- gather ----


def gather(x: Tensor, ids: Tensor, axis: int, batch_dims: int, bounds: str, sparse: bool) -> Tensor:
    return to_torch(_rk.gather(to_rowkit(x), to_rowkit(ids), axis, batch_dims=batch_dims, bounds=bounds))


def _fake_gather(x: Tensor, ids: Tensor, axis: int, batch_dims: int, bounds: str, sparse: bool) -> Tensor:
    axis = _axis("gather", axis, x.dim())
    return x.new_empty((*x.shape[:axis], *ids.shape[batch_dims:], *x.shape[axis + 1 :]))


def _gather_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_gather_backward(dout, *ctx.saved_tensors, ctx.shape, *ctx.options), *[None] * 5


def gather_backward(
    dout: Tensor, ids: Tensor, shape: Sequence[int], axis: int, batch_dims: int, bounds: str, sparse: bool
) -> Tensor:
    if sparse:
        rows = _rk.embedding_lookup_backward(to_rowkit(dout), to_rowkit(ids), num_rows=shape[0], bounds=bounds)
        return to_sparse(rows.coalesce(), dout.dtype)
    inputs = to_rowkit(dout), to_rowkit(dout.new_empty(()).expand(shape)), to_rowkit(ids)
    return to_torch(_rk.gather_backward(*inputs, axis, batch_dims=batch_dims, bounds=bounds))


def fake_gather_backward(dout: Tensor, ids: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    return empty_gradient(shape, dout, dout.dtype, options[-1])


def _gather_second_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_gather(dout.to_dense(), *ctx.saved_tensors, *ctx.options[1:]), *[None] * 6


call_gather = define(gather, _fake_gather, keep_ids_and_shape, _gather_gradients)
call_gather_backward = define(gather_backward, fake_gather_backward, keep_ids_and_shape, _gather_second_gradients)


# ---- index_add ----


def index_add(x: Tensor, ids: Tensor, y: Tensor, axis: int, bounds: str) -> Tensor:
    return to_torch(_rk.index_add(to_rowkit(x), to_rowkit(ids), to_rowkit(y), axis, bounds=bounds))


def _fake_scatter(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save_index_add(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ids, _, ctx.axis, ctx.bounds = inputs
    ctx.save_for_backward(unshared(ids))


def _index_add_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    dy = call_gather(dout, *ctx.saved_tensors, ctx.axis, 0, ctx.bounds, False) if ctx.needs_input_grad[2] else None
    return dout, None, dy, None, None


call_index_add = define(index_add, _fake_scatter, _save_index_add, _index_add_gradients)


# ---- scatter ----


def scatter(x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str) -> Tensor:
    return to_torch(_rk.scatter(to_rowkit(x), to_rowkit(ids), to_rowkit(y), axis, reduce=reduce, bounds=bounds))


def scatter_with_winners(
    x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str
) -> tuple[Tensor, Tensor, Tensor]:
    inputs, options = (to_rowkit(x), to_rowkit(ids), to_rowkit(y), axis), {"reduce": reduce, "bounds": bounds}
    result = _rk.scatter(*inputs, **options)
    ones = rk.ones_like(result)
    x_won, y_won = (to_torch(_rk.scatter_backward(ones, *inputs, wrt=wrt, **options) != 0) for wrt in ("x", "y"))
    return to_torch(result), x_won, y_won


def _fake_scatter_with_winners(x: Tensor, ids: Tensor, y: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return _fake_scatter(x), _mask_like(x), _mask_like(y)


def _save_scatter(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, ...]) -> None:
    x, ids, y, ctx.axis, ctx.reduce, ctx.bounds = inputs
    ctx.shapes = x.shape, y.shape
    needed: Sequence[Tensor | None] = ()
    if ctx.reduce in _EXTREMES:
        needed = (output if isinstance(output, tuple) else _call_scatter_with_winners(*inputs))[1:]
    elif ctx.reduce in PRODUCTS:
        needed = unshared(x), unshared(y)
    ctx.save_for_backward(unshared(ids), *needed)


def _scatter_gradients(ctx: Any, dout: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.reduce in ("sum", "add"):
        return *_index_add_gradients(ctx, dout), None
    ids, *values = ctx.saved_tensors
    if ctx.reduce in _EXTREMES:
        x_won, y_won = values
        dx = dout.where(x_won, 0) if ctx.needs_input_grad[0] else None
        dy = call_gather(dout, ids, ctx.axis, 0, ctx.bounds, False).where(y_won, 0) if ctx.needs_input_grad[2] else None
        return dx, None, dy, None, None, None
    x, y = values or (stand_in(shape, dout) for shape in ctx.shapes)
    inputs = dout, x, ids, y, ctx.axis, ctx.reduce, ctx.bounds
    dx = call_scatter_backward(*inputs, False) if ctx.needs_input_grad[0] else None
    dy = call_scatter_backward(*inputs, True) if ctx.needs_input_grad[2] else None
    return dx, None, dy, None, None, None


def scatter_backward(
    dout: Tensor, x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str, for_y: bool
) -> Tensor:
    inputs = to_rowkit(dout), to_rowkit(x), to_rowkit(ids), to_rowkit(y)
    return to_torch(_rk.scatter_backward(*inputs, axis, wrt="y" if for_y else "x", reduce=reduce, bounds=bounds))


def _fake_scatter_backward(dout: Tensor, x: Tensor, ids: Tensor, y: Tensor, *options: Any) -> Tensor:
    return dout.new_empty((y if options[-1] else x).shape)


_call_scatter = define(scatter, _fake_scatter, _save_scatter, _scatter_gradients)
_call_scatter_with_winners = define(scatter_with_winners, _fake_scatter_with_winners, _save_scatter, _scatter_gradients)
call_scatter_backward = define(scatter_backward, _fake_scatter_backward)


def call_scatter(x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str) -> Tensor:
    if reduce in _EXTREMES and is_training(x, y):
        return _call_scatter_with_winners(x, ids, y, axis, reduce, bounds)[0]
    return _call_scatter(x, ids, y, axis, reduce, bounds)


# ---- segment_reduce ----


def segment_reduce(y: Tensor, ids: Tensor, num_segments: int, reduce: str, bounds: str) -> Tensor:
    return to_torch(_rk.segment_reduce(to_rowkit(y), to_rowkit(ids), num_segments, reduce=reduce, bounds=bounds))


def _fake_segment_reduce(y: Tensor, ids: Tensor, num_segments: int, reduce: str, bounds: str) -> Tensor:
    return y.new_empty((num_segments, *y.shape[ids.dim() :]))


def segment_reduce_with_winners(
    y: Tensor, ids: Tensor, num_segments: int, reduce: str, bounds: str
) -> tuple[Tensor, Tensor]:
    inputs, options = (to_rowkit(y), to_rowkit(ids), num_segments), {"reduce": reduce, "bounds": bounds}
    result = _rk.segment_reduce(*inputs, **options)
    return to_torch(result), to_torch(_rk.segment_reduce_backward(rk.ones_like(result), *inputs, **options) != 0)


def _fake_segment_reduce_with_winners(y: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _fake_segment_reduce(y, *others), _mask_like(y)


def _save_segment_reduce(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, ...]) -> None:
    _, ids, _, ctx.reduce, ctx.bounds = inputs
    won = None
    if ctx.reduce in _EXTREMES:
        won = (output if isinstance(output, tuple) else _call_segment_reduce_with_winners(*inputs))[1]
    ctx.save_for_backward(unshared(ids), won)


def _segment_reduce_gradients(ctx: Any, dout: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
    ids, won = ctx.saved_tensors
    if ctx.reduce == "mean":
        counts = call_segment_reduce(torch.ones_like(ids, dtype=torch.int64), ids, dout.shape[0], "sum", ctx.bounds)
        dout = divide_rows(dout, counts.clamp(min=1))
    dy = call_gather(dout, ids, 0, 0, ctx.bounds, False)
    return dy if won is None else dy.where(won, 0), None, None, None, None


_call_segment_reduce = define(segment_reduce, _fake_segment_reduce, _save_segment_reduce, _segment_reduce_gradients)
_call_segment_reduce_with_winners = define(
    segment_reduce_with_winners, _fake_segment_reduce_with_winners, _save_segment_reduce, _segment_reduce_gradients
)


def call_segment_reduce(y: Tensor, ids: Tensor, num_segments: int, reduce: str, bounds: str) -> Tensor:
    if reduce in _EXTREMES and is_training(y):
        return _call_segment_reduce_with_winners(y, ids, num_segments, reduce, bounds)[0]
    return _call_segment_reduce(y, ids, num_segments, reduce, bounds)


# ---- one_hot ----


def one_hot(ids: Tensor, depth: int, on_value: Tensor, off_value: Tensor, axis: int, bounds: str) -> Tensor:
    values, dtype = (to_rowkit(on_value), to_rowkit(off_value)), dtype_name(on_value.dtype)
    return to_torch(_rk.one_hot(to_rowkit(ids), depth, *values, axis=axis, dtype=dtype, bounds=bounds))


def _fake_one_hot(ids: Tensor, depth: int, on_value: Tensor, off_value: Tensor, axis: int, bounds: str) -> Tensor:
    axis = _axis("one_hot", axis, ids.dim() + 1)
    return ids.new_empty((*ids.shape[:axis], depth, *ids.shape[axis:]), dtype=on_value.dtype)


call_one_hot = define(one_hot, _fake_one_hot, backward=lambda ctx, dout: (None,) * 6)


# ---- checked_ids ----


def checked_ids(ids: Tensor, num_rows: int) -> Tensor:
    """Check that the ids are in range, and return a flat int64 copy that is safe for PyTorch's own kernels."""
    rk.embedding_lookup(to_rowkit(ids.new_empty((num_rows, 0))), to_rowkit(ids))
    return ids.flatten().to(torch.int64, copy=True, memory_format=torch.contiguous_format)


call_checked_ids = define(checked_ids, lambda ids, num_rows: ids.new_empty(ids.numel(), dtype=torch.int64))
