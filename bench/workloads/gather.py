"""Gathers along one axis."""

import math
from dataclasses import replace
from typing import Any

import torch

import rowkit as rk
from bench.case import Batch, Case, Request, Spelling, Traffic
from bench.data import MEGA, Pattern, Shape, Source
from bench.floor import touched_bytes
from bench.libraries import COMPILED, CUPY, JAX, NUMPY, ROWKIT, TORCH, jnp, spell, spell_onnx
from bench.outside import MINDSPORE
from bench.reference import as_torch, checked_by_first_peer

NUM_BATCHES = 16
# Smaller tables are rotated until together they are this large, so that they do not stay in the cache.
MIN_TABLE_BYTES = 256 * MEGA


def case(
    source: Source, shape: Shape, num_ids: int, axis: int = 0, pattern: Pattern = "uniform", *, compiled: bool = False
) -> Case:
    """`compiled` adds `torch.compile`, which can win where eager PyTorch copies short slices one by one."""
    num_tables = min(math.ceil(MIN_TABLE_BYTES / (4 * math.prod(shape))), NUM_BATCHES)
    tables = [source.values(shape) for _ in range(num_tables)]
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), shape[axis], pattern)
    plain = _case(source, [(tables[place % num_tables], ids) for place, ids in enumerate(id_sets)], axis)
    fused = [spell(COMPILED, "index_select", lambda x, ids: torch.index_select(x, axis, ids))] if compiled else []
    table, ids = plain.batches[0]
    traffic = Traffic(read=touched_bytes(table, ids, axis) + ids.nbytes, written=table.nbytes // shape[axis] * num_ids)
    return replace(
        plain, peers=[*plain.peers, *fused], traffic=traffic, requests=[Request(MINDSPORE, "gather", (axis,))]
    )


def tiny(source: Source, num_ids: int) -> Case:
    """The cost of a call. Every spelling sits in a lambda, so they all pay the same for it."""
    table = source.values((3, 2, 2))
    return _case(source, [(table, ids) for ids in source.id_sets(4, (num_ids,), len(table))], axis=0)


def spread(ids: Any, like: Any, axis: int) -> Any:
    """A view of `ids` with one id for each element of `like`, as `torch.gather` and `scatter_add_` need."""
    return ids.view(-1, *[1] * (like.ndim - axis - 1)).expand_as(like)


def torch_peers(out: Any, axis: int = 0) -> list[Spelling]:
    def flat_rows(x: Any, ids: Any) -> Any:
        rows = (torch.arange(len(x), device=x.device)[:, None] * x.shape[1] + ids).view(-1)
        torch.index_select(x.flatten(0, 1), 0, rows, out=out.flatten(0, 1))
        return out

    peers = [
        spell(TORCH, "index_select", lambda x, ids: torch.index_select(x, axis, ids)),
        spell(TORCH, "index_select(out=)", lambda x, ids: torch.index_select(x, axis, ids, out=out)),
        spell(TORCH, "gather(out=)", lambda x, ids: torch.gather(x, axis, spread(ids, out, axis), out=out)),
    ]
    if out.is_cuda:
        peers.append(spell(TORCH, "x[ids]", lambda x, ids: x[(*[slice(None)] * axis, ids)]))
    if axis == 1 and out.ndim > 2:
        peers.append(spell(TORCH, "index_select(flat)", flat_rows))
    return peers


def _case(source: Source, batches: list[Batch], axis: int) -> Case:
    table, ids = batches[0]
    out = source.empty((*table.shape[:axis], len(ids), *table.shape[axis + 1 :]))
    peers = [
        *torch_peers(as_torch(out), axis),
        spell(NUMPY, "take", lambda x, ids: x.take(ids, axis)),
        # In the mode that raises, NumPy fills a temporary and copies it to `out`.
        spell(NUMPY, "take(out=)", lambda x, ids: x.take(ids, axis, out, "clip")),
        spell(JAX, "take", lambda x, ids: jnp.take(x, ids, axis)),
        spell(JAX, "take(clip)", lambda x, ids: jnp.take(x, ids, axis, mode="clip")),
        spell_onnx("Gather", [("Gather", "x ids", "out", {"axis": axis})], lambda x, ids: {"x": x, "ids": ids}, out),
        spell(CUPY, "take", lambda x, ids: x.take(ids, axis)),
    ]
    ours = spell(ROWKIT, "gather", lambda x, ids: rk.gather(x, ids, axis))
    return checked_by_first_peer(batches, ours, peers, reset=as_torch(out).zero_)
