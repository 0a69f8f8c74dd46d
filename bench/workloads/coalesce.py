"""Summing the rows that share an id."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench.case import Case, Traffic
from bench.data import Array, Shape, Source
from bench.libraries import JAX, NUMPY, ROWKIT, TORCH, jax, jnp, spell
from bench.reference import as_torch, checked_by_first_peer
from bench.workloads.add import numpy_add
from bench.workloads.unique import hash_in_place

NUM_BATCHES = 4
# JAX's shapes are static, so it fills up its result with this id, which lies beyond any table here.
FILLER_ID = 2**31 - 1
# About the most rows for which a table's number of elements still fits in 64 bits.
HASHED_ROWS = 2**54


def case(source: Source, shape: Shape, num_ids: int) -> Case:
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), shape[0], "zipf")
    batches = [(ids, source.values((num_ids, shape[1]))) for ids in id_sets]
    filled = spell(JAX, "unique + segment_sum", jax_coalesce)
    peers = [
        spell(TORCH, "unique + index_add_", _torch_coalesce_by_adding),
        spell(TORCH, "sparse coalesce", partial(_torch_coalesce, shape)),
        spell(TORCH, "sort + embedding_bag", torch_coalesce_by_bags),
        spell(NUMPY, "unique + add.at", numpy_coalesce),
        replace(filled, read=lambda result: [part[result[0] != FILLER_ID] for part in result]),
    ]
    ids, values = batches[0]
    rows = as_torch(ids).unique()
    traffic = Traffic(read=ids.nbytes + values.nbytes, written=rows.nbytes + len(rows) * values[0].nbytes)
    return checked_by_first_peer(batches, spell(ROWKIT, "coalesce", partial(_rowkit_coalesce, shape)), peers, traffic)


def hashed(source: Source, num_ids: int, limit: int, width: int) -> Case:
    """The ids are hashes of Zipf numbers below `limit`."""
    shape, id_sets = (HASHED_ROWS, width), source.id_sets(NUM_BATCHES, (num_ids,), limit, "zipf")
    batches = [(hash_in_place(ids) % HASHED_ROWS, source.values((num_ids, width))) for ids in id_sets]
    peers = [
        spell(TORCH, "unique + index_add_", _torch_coalesce_by_adding),
        spell(TORCH, "sparse coalesce", partial(_torch_coalesce, shape)),
        spell(NUMPY, "unique + add.at", numpy_coalesce),
    ]
    return checked_by_first_peer(batches, spell(ROWKIT, "coalesce", partial(_rowkit_coalesce, shape)), peers)


def torch_group(ids: Any) -> tuple[Any, Any, Any]:
    """The distinct ids, the positions sorted by id, and the offset of each id's segment of those positions."""
    # The radix sort is faster on 32-bit keys.
    ordered, positions = torch.sort(ids.int())
    rows, counts = torch.unique_consecutive(ordered, return_counts=True)
    return rows.long(), positions, counts.cumsum(0) - counts


def torch_coalesce_by_bags(ids: Any, values: Any) -> tuple[Any, Any]:
    rows, positions, offsets = torch_group(ids)
    return rows, F.embedding_bag(positions, values, offsets, mode="sum")


def numpy_coalesce(ids: Array, values: Array) -> tuple[Array, Array]:
    rows, inverse = np.unique(ids, return_inverse=True)
    return rows, numpy_add(np.zeros((len(rows), values.shape[1]), values.dtype), inverse, values)


def jax_coalesce(ids: Any, values: Any) -> tuple[Any, Any]:
    rows, inverse = jnp.unique(ids, return_inverse=True, size=len(ids), fill_value=FILLER_ID)
    return rows, jax.ops.segment_sum(values, inverse, len(ids))


def _rowkit_coalesce(dense_shape: Shape, ids: Any, values: Any) -> tuple[Any, Any]:
    result = rk.RowTensor(ids, values, dense_shape).coalesce()
    return result.indices, result.values


def _torch_coalesce(dense_shape: Shape, ids: Any, values: Any) -> tuple[Any, Any]:
    result = torch.sparse_coo_tensor(ids[None], values, dense_shape).coalesce()
    return result.indices()[0], result.values()


def _torch_coalesce_by_adding(ids: Any, values: Any) -> tuple[Any, Any]:
    rows, inverse = torch.unique(ids, return_inverse=True)
    return rows, values.new_zeros(len(rows), values.shape[1]).index_add_(0, inverse, values)
