"""Sums of equally long bags of rows."""

from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Case, Request, Spelling, matches
from bench.data import Array, Shape
from bench.floor import Traffic, touched_bytes
from bench.libraries import onnx_node, with_compiled_torch, with_jax, with_numpy, with_onnx, with_rowkit, with_torch
from bench.outside import FBGEMM

NUM_BATCHES = 16


def case(shape: Shape, ids_shape: Shape) -> Case:
    source = data.Source()
    table = source.values(shape)
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, len(table))
    ids = id_sets[LAST_CHECKED]
    expected = table[ids].sum(axis=1)
    return Case(
        [(table, ids) for ids in id_sets],
        with_rowkit("embedding_bag", rk.embedding_bag),
        _peers(ids_shape, data.empty(expected.shape)),
        partial(matches, expected=expected),
        Traffic(read=touched_bytes(table, ids) + ids.nbytes, written=expected.nbytes),
        requests=[Request(FBGEMM, "bag")],
    )


def numpy_bag(table: Array, ids: Array) -> Array:
    """Takes one id of every bag at a time, which keeps the temporary in the cache."""
    out: Array = table.take(ids[:, 0], 0)
    for column in ids.T[1:]:
        out += table.take(column, 0)
    return out


def jax_bag(table: Any, ids: Any) -> Any:
    """Unrolled, so that XLA fuses the lookups into the sum."""
    return reduce(jnp.add, (jnp.take(table, column, 0, mode="clip") for column in ids.T))


def _peers(ids_shape: Shape, out: Array) -> list[Spelling]:
    num_bags, length = ids_shape
    offsets = torch.arange(num_bags + 1) * length
    axes = np.array([1])
    return [
        with_torch("embedding_bag", lambda table, ids: F.embedding_bag(ids, table, mode="sum")),
        with_torch(
            "embedding_bag(offsets)",
            lambda table, ids: F.embedding_bag(ids.view(-1), table, offsets, mode="sum", include_last_offset=True),
        ),
        with_compiled_torch("index + sum", lambda table, ids: table[ids].sum(1)),
        with_numpy("take by column", numpy_bag),
        with_jax("take by column", jax_bag),
        with_onnx(
            "Gather + ReduceSum",
            [onnx_node("Gather", "table ids", "rows"), onnx_node("ReduceSum", "rows axes", keepdims=0)],
            lambda table, ids: {"table": table, "ids": ids, "axes": axes},
            out,
        ),
    ]
