"""The registered `aggregate` and its two backward ops. For a sum or a mean, each one's gradients are the other two."""

from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import to_rowkit, to_torch
from ._dispatch import define, stand_in, unshared
from ._edges import edges_to_rowkit

# rowkit checks the options that the schemas call strings.
_rk: Any = rk

_LINEAR = ("sum", "add", "mean")


def _operands(
    x: Tensor, weights: Tensor | None, pairs: Tensor, num_sources: int, num_targets: int, reduce: str
) -> tuple[tuple[rk.Tensor, rk.Edges], dict[str, Any]]:
    options = {"weights": None if weights is None else to_rowkit(weights), "reduce": reduce}
    return (to_rowkit(x), edges_to_rowkit(pairs, num_sources, num_targets)), options


def aggregate(
    x: Tensor, weights: Tensor | None, pairs: Tensor, num_sources: int, num_targets: int, reduce: str
) -> Tensor:
    inputs, options = _operands(x, weights, pairs, num_sources, num_targets, reduce)
    return to_torch(_rk.aggregate(*inputs, **options))


def _fake_aggregate(
    x: Tensor, weights: Tensor | None, pairs: Tensor, num_sources: int, num_targets: int, reduce: str
) -> Tensor:
    dtype = x.dtype if weights is None else torch.promote_types(x.dtype, weights.dtype)
    return x.new_empty((num_targets, *x.shape[1:]), dtype=dtype)


def _save_aggregate(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weights, pairs, *ctx.options = inputs
    needs_x = ctx.options[-1] not in _LINEAR or (weights is not None and weights.requires_grad)
    ctx.save_for_backward(x if needs_x else None, unshared(weights), pairs)
    ctx.shape, ctx.dtype = x.shape, x.dtype


def _aggregate_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    x, weights, pairs = ctx.saved_tensors
    x = stand_in(ctx.shape, dout.new_empty((), dtype=ctx.dtype)) if x is None else x
    inputs = dout, x, weights, pairs, *ctx.options
    dx = _call_backward(*inputs) if ctx.needs_input_grad[0] else None
    dweights = _call_weights_backward(*inputs) if weights is not None and ctx.needs_input_grad[1] else None
    return dx, dweights, None, None, None, None


def aggregate_backward(
    dout: Tensor, x: Tensor, weights: Tensor | None, pairs: Tensor, num_sources: int, num_targets: int, reduce: str
) -> Tensor:
    inputs, options = _operands(x, weights, pairs, num_sources, num_targets, reduce)
    return to_torch(_rk.aggregate_backward(to_rowkit(dout), *inputs, **options)).to(x.dtype).contiguous()


def aggregate_weights_backward(
    dout: Tensor, x: Tensor, weights: Tensor, pairs: Tensor, num_sources: int, num_targets: int, reduce: str
) -> Tensor:
    inputs, options = _operands(x, weights, pairs, num_sources, num_targets, reduce)
    dweights = _rk.aggregate_weights_backward(to_rowkit(dout), *inputs, **options)
    return to_torch(dweights).to(weights.dtype).contiguous()


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _saved_for_second_gradients(ctx: Any) -> tuple[Tensor, Tensor, Tensor | None, tuple[Any, ...]]:
    if ctx.options[-1] not in _LINEAR:
        raise RuntimeError(f"rowkit has no second gradient of aggregate with reduce={ctx.options[-1]!r}")
    dout, x, weights, pairs = ctx.saved_tensors
    return dout, x, weights, (pairs, *ctx.options)


def _backward_gradients(ctx: Any, ddx: Tensor) -> tuple[Tensor | None, ...]:
    dout, _, weights, graph = _saved_for_second_gradients(ctx)
    ddout = call_aggregate(ddx, weights, *graph) if ctx.needs_input_grad[0] else None
    needs_weights = weights is not None and ctx.needs_input_grad[2]
    return ddout, None, _call_weights_backward(dout, ddx, weights, *graph) if needs_weights else None, *[None] * 4


def _weights_backward_gradients(ctx: Any, ddweights: Tensor) -> tuple[Tensor | None, ...]:
    dout, x, _, graph = _saved_for_second_gradients(ctx)
    ddout = call_aggregate(x, ddweights, *graph) if ctx.needs_input_grad[0] else None
    return ddout, _call_backward(dout, x, ddweights, *graph) if ctx.needs_input_grad[1] else None, *[None] * 5


call_aggregate = define(aggregate, _fake_aggregate, _save_aggregate, _aggregate_gradients)
_call_backward = define(
    aggregate_backward, lambda dout, x, *others: x.new_empty(x.shape), _save_backward, _backward_gradients
)
_call_weights_backward = define(
    aggregate_weights_backward,
    lambda dout, x, weights, *others: weights.new_empty(weights.shape),
    _save_backward,
    _weights_backward_gradients,
)
