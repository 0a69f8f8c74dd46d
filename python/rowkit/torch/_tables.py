"""The registered lookup and bag, whose gradients for the table are rows: sparse, or spread over zeros."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import dtype_name, to_rowkit, to_sparse, to_torch
from ._coalesced import remember_coalesced
from ._dispatch import define, empty_gradient, is_training, keep_ids_and_shape, unshared
from ._indexing import call_gather, call_segment_reduce, divide_rows, fake_gather_backward, widened


def _divide_by_frequency(rows: rk.RowTensor, ids: Tensor) -> rk.RowTensor:
    distinct, counts = map(to_torch, rk.unique(to_rowkit(ids), return_counts=True))
    frequencies = counts[torch.searchsorted(distinct.long(), to_torch(rows.indices))]
    return rk.RowTensor(rows.indices, to_rowkit(to_torch(rows.values) / frequencies[:, None]), rows.dense_shape)


def table_gradient(rows: rk.RowTensor, ids: Tensor, dtype: torch.dtype, by_frequency: bool, sparse: bool) -> Tensor:
    """Turn coalesced rows into what PyTorch takes as a table's gradient."""
    if by_frequency:
        rows = _divide_by_frequency(rows, ids)
    if sparse:
        gradient = to_sparse(rows, dtype)
        if gradient.is_cuda:
            remember_coalesced([gradient])
        return gradient
    dense = torch.zeros(rows.dense_shape, dtype=dtype, device=rows.device)
    target = to_rowkit(dense)
    rk.scatter(target, rows.indices, rk.asarray(rows.values, target.dtype), out=target)
    return dense


# ---- embedding ----


def embedding(table: Tensor, ids: Tensor, padding_id: int | None, by_frequency: bool, sparse: bool) -> Tensor:
    return to_torch(rk.embedding_lookup(to_rowkit(table), to_rowkit(ids)))


def _fake_embedding(table: Tensor, ids: Tensor, *options: Any) -> Tensor:
    return table.new_empty((*ids.shape, *table.shape[1:]))


def _embedding_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    return call_embedding_backward(dout, *ctx.saved_tensors, ctx.shape, *ctx.options), None, None, None, None


def embedding_backward(
    dout: Tensor, ids: Tensor, shape: Sequence[int], padding_id: int | None, by_frequency: bool, sparse: bool
) -> Tensor:
    # A frequent id's sum may not fit 16 bits until it has been divided.
    terms = to_rowkit(dout.to(widened(dout.dtype)) if by_frequency else dout)
    rows = rk.embedding_lookup_backward(terms, to_rowkit(ids), num_rows=shape[0]).coalesce()
    if padding_id is not None:
        kept = to_rowkit((to_torch(rows.indices) != padding_id).nonzero())[:, 0]
        rows = rk.RowTensor(rows.indices[kept], rows.values[kept], shape)
    return table_gradient(rows, ids, dout.dtype, by_frequency, sparse)


def _embedding_second_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    (ids,), (shape, padding_id, by_frequency, _) = ctx.saved_tensors, ctx.options
    rows = call_gather(dout.to_dense(), ids, 0, 0, "raise", False)
    if by_frequency:
        counts = call_segment_reduce(torch.ones_like(ids, dtype=torch.int64), ids, shape[0], "sum", "raise")
        rows = divide_rows(rows, call_gather(counts, ids, 0, 0, "raise", False))
    if padding_id is not None:
        rows = rows.masked_fill((ids.long() == padding_id)[..., None], 0)
    return rows, *[None] * 5


call_embedding = define(embedding, _fake_embedding, keep_ids_and_shape, _embedding_gradients)
call_embedding_backward = define(
    embedding_backward, fake_gather_backward, keep_ids_and_shape, _embedding_second_gradients
)


# ---- embedding_bag ----


def on_bags(
    function: Callable[..., Any],
    data: Tensor | rk.QuantizedTable,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding_id: int | None,
    bounds: str,
    dtype: torch.dtype | None,
    **others: Any,
) -> Any:
    """Call one of rowkit's functions on bags. `data` is the table, or the gradient of the bags."""
    return function(
        data if type(data) is rk.QuantizedTable else to_rowkit(data),
        to_rowkit(ids),
        None if offsets is None else to_rowkit(offsets),
        weights=None if weights is None else to_rowkit(weights),
        mode=mode,
        padding_id=padding_id,
        bounds=bounds,
        dtype=None if dtype is None else dtype_name(dtype),
        **others,
    )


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
    return to_torch(on_bags(rk.embedding_bag, table, ids, offsets, weights, mode, padding_id, bounds, dtype))


def _fake_bag(table: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor | None, *options: Any) -> Tensor:
    num_bags = ids.shape[0] if offsets is None else offsets.shape[0] - 1
    return table.new_empty((num_bags, *table.shape[1:]), dtype=options[3])


def embedding_bag_with_argmax(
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
) -> tuple[Tensor, Tensor]:
    """Max bags and their winners. They come from one op, so that a compiler cannot put off finding the winners."""
    inputs = table, ids, offsets, weights, mode, padding_id, bounds, dtype
    return to_torch(on_bags(rk.embedding_bag, *inputs)), to_torch(on_bags(rk.embedding_bag_argmax, *inputs))


def _fake_bag_with_argmax(*inputs: Any) -> tuple[Tensor, Tensor]:
    bags = _fake_bag(*inputs)
    return bags, torch.empty_like(bags, dtype=torch.int32)


def _save_bag(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, Tensor]) -> None:
    table, ids, offsets, weights, mode = inputs[:5]
    argmax = None
    if mode == "max":
        argmax = (output if isinstance(output, tuple) else _call_bag_with_argmax(*inputs))[1]
    needs_table = weights is not None and weights.requires_grad
    ctx.save_for_backward(table if needs_table else None, unshared(ids), unshared(offsets), unshared(weights), argmax)
    ctx.num_rows, ctx.dtype, ctx.options = table.shape[0], table.dtype, inputs[4:]


def _bag_gradients(ctx: Any, dout: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
    table, ids, offsets, weights, argmax = ctx.saved_tensors
    mode, padding_id, bounds, dtype, by_frequency, sparse = ctx.options
    bags = ids, offsets, weights, mode, padding_id, bounds
    dtable = dweights = None
    if ctx.needs_input_grad[0]:
        dtable = _call_bag_backward(dout, *bags, argmax, ctx.num_rows, ctx.dtype, by_frequency, sparse)
    if ctx.needs_input_grad[3]:
        dweights = _call_bag_weights_backward(dout, table, *bags, dtype)
    return dtable, None, None, dweights, *[None] * 6


def embedding_bag_backward(
    dout: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding_id: int | None,
    bounds: str,
    argmax: Tensor | None,
    num_rows: int,
    table_dtype: torch.dtype,
    by_frequency: bool,
    sparse: bool,
) -> Tensor:
    if dout.dtype is not table_dtype:
        dout = dout.to(widened(table_dtype))
    inputs = dout, ids, offsets, weights, mode, padding_id, bounds, None
    winners = None if argmax is None else to_rowkit(argmax)
    rows = on_bags(rk.embedding_bag_backward, *inputs, num_rows=num_rows, argmax=winners)
    return table_gradient(rows, ids, table_dtype, by_frequency, sparse)


def _fake_bag_backward(dout: Tensor, *others: Any) -> Tensor:
    num_rows, table_dtype, _, sparse = others[-4:]
    return empty_gradient((num_rows, *dout.shape[1:]), dout, table_dtype, sparse)


def embedding_bag_weights_backward(
    dout: Tensor,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor,
    mode: str,
    padding_id: int | None,
    bounds: str,
    dtype: torch.dtype | None,
) -> Tensor:
    inputs = table, ids, offsets, weights, mode, padding_id, bounds, dtype
    return to_torch(on_bags(rk.embedding_bag_weights_backward, *inputs, dout=to_rowkit(dout)))


def _fake_bag_weights_backward(
    dout: Tensor, table: Tensor, ids: Tensor, offsets: Tensor | None, weights: Tensor, *options: Any
) -> Tensor:
    return weights.new_empty(ids.shape)


_call_bag = define(embedding_bag, _fake_bag, _save_bag, _bag_gradients)
_call_bag_with_argmax = define(embedding_bag_with_argmax, _fake_bag_with_argmax, _save_bag, _bag_gradients)
_call_bag_backward = define(embedding_bag_backward, _fake_bag_backward)
_call_bag_weights_backward = define(embedding_bag_weights_backward, _fake_bag_weights_backward)


def call_bag(table: Tensor, ids: Tensor, offsets: Any, weights: Any, mode: str, *options: Any) -> Tensor:
    """Takes the arguments of `embedding_bag`."""
    if mode == "max" and is_training(table):
        return _call_bag_with_argmax(table, ids, offsets, weights, mode, *options)[0]
    return _call_bag(table, ids, offsets, weights, mode, *options)
