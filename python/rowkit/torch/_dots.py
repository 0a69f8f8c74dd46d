"""The registered `gather_dot` and its backward op, which are each other's gradients."""

from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import to_rowkit, to_torch
from ._dispatch import define, empty_gradient, unshared
from ._tables import table_gradient

# rowkit checks the options that the schemas call strings.
_rk: Any = rk


def gather_dot(a: Tensor, a_ids: Tensor, b: Tensor, b_ids: Tensor, bounds: str, sparse: bool) -> Tensor:
    return to_torch(_rk.gather_dot(*map(to_rowkit, (a, a_ids, b, b_ids)), bounds=bounds))


def _fake_gather_dot(a: Tensor, a_ids: Tensor, b: Tensor, b_ids: Tensor, *options: Any) -> Tensor:
    shape = *torch.broadcast_shapes(a_ids.shape, b_ids.shape), *a.shape[1:-1]
    return a.new_empty(shape, dtype=torch.promote_types(a.dtype, b.dtype))


def _save_gather_dot(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, a_ids, b, b_ids, *ctx.options = inputs
    # Each table's gradient reads only the other table.
    ctx.save_for_backward(
        a if b.requires_grad else None, unshared(a_ids), b if a.requires_grad else None, unshared(b_ids)
    )
    ctx.specs = (a.shape[0], a.dtype), (b.shape[0], b.dtype)


def _gather_dot_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    a, a_ids, b, b_ids = ctx.saved_tensors
    da = _call_backward(dout, a_ids, b, b_ids, *ctx.specs[0], *ctx.options) if ctx.needs_input_grad[0] else None
    db = _call_backward(dout, b_ids, a, a_ids, *ctx.specs[1], *ctx.options) if ctx.needs_input_grad[2] else None
    return da, None, db, None, None, None


def gather_dot_backward(
    dout: Tensor, a_ids: Tensor, b: Tensor, b_ids: Tensor, num_rows: int, dtype: torch.dtype, bounds: str, sparse: bool
) -> Tensor:
    rows = _rk.gather_dot_backward(*map(to_rowkit, (dout, a_ids, b, b_ids)), num_rows=num_rows, bounds=bounds)
    return table_gradient(rows, a_ids, dtype, False, sparse)


def _fake_backward(dout: Tensor, a_ids: Tensor, b: Tensor, b_ids: Tensor, *options: Any) -> Tensor:
    num_rows, dtype, _, sparse = options
    return empty_gradient((num_rows, *b.shape[1:]), dout, dtype, sparse)


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[6:]


def _backward_gradients(ctx: Any, dda: Tensor) -> tuple[Tensor | None, ...]:
    dout, a_ids, b, b_ids = ctx.saved_tensors
    dda = dda.to_dense()
    ddout = call_gather_dot(dda, a_ids, b, b_ids, *ctx.options) if ctx.needs_input_grad[0] else None
    db = _call_backward(dout, b_ids, dda, a_ids, b.shape[0], b.dtype, *ctx.options) if ctx.needs_input_grad[2] else None
    return ddout, None, db, *[None] * 5


call_gather_dot = define(gather_dot, _fake_gather_dot, _save_gather_dot, _gather_dot_gradients)
_call_backward = define(gather_dot_backward, _fake_backward, _save_backward, _backward_gradients)
