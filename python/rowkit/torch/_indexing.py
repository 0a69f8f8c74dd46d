"""The registered gather, scatters, segment reduction and one-hot. Each has its kernel, its fake and its gradient.

A backward op cannot be handed rowkit's tape, so where it has no formula of one op it records the forward op again.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import dtype_name, on_stream, to_rowkit, to_sparse, to_torch
from ._dispatch import define, empty_gradient, keep_ids_and_shape, outline

# rowkit checks the options that the schemas call strings.
_rk: Any = rk


def _axis(name: str, axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ValueError(f"{name}: axis {axis} is outside [{-ndim}, {ndim})")
    return axis % ndim


# ---- gather ----


def gather(x: Tensor, ids: Tensor, axis: int, batch_dims: int, bounds: str, sparse: bool) -> Tensor:
    with on_stream(x.device):
        return to_torch(_rk.gather(to_rowkit(x), to_rowkit(ids), axis, batch_dims=batch_dims, bounds=bounds))


def _fake_gather(x: Tensor, ids: Tensor, axis: int, batch_dims: int, bounds: str, sparse: bool) -> Tensor:
    axis = _axis("gather", axis, x.dim())
    return x.new_empty((*x.shape[:axis], *ids.shape[batch_dims:], *x.shape[axis + 1 :]))


def _gather_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_gather_backward(dout, *ctx.saved_tensors, ctx.shape, *ctx.options), *[None] * 5


def gather_backward(
    dout: Tensor, ids: Tensor, shape: Sequence[int], axis: int, batch_dims: int, bounds: str, sparse: bool
) -> Tensor:
    with on_stream(dout.device):
        if not (batch_dims or sparse):
            dx = dout.new_zeros(shape)
            target = to_rowkit(dx)
            _rk.index_add(target, to_rowkit(ids), to_rowkit(dout), axis, bounds=bounds, out=target)
            return dx
        x, options = to_rowkit(outline(shape, dout)), {"batch_dims": batch_dims, "bounds": bounds}
        pullback = rk.vjp(lambda: _rk.gather(x, to_rowkit(ids), axis, sparse_grad=sparse, **options), x)[1]
        gradient = pullback(to_rowkit(dout))
        return to_sparse(gradient.coalesce(), dout.dtype) if sparse else to_torch(gradient)


def _fake_gather_backward(dout: Tensor, ids: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    return empty_gradient(shape, dout, dout.dtype, options[-1])


def _gather_second_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_gather(dout.to_dense(), *ctx.saved_tensors, *ctx.options[1:]), *[None] * 6


call_gather = define(gather, _fake_gather, keep_ids_and_shape, _gather_gradients)
call_gather_backward = define(gather_backward, _fake_gather_backward, keep_ids_and_shape, _gather_second_gradients)


# ---- index_add ----


def index_add(x: Tensor, ids: Tensor, y: Tensor, axis: int, bounds: str) -> Tensor:
    with on_stream(x.device):
        return to_torch(_rk.index_add(to_rowkit(x), to_rowkit(ids), to_rowkit(y), axis, bounds=bounds))


def _fake_scatter(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save_index_add(ctx: Any, inputs: tuple[Any, ...]) -> None:
    _, ids, _, ctx.axis, ctx.bounds = inputs
    ctx.save_for_backward(ids)


def _index_add_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    dy = call_gather(dout, *ctx.saved_tensors, ctx.axis, 0, ctx.bounds, False) if ctx.needs_input_grad[2] else None
    return dout, None, dy, None, None


call_index_add = define(index_add, _fake_scatter, _save_index_add, _index_add_gradients)


# ---- scatter ----


def scatter(x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str) -> Tensor:
    with on_stream(x.device):
        return to_torch(_rk.scatter(to_rowkit(x), to_rowkit(ids), to_rowkit(y), axis, reduce=reduce, bounds=bounds))


def scatter_needs_values(reduce: str) -> bool:
    return reduce not in ("set", "sum", "add")


def _save_scatter(ctx: Any, inputs: tuple[Any, ...]) -> None:
    x, ids, y, ctx.axis, ctx.reduce, ctx.bounds = inputs
    ctx.shapes = x.shape, y.shape
    ctx.save_for_backward(ids, *((x, y) if scatter_needs_values(ctx.reduce) else ()))


def _scatter_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.reduce in ("sum", "add"):
        return *_index_add_gradients(ctx, dout), None
    ids, *values = ctx.saved_tensors
    x, y = values or (outline(shape, dout) for shape in ctx.shapes)
    inputs = dout, x, ids, y, ctx.axis, ctx.reduce, ctx.bounds
    dx = call_scatter_backward(*inputs, False) if ctx.needs_input_grad[0] else None
    dy = call_scatter_backward(*inputs, True) if ctx.needs_input_grad[2] else None
    return dx, None, dy, None, None, None


def scatter_backward(
    dout: Tensor, x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str, for_y: bool
) -> Tensor:
    with on_stream(dout.device):
        inputs = to_rowkit(x), to_rowkit(ids), to_rowkit(y)
        _, pullback = rk.vjp(lambda: _rk.scatter(*inputs, axis, reduce=reduce, bounds=bounds), inputs[2 * for_y])
        return to_torch(pullback(to_rowkit(dout))).contiguous()


def _fake_scatter_backward(dout: Tensor, x: Tensor, ids: Tensor, y: Tensor, *options: Any) -> Tensor:
    return dout.new_empty((y if options[-1] else x).shape)


call_scatter = define(scatter, _fake_scatter, _save_scatter, _scatter_gradients)
call_scatter_backward = define(scatter_backward, _fake_scatter_backward)


# ---- segment_reduce ----


def segment_reduce(y: Tensor, ids: Tensor, num_segments: int, reduce: str, bounds: str) -> Tensor:
    with on_stream(y.device):
        return to_torch(_rk.segment_reduce(to_rowkit(y), to_rowkit(ids), num_segments, reduce=reduce, bounds=bounds))


def _fake_segment_reduce(y: Tensor, ids: Tensor, num_segments: int, reduce: str, bounds: str) -> Tensor:
    return y.new_empty((num_segments, *y.shape[ids.dim() :]))


def _save_segment_reduce(ctx: Any, inputs: tuple[Any, ...]) -> None:
    y, ids, _, ctx.reduce, ctx.bounds = inputs
    ctx.shape = y.shape
    ctx.save_for_backward(ids, y if ctx.reduce in ("min", "max") else None)


def _segment_reduce_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    ids, y = ctx.saved_tensors
    if ctx.reduce == "sum":
        dy = call_gather(dout, ids, 0, 0, ctx.bounds, False)
    else:
        y = outline(ctx.shape, dout) if y is None else y
        dy = call_segment_reduce_backward(dout, y, ids, ctx.reduce, ctx.bounds)
    return dy, None, None, None, None


def segment_reduce_backward(dout: Tensor, y: Tensor, ids: Tensor, reduce: str, bounds: str) -> Tensor:
    with on_stream(dout.device):
        inputs = to_rowkit(y), to_rowkit(ids), len(dout)
        _, pullback = rk.vjp(lambda: _rk.segment_reduce(*inputs, reduce=reduce, bounds=bounds), inputs[0])
        return to_torch(pullback(to_rowkit(dout))).contiguous()


call_segment_reduce = define(segment_reduce, _fake_segment_reduce, _save_segment_reduce, _segment_reduce_gradients)
call_segment_reduce_backward = define(segment_reduce_backward, lambda dout, y, *others: dout.new_empty(y.shape))


# ---- one_hot ----


def one_hot(ids: Tensor, depth: int, on_value: Tensor, off_value: Tensor, axis: int, bounds: str) -> Tensor:
    with on_stream(ids.device):
        values, dtype = (to_rowkit(on_value), to_rowkit(off_value)), dtype_name(on_value.dtype)
        return to_torch(_rk.one_hot(to_rowkit(ids), depth, *values, axis=axis, dtype=dtype, bounds=bounds))


def _fake_one_hot(ids: Tensor, depth: int, on_value: Tensor, off_value: Tensor, axis: int, bounds: str) -> Tensor:
    axis = _axis("one_hot", axis, ids.dim() + 1)
    return ids.new_empty((*ids.shape[:axis], depth, *ids.shape[axis:]), dtype=on_value.dtype)


call_one_hot = define(one_hot, _fake_one_hot, backward=lambda ctx, dout: (None,) * 6)


# ---- checked_ids ----


def checked_ids(ids: Tensor, num_rows: int) -> Tensor:
    """The ids as a flat int64 copy, if all are rows. PyTorch's own kernels may then be given them."""
    with on_stream(ids.device):
        rk.embedding_lookup(to_rowkit(ids.new_empty((num_rows, 0))), to_rowkit(ids))
    return ids.flatten().to(torch.int64, copy=True, memory_format=torch.contiguous_format)


call_checked_ids = define(checked_ids, lambda ids, num_rows: ids.new_empty(ids.numel(), dtype=torch.int64))
