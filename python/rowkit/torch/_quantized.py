"""The registered lookup and bag of a quantised table, which PyTorch sees as uint8 rows, their bits and their width."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import rowkit as rk
from rowkit import extend

from . import _arguments
from ._bridge import on_stream, to_rowkit, to_torch
from ._dispatch import define, unshared
from ._tables import on_bags

# rowkit checks the options that the schemas call strings.
_rk: Any = rk

# A row's float32 scale and bias.
_FACTOR_BYTES = 8
# How many values are converted at a time, so that a table is never held twice.
PIECE_SIZE = 1 << 20


class Packed(NamedTuple):
    rows: Tensor
    bits: int
    width: int


def row_bytes(bits: int, width: int) -> int:
    return (width * bits + 7) // 8 + _FACTOR_BYTES


def bits_of(nbytes: int, width: int) -> int | None:
    """The bits of rows of that length, if any fit. Both fit one column, where a 4-bit code is an 8-bit one too."""
    return next((bits for bits in (8, 4) if row_bytes(bits, width) == nbytes), None)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def share(table: rk.QuantizedTable) -> Packed:
    """Return the table's own memory."""
    return Packed(torch.from_dlpack(extend.packed_rows(table)), table.bits, table.shape[1])


def _borrow(rows: Tensor, bits: int, width: int) -> rk.QuantizedTable:
    return extend.from_packed(to_rowkit(rows), bits, width)


def pack(table: Tensor, bits: int) -> Tensor:
    """Return the packed rows of a float table."""
    if table.is_meta:
        return table.new_empty((len(table), row_bytes(bits, table.shape[1])), dtype=torch.uint8)
    with on_stream(table.device):
        return to_torch(extend.packed_rows(rk.quantize(to_rowkit(table), bits)))


def dequantize(table: Packed, dtype: torch.dtype) -> Tensor:
    floats = table.rows.new_empty((len(table.rows), table.width), dtype=dtype)
    if not floats.is_meta:
        step = max(PIECE_SIZE // max(table.width, 1), 1)
        with on_stream(floats.device):
            for piece, rows in zip(floats.split(step), table.rows.split(step), strict=True):
                piece.copy_(to_torch(_borrow(rows, table.bits, table.width).dequantize()))
    return floats


def weights(given: Any, rows: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Convert a bag's weights to float32, in which it is summed. They may have the `dtype` of its result."""
    found = _arguments.weights(given, rows, torch.float32)
    return found.float() if found.dtype is dtype else found


# ---- The lookup ----


def quantized_lookup(rows: Tensor, bits: int, width: int, ids: Tensor, bounds: str) -> Tensor:
    return to_torch(_rk.embedding_lookup(_borrow(rows, bits, width), to_rowkit(ids), bounds=bounds))


def _fake_lookup(rows: Tensor, bits: int, width: int, ids: Tensor, bounds: str) -> Tensor:
    return rows.new_empty((*ids.shape, width), dtype=torch.float32)


call_lookup = define(quantized_lookup, _fake_lookup)


def look_up(table: rk.QuantizedTable, ids: Any, bounds: str) -> Tensor:
    packed = share(table)
    return call_lookup(*packed, _arguments.ids(ids, packed.rows), bounds)


def as_float_table(table: rk.QuantizedTable, ids: Any, bounds: str) -> tuple[Tensor, Tensor]:
    """Return a float table with a row for each id, and the ids that name those rows."""
    rows = look_up(table, ids, bounds)
    shape = rows.shape[:-1]
    return rows.view(shape.numel(), rows.shape[-1]), torch.arange(shape.numel(), device=rows.device).view(shape)


# ---- The bag ----


def quantized_bag(
    rows: Tensor,
    bits: int,
    width: int,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    padding_id: int | None,
    bounds: str,
    dtype: torch.dtype | None,
) -> Tensor:
    table = _borrow(rows, bits, width)
    return to_torch(on_bags(rk.embedding_bag, table, ids, offsets, weights, mode, padding_id, bounds, dtype))


def _fake_bag(rows: Tensor, bits: int, width: int, ids: Tensor, offsets: Tensor | None, *others: Any) -> Tensor:
    num_bags = ids.shape[0] if offsets is None else offsets.shape[0] - 1
    return rows.new_empty((num_bags, width), dtype=others[-1] or torch.float32)


def _save_bag(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, ctx.bits, ctx.width, ids, offsets, weights, *ctx.options = inputs
    ctx.save_for_backward(rows, unshared(ids), unshared(offsets), weights)


def _bag_gradients(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
    rows, *bags = ctx.saved_tensors
    return *[None] * 5, _call_weights_backward(dout, rows, ctx.bits, ctx.width, *bags, *ctx.options), *[None] * 4


def quantized_bag_weights_backward(
    dout: Tensor,
    rows: Tensor,
    bits: int,
    width: int,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor,
    mode: str,
    padding_id: int | None,
    bounds: str,
    dtype: torch.dtype | None,
) -> Tensor:
    inputs = _borrow(rows, bits, width), ids, offsets, weights, mode, padding_id, bounds, dtype
    return to_torch(on_bags(rk.embedding_bag_weights_backward, *inputs, dout=to_rowkit(dout)))


def _fake_weights_backward(dout: Tensor, rows: Tensor, bits: int, width: int, ids: Tensor, *others: Any) -> Tensor:
    return dout.new_empty(ids.shape, dtype=torch.float32)


call_bag = define(quantized_bag, _fake_bag, _save_bag, _bag_gradients)
_call_weights_backward = define(quantized_bag_weights_backward, _fake_weights_backward)


def pool(table: rk.QuantizedTable, ids: Any, offsets: Any, given_weights: Any, *options: Any) -> Tensor:
    """`options` are the mode, the padding id, the bounds and the dtype."""
    packed = share(table)
    offsets = None if offsets is None else _arguments.ids(offsets, packed.rows)
    found = None if given_weights is None else weights(given_weights, packed.rows, None)
    return call_bag(*packed, _arguments.ids(ids, packed.rows), offsets, found, *options)
