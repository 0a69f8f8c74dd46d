"""Sums of equally long bags of rows, plain or quantised."""

from functools import partial, reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Case, Request, Spelling, Traffic
from bench.data import Array, Pattern, Shape, Source
from bench.floor import touched_bytes
from bench.libraries import COMPILED, JAX, NUMPY, ROWKIT, TORCH, jnp, spell, spell_onnx
from bench.outside import FBGEMM
from bench.reference import as_torch, checked_by_first_peer, matches

NUM_BATCHES = 16


def case(source: Source, shape: Shape, ids_shape: Shape, pattern: Pattern = "uniform", dtype: str = "float32") -> Case:
    table = source.values(shape, dtype)
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, len(table), pattern)
    out, axes = source.empty((ids_shape[0], shape[1])), np.array([1])
    onnx_nodes = [("Gather", "table ids", "rows", {}), ("ReduceSum", "rows axes", "out", {"keepdims": 0})]
    peers = [
        *torch_peers(as_torch(id_sets[0])),
        spell(COMPILED, "index + sum", lambda table, ids: table[ids].sum(1)),
        spell(NUMPY, "take by column", numpy_bag),
        spell(JAX, "take by column", jax_bag),
        spell_onnx(
            "Gather + ReduceSum", onnx_nodes, lambda table, ids: {"table": table, "ids": ids, "axes": axes}, out
        ),
    ]
    ours = spell(ROWKIT, "embedding_bag", rk.embedding_bag)
    traffic = Traffic(read=touched_bytes(table, id_sets[0]) + id_sets[0].nbytes, written=table[0].nbytes * len(out))
    batches = [(table, ids) for ids in id_sets]
    return checked_by_first_peer(batches, ours, peers, traffic, requests=[Request(FBGEMM, "bag")])


def quantized(source: Source, shape: Shape, ids_shape: Shape, bits: int) -> Case:
    """Each library packs the same table in its own layout."""
    table, steps = source.values(shape), 2 ** (bits - 1)
    # Every value is a whole number of steps, and every row spans all the codes, so that no library rounds a value.
    np.divide(np.floor(np.multiply(table, steps, out=table), out=table), steps, out=table)
    table[:, :2] = -1, 1 - 1 / steps
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, len(table))
    ids = id_sets[LAST_CHECKED]
    expected = table[ids].sum(axis=1)

    prefix = "embedding_bag_byte" if bits == 8 else "embedding_bag_4bit"
    packed = as_torch(data.copy(getattr(torch.ops.quantized, f"{prefix}_prepack")(as_torch(table)).numpy()))
    bags, offsets = getattr(torch.ops.quantized, f"{prefix}_rowwise_offsets").default, _offsets(as_torch(ids))
    return Case(
        batches=[(ids,) for ids in id_sets],
        subject=spell(ROWKIT, "embedding_bag", partial(rk.embedding_bag, rk.quantize(table, bits))),
        peers=[spell(TORCH, prefix, lambda ids: bags(packed, ids.view(-1), offsets, include_last_offset=True))],
        is_right=partial(matches, expected=expected),
        traffic=Traffic(read=touched_bytes(packed, ids) + ids.nbytes, written=expected.nbytes),
    )


def torch_peers(like_ids: Any) -> list[Spelling]:
    offsets = _offsets(like_ids)

    def with_offsets(table: Any, ids: Any) -> Any:
        return torch.embedding_bag(table, ids.view(-1), offsets, include_last_offset=True)[0]

    return [
        spell(TORCH, "embedding_bag", lambda table, ids: F.embedding_bag(ids, table, mode="sum")),
        spell(TORCH, "embedding_bag(offsets)", with_offsets),
    ]


def numpy_bag(table: Array, ids: Array) -> Array:
    """Takes one id of every bag at a time, which keeps the temporary in the cache."""
    out: Array = table.take(ids[:, 0], 0)
    for column in ids.T[1:]:
        out += table.take(column, 0)
    return out


def jax_bag(table: Any, ids: Any) -> Any:
    """The loop is unrolled, so that XLA fuses the lookups into the sum."""
    return reduce(jnp.add, (jnp.take(table, column, 0, mode="clip") for column in ids.T))


def _offsets(ids: Any) -> Any:
    """The CSR offsets that make each row of `ids` a bag."""
    return torch.arange(len(ids) + 1, dtype=ids.dtype, device=ids.device) * ids.shape[1]
