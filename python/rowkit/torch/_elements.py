"""The registered ops whose ids name single elements."""

import math
from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import to_rowkit, to_torch
from ._dispatch import define, keep_ids_and_shape, stand_in, unshared
from ._indexing import call_scatter_backward

# rowkit checks the options that the schemas call strings.
_rk: Any = rk


def gather_elements(x: Tensor, ids: Tensor, axis: int, bounds: str) -> Tensor:
    return to_torch(_rk.gather_elements(to_rowkit(x), to_rowkit(ids), axis, bounds=bounds))


def _gather_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    axis, bounds = ctx.options
    dx = call_scatter_elements(dout.new_zeros(ctx.shape), *ctx.saved_tensors, dout, axis, "sum", bounds)
    return dx, None, None, None


def scatter_elements(x: Tensor, ids: Tensor, y: Tensor, axis: int, reduce: str, bounds: str) -> Tensor:
    return to_torch(_rk.scatter_elements(*map(to_rowkit, (x, ids, y)), axis, reduce=reduce, bounds=bounds))


def needs_values(reduce: str) -> bool:
    """Whether the gradient of `scatter_elements` reads `x` and `y`."""
    return reduce not in ("set", "sum", "add")


def _save_scatter(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ids, y, ctx.axis, ctx.reduce, ctx.bounds = inputs
    ctx.save_for_backward(*map(unshared, (ids, x, y) if needs_values(ctx.reduce) else (ids,)))


def _flat_positions(shape: torch.Size, ids: Tensor, axis: int, bounds: str) -> Tensor:
    """Return where each id points in a flattened tensor of that shape, or -1 if it is skipped."""
    from_one = torch.arange(1, math.prod(shape) + 1, device=ids.device).view(shape)
    return call_gather_elements(from_one, ids, axis, bounds).flatten() - 1


def _scatter_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    ids, *values = ctx.saved_tensors
    needs_x, _, needs_y, *_ = ctx.needs_input_grad
    if ctx.reduce in ("sum", "add"):
        return dout, None, call_gather_elements(dout, ids, ctx.axis, ctx.bounds) if needs_y else None, None, None, None
    x, y = [value.flatten() for value in values] or [stand_in((like.numel(),), dout) for like in (dout, ids)]
    inputs = dout.flatten(), x, _flat_positions(dout.shape, ids, ctx.axis, ctx.bounds), y, 0, ctx.reduce, "skip"
    dx = call_scatter_backward(*inputs, False).view(dout.shape) if needs_x else None
    dy = call_scatter_backward(*inputs, True).view(ids.shape) if needs_y else None
    return dx, None, dy, None, None, None


call_gather_elements = define(
    gather_elements, lambda x, ids, *options: x.new_empty(ids.shape), keep_ids_and_shape, _gather_gradients
)
call_scatter_elements = define(
    scatter_elements, lambda x, *others: x.new_empty(x.shape), _save_scatter, _scatter_gradients
)
