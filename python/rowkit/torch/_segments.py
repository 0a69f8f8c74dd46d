"""The registered segment functions whose ids may be one end of some edges, which spares their sort.

Each takes `ids` and `end`: plain ids and None, or the `pairs` of an `Edges` and `SOURCE` or `TARGET`.
"""

from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from . import _arguments
from ._bridge import to_rowkit, to_torch
from ._dispatch import define, stand_in, unshared
from ._edges import TARGET, Edges, ids_to_rowkit, pairs_of

# rowkit checks the options that the schemas call strings.
_rk: Any = rk

_SUMS = ("sum", "add")
# These reductions' gradients depend smoothly on the values.
CURVED = ("logsumexp", "std")


def segments_of(ids: Any, y: Tensor) -> tuple[Tensor, int | None]:
    """Convert a caller's ids or edges to the `ids` and `end` that the ops here take."""
    if isinstance(ids, Edges):
        return pairs_of(ids), TARGET
    return _arguments.ids(ids, y), None


def _id_shape(ids: Tensor, end: int | None) -> tuple[int, ...]:
    return tuple(ids.shape if end is None else ids.shape[1:])


def _fake_segments(y: Tensor, ids: Tensor, end: int | None, num_segments: int, *options: Any) -> Tensor:
    return y.new_empty((num_segments, *y.shape[len(_id_shape(ids, end)) :]))


# ---- Sums by segment, and their gradient, which spreads each segment's row over its members ----


def reduce_segments(y: Tensor, ids: Tensor, end: int | None, num_segments: int, bounds: str, reduce: str) -> Tensor:
    inputs = to_rowkit(y), ids_to_rowkit(ids, end), num_segments
    return to_torch(_rk.segment_reduce(*inputs, reduce=reduce, bounds=bounds))


def _save_reduce(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    y, ids, *ctx.segments, ctx.reduce = inputs
    ctx.save_for_backward(None if ctx.reduce in (*_SUMS, "mean") else y, unshared(ids))
    ctx.shape = y.shape


def _reduce_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    y, ids = ctx.saved_tensors
    if ctx.reduce in _SUMS:
        return call_spread(dout, ids, *ctx.segments), *[None] * 5
    y = stand_in(ctx.shape, dout) if y is None else y
    return _call_reduce_backward(dout, y, ids, *ctx.segments, ctx.reduce), *[None] * 5


def spread_segments(x: Tensor, ids: Tensor, end: int | None, num_segments: int, bounds: str) -> Tensor:
    """A gather on axis 0 whose gradient can use the sort of the edges."""
    return to_torch(_rk.gather(to_rowkit(x), ids_to_rowkit(ids, end), bounds=bounds))


def _fake_spread(x: Tensor, ids: Tensor, end: int | None, *options: Any) -> Tensor:
    return x.new_empty((*_id_shape(ids, end), *x.shape[1:]))


def _save_spread(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(unshared(inputs[1]))
    ctx.segments = inputs[2:]


def _spread_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_reduce(dout, *ctx.saved_tensors, *ctx.segments, "sum"), *[None] * 4


# ---- The other reductions' gradients ----


def reduce_segments_backward(
    dout: Tensor, y: Tensor, ids: Tensor, end: int | None, num_segments: int, bounds: str, reduce: str
) -> Tensor:
    inputs = to_rowkit(dout), to_rowkit(y), ids_to_rowkit(ids, end), num_segments
    return to_torch(_rk.segment_reduce_backward(*inputs, reduce=reduce, bounds=bounds))


def _fake_like_second(dout: Tensor, y: Tensor, *others: Any) -> Tensor:
    return dout.new_empty(y.shape)


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.options = inputs[3:]


def _reduce_second_gradients(ctx: Any, ddy: Tensor) -> tuple[Tensor | None, ...]:
    (dout, y, ids), (*segments, reduce) = ctx.saved_tensors, ctx.options
    if reduce in CURVED:
        raise RuntimeError(f"rowkit has no second gradient of segment_reduce with reduce={reduce!r}")
    shares = _call_reduce_backward(torch.ones_like(dout), y.detach(), ids, *ctx.options)
    return call_reduce(ddy * shares, ids, *segments, "sum"), *[None] * 6


call_reduce = define(reduce_segments, _fake_segments, _save_reduce, _reduce_gradients)
call_spread = define(spread_segments, _fake_spread, _save_spread, _spread_gradients)
_call_reduce_backward = define(reduce_segments_backward, _fake_like_second, _save_backward, _reduce_second_gradients)


# ---- segment_softmax ----


def segment_softmax(y: Tensor, ids: Tensor, end: int | None, num_segments: int, bounds: str) -> Tensor:
    return to_torch(_rk.segment_softmax(to_rowkit(y), ids_to_rowkit(ids, end), num_segments, bounds=bounds))


def _save_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output, unshared(inputs[1]))
    ctx.segments = inputs[2:]


def _softmax_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return _call_softmax_backward(dout, *ctx.saved_tensors, *ctx.segments), *[None] * 4


def segment_softmax_backward(
    dout: Tensor, result: Tensor, ids: Tensor, end: int | None, num_segments: int, bounds: str
) -> Tensor:
    inputs = to_rowkit(dout), to_rowkit(result), ids_to_rowkit(ids, end), num_segments
    return to_torch(_rk.segment_softmax_backward(*inputs, bounds=bounds))


def _softmax_second_gradients(ctx: Any, ddy: Tensor) -> tuple[Tensor | None, ...]:
    """The first gradient is `result * (dout - expected(dout))`."""
    dout, result, ids = ctx.saved_tensors

    def expected(values: Tensor) -> Tensor:
        return call_spread(call_reduce(values * result, ids, *ctx.options, "sum"), ids, *ctx.options)

    dresult = ddy * (dout - expected(dout)) - dout * expected(ddy)
    return _call_softmax_backward(ddy, result, ids, *ctx.options), dresult, *[None] * 4


call_softmax = define(segment_softmax, lambda y, *others: y.new_empty(y.shape), _save_softmax, _softmax_gradients)
_call_softmax_backward = define(segment_softmax_backward, _fake_like_second, _save_backward, _softmax_second_gradients)


# ---- segment_argmax and segment_argmin ----


def segment_winners(y: Tensor, ids: Tensor, end: int | None, num_segments: int, bounds: str, largest: bool) -> Tensor:
    find = _rk.segment_argmax if largest else _rk.segment_argmin
    return to_torch(find(to_rowkit(y), ids_to_rowkit(ids, end), num_segments, bounds=bounds))


call_winners = define(segment_winners, lambda *inputs: torch.empty_like(_fake_segments(*inputs), dtype=torch.int64))
