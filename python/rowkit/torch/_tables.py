"""The registered lookup and bag, whose gradients for the table are rows: sparse, or spread over zeros."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import rowkit as rk
from rowkit import _core

from ._bridge import dtype_name, on_stream, to_rowkit, to_sparse, to_torch
from ._dispatch import define, empty_gradient, keep_ids_and_shape, outline
from ._indexing import call_gather, call_segment_reduce


def _divide_by_frequency(rows: rk.RowTensor, ids: Tensor) -> rk.RowTensor:
    distinct, counts = map(to_torch, rk.unique(to_rowkit(ids), return_counts=True))
    frequencies = counts[torch.searchsorted(distinct.long(), to_torch(rows.indices))]
    return rk.RowTensor(rows.indices, to_rowkit(to_torch(rows.values) / frequencies[:, None]), rows.dense_shape)


def _table_gradient(rows: rk.RowTensor, ids: Tensor, dtype: torch.dtype, by_frequency: bool, sparse: bool) -> Tensor:
    """Turn coalesced rows into what PyTorch takes as a table's gradient."""
    if by_frequency:
        rows = _divide_by_frequency(rows, ids)
    if sparse:
        return to_sparse(rows, dtype)
    dense = torch.zeros(rows.dense_shape, dtype=dtype, device=rows.device)
    target = to_rowkit(dense)
    rk.scatter(target, rows.indices, rk.asarray(rows.values, target.dtype), out=target)
    return dense


# ---- embedding ----


def embedding(table: Tensor, ids: Tensor, padding_id: int | None, by_frequency: bool, sparse: bool) -> Tensor:
    with on_stream(table.device):
        return to_torch(rk.embedding_lookup(to_rowkit(table), to_rowkit(ids)))


def _fake_embedding(table: Tensor, ids: Tensor, *options: Any) -> Tensor:
    return table.new_empty((*ids.shape, *table.shape[1:]))


def _embedding_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_embedding_backward(dout, *ctx.saved_tensors, ctx.shape, *ctx.options), None, None, None, None


def embedding_backward(
    dout: Tensor, ids: Tensor, shape: Sequence[int], padding_id: int | None, by_frequency: bool, sparse: bool
) -> Tensor:
    with on_stream(dout.device):
        terms = to_rowkit(dout.reshape(ids.numel(), *shape[1:]))
        rows = rk.RowTensor(to_rowkit(ids.reshape(-1)), terms, shape).coalesce()
        if padding_id is not None:
            kept = to_rowkit((to_torch(rows.indices) != padding_id).nonzero())[:, 0]
            rows = rk.RowTensor(rows.indices[kept], rows.values[kept], shape)
        return _table_gradient(rows, ids, dout.dtype, by_frequency, sparse)


def _fake_embedding_backward(dout: Tensor, ids: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    return empty_gradient(shape, dout, dout.dtype, options[-1])


def _embedding_second_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    (ids,), (shape, padding_id, by_frequency, _) = ctx.saved_tensors, ctx.options
    rows = call_gather(dout.to_dense(), ids, 0, 0, "raise", False)
    if by_frequency:
        counts = call_segment_reduce(torch.ones_like(ids, dtype=torch.int64), ids, shape[0], "sum", "raise")
        rows = rows / call_gather(counts, ids, 0, 0, "raise", False)[..., None]
    if padding_id is not None:
        rows = rows.masked_fill((ids.long() == padding_id)[..., None], 0)
    return rows, *[None] * 5


call_embedding = define(embedding, _fake_embedding, keep_ids_and_shape, _embedding_gradients)
call_embedding_backward = define(
    embedding_backward, _fake_embedding_backward, keep_ids_and_shape, _embedding_second_gradients
)


# ---- embedding_bag ----

_TABLE, _WEIGHTS = 0, 3


def _operands(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else to_rowkit(tensor) for tensor in tensors]


def _bag(operands: list[Any], mode: Any, padding_id: int | None, bounds: Any, dtype: torch.dtype | None) -> rk.Tensor:
    table, ids, offsets, weights = operands
    name = None if dtype is None else dtype_name(dtype)
    return rk.embedding_bag(
        table, ids, offsets, mode=mode, weights=weights, padding_id=padding_id, bounds=bounds, dtype=name
    )


def _record_bag(operands: list[Any], wanted: Sequence[int], *options: Any) -> tuple[rk.Tensor, _core.Tape]:
    """The bags, and a tape that gives the gradients of the operands at the places `wanted`."""
    tape = _core.begin_tape(tuple([operands[place] for place in wanted]))
    try:
        bags = _bag(operands, *options)
        tape.end((bags,))
    except BaseException:
        tape.abandon()
        raise
    return bags, tape


def embedding_bag(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding_id: int | None,
    bounds: str,
    dtype: torch.dtype | None,
    by_frequency: bool,
    sparse: bool,
) -> Tensor:
    with on_stream(table.device):
        return to_torch(_bag(_operands(table, ids, offsets, weights), mode, padding_id, bounds, dtype))


def _fake_bag(table: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor | None, *options: Any) -> Tensor:
    num_bags = ids.shape[0] if offsets is None else offsets.shape[0] - 1
    return table.new_empty((num_bags, *table.shape[1:]), dtype=options[3])


def _save_bag(ctx: Any, inputs: tuple[Any, ...]) -> None:
    table, ids, offsets, weights = inputs[:4]
    needs_values = inputs[4] == "max" or (weights is not None and weights.requires_grad)
    ctx.save_for_backward(table if needs_values else None, ids, offsets, weights)
    ctx.shape, ctx.dtype, ctx.options, ctx.recording = table.shape, table.dtype, inputs[4:], None


def _wanted(ctx: Any) -> list[int]:
    return [place for place in (_TABLE, _WEIGHTS) if ctx.needs_input_grad[place]]


def _eager_bag(ctx: Any, *inputs: Any) -> Tensor:
    """Keep rowkit's tape, so that the backward pass need not run the bag again."""
    with on_stream(inputs[_TABLE].device):
        ctx.recording = _record_bag(_operands(*inputs[:4]), _wanted(ctx), *inputs[4:8])
        return to_torch(ctx.recording[0])


def _pull_back(recording: tuple[rk.Tensor, _core.Tape], dout: Tensor) -> tuple[Any, ...]:
    bags, tape = recording
    return tape.backward((bags,), (to_rowkit(dout),))


def _bag_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    table, ids, offsets, weights = ctx.saved_tensors
    # The tape holds the bags' memory, so it serves one pass. Autograd cannot see into it, for a second gradient.
    recording, ctx.recording = ctx.recording, None
    gradients: list[Tensor | None] = [None] * 10
    if recording is None or torch.is_grad_enabled() or type(dout) is not Tensor:
        table = outline(ctx.shape, dout, ctx.dtype) if table is None else table
        for place in _wanted(ctx):
            gradients[place] = call_bag_backward(dout, table, ids, offsets, weights, *ctx.options, place == _WEIGHTS)
        return tuple(gradients)
    with on_stream(dout.device):
        for place, gradient in zip(_wanted(ctx), _pull_back(recording, dout), strict=True):
            is_table = place == _TABLE
            gradients[place] = (
                _table_gradient(gradient, ids, ctx.dtype, *ctx.options[4:]) if is_table else to_torch(gradient)
            )
    return tuple(gradients)


def embedding_bag_backward(
    dout: Tensor,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding_id: int | None,
    bounds: str,
    dtype: torch.dtype | None,
    by_frequency: bool,
    sparse: bool,
    for_weights: bool,
) -> Tensor:
    with on_stream(dout.device):
        operands, wanted = _operands(table, ids, offsets, weights), [_WEIGHTS if for_weights else _TABLE]
        (gradient,) = _pull_back(_record_bag(operands, wanted, mode, padding_id, bounds, dtype), dout)
        if for_weights:
            return to_torch(gradient).contiguous()
        return _table_gradient(gradient, ids, table.dtype, by_frequency, sparse)


def _fake_bag_backward(dout: Tensor, table: Tensor, ids: Tensor, offsets: Any, weights: Any, *options: Any) -> Tensor:
    sparse, for_weights = options[-2:]
    return weights.new_empty(ids.shape) if for_weights else empty_gradient(table.shape, dout, table.dtype, sparse)


call_bag = define(embedding_bag, _fake_bag, _save_bag, _bag_gradients, _eager_bag)
call_bag_backward = define(embedding_bag_backward, _fake_bag_backward)
