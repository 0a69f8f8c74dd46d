"""Gathers along one axis."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Batch, Case, Request, Spelling, matches
from bench.data import Shape
from bench.floor import Traffic, touched_bytes
from bench.libraries import onnx_node, with_compiled_torch, with_jax, with_numpy, with_onnx, with_rowkit, with_torch
from bench.outside import MINDSPORE

NUM_BATCHES = 16
# Smaller tables are rotated until together they are this large, so that they do not stay in the cache.
MIN_TABLE_BYTES = 256 * data.MEGA


def case(shape: Shape, num_ids: int, axis: int = 0, *, zipf: bool = False, compiled: bool = False) -> Case:
    """`compiled` adds `torch.compile`, which can win where eager PyTorch copies short slices one by one."""
    source = data.Source()
    tables = [source.values(shape) for _ in range(math.ceil(MIN_TABLE_BYTES / (4 * math.prod(shape))))]
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), shape[axis], zipf=zipf)
    batches: list[Batch] = [(tables[place % len(tables)], ids) for place, ids in enumerate(id_sets)]
    table, ids = batches[0]
    written = table.nbytes // shape[axis] * num_ids
    plain = _case(batches, axis, Traffic(read=touched_bytes(table, ids, axis) + ids.nbytes, written=written))
    fused = [with_compiled_torch("index_select", lambda x, ids: torch.index_select(x, axis, ids))] if compiled else []
    return replace(plain, peers=[*plain.peers, *fused], requests=[Request(MINDSPORE, "gather", (axis,))])


def tiny() -> Case:
    """The cost of a call. Every spelling sits in a lambda, so they all pay the same for it."""
    source = data.Source()
    table = source.values((3, 2, 2))
    batches: list[Batch] = [(table, ids) for ids in source.id_sets(4, (2,), len(table))]
    return _case(batches, axis=0, traffic=None)


def _case(batches: list[Batch], axis: int, traffic: Traffic | None) -> Case:
    table, ids = batches[LAST_CHECKED]
    expected = np.take(table, ids, axis)
    out = data.empty(expected.shape)
    peers = [
        *_torch_peers(axis, torch.from_numpy(out)),
        with_numpy("take", lambda x, ids: x.take(ids, axis)),
        # In the mode that raises, NumPy fills a temporary and copies it to `out`.
        with_numpy("take(out=)", lambda x, ids: x.take(ids, axis, out, "clip")),
        with_jax("take", lambda x, ids: jnp.take(x, ids, axis)),
        with_jax("take(clip)", lambda x, ids: jnp.take(x, ids, axis, mode="clip")),
        with_onnx("Gather", [onnx_node("Gather", "x ids", axis=axis)], lambda x, ids: {"x": x, "ids": ids}, out),
    ]
    ours = with_rowkit("gather", lambda x, ids: rk.gather(x, ids, axis))
    return Case(batches, ours, peers, partial(matches, expected=expected), traffic)


def _torch_peers(axis: int, out: Any) -> list[Spelling]:
    def flat_rows(x: Any, ids: Any) -> Any:
        rows = (torch.arange(len(x))[:, None] * x.shape[1] + ids).view(-1)
        torch.index_select(x.flatten(0, 1), 0, rows, out=out.flatten(0, 1))
        return out

    peers = [
        with_torch("index_select", lambda x, ids: torch.index_select(x, axis, ids)),
        with_torch("index_select(out=)", lambda x, ids: torch.index_select(x, axis, ids, out=out)),
    ]
    if axis == out.ndim - 1:
        peers.append(with_torch("gather(out=)", lambda x, ids: torch.gather(x, axis, ids.expand_as(out), out=out)))
    elif axis == 1:
        peers.append(with_torch("index_select(flat)", flat_rows))
    return peers
