"""Builds each kind of workload on a device. The first peer, PyTorch's everyday spelling, gives the right answer."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import rowkit as rk
from bench import programs
from bench.case import CHECKED_CALLS, Batch, Call, Case, Function, Spelling, bind
from bench.data import MEGA, Shape
from bench.floor import Traffic
from bench.gpu.data import Pattern, Source, touched_bytes
from bench.gpu.libraries import (
    ROWKIT,
    TORCH,
    as_torch,
    cupy,
    with_cupy,
    with_deterministic_torch,
    with_rowkit,
    with_torch,
)

NUM_BATCHES = 4
# Smaller tables are rotated until together they are this large, so that they do not stay in the card's cache.
MIN_TABLE_BYTES = 256 * MEGA
MAX_TABLES = 16


def gather(source: Source, shape: Shape, num_ids: int, axis: int = 0, pattern: Pattern = "uniform") -> Case:
    num_tables = min(math.ceil(MIN_TABLE_BYTES / (4 * math.prod(shape))), MAX_TABLES)
    tables = [source.values(shape) for _ in range(num_tables)]
    id_sets = source.id_sets(max(NUM_BATCHES, num_tables), (num_ids,), shape[axis], pattern)
    out = tables[0].new_empty((*shape[:axis], num_ids, *shape[axis + 1 :]))
    peers = [
        with_torch("index_select(out=)", lambda x, ids: torch.index_select(x, axis, ids, out=out)),
        with_torch("gather(out=)", lambda x, ids: torch.gather(x, axis, _spread(ids, out, axis), out=out)),
        with_torch("x[ids]", lambda x, ids: x[(*[slice(None)] * axis, ids)]),
        *with_cupy("take", lambda x, ids: x.take(ids, axis)),
    ]
    return _case(
        [(tables[place % num_tables], ids) for place, ids in enumerate(id_sets)],
        with_rowkit("gather", lambda x, ids: rk.gather(x, ids, axis)),
        peers,
        Traffic(read=touched_bytes(tables[0], id_sets[0], axis) + id_sets[0].nbytes, written=out.nbytes),
    )


def bag(source: Source, shape: Shape, ids_shape: Shape, pattern: Pattern = "uniform") -> Case:
    table = source.values(shape)
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, shape[0], pattern)
    offsets = torch.arange(ids_shape[0], device=source.device) * ids_shape[1]
    peers = [
        with_torch("embedding_bag", lambda table, ids: F.embedding_bag(ids, table, mode="sum")),
        with_torch("embedding_bag(offsets)", lambda x, ids: F.embedding_bag(ids.view(-1), x, offsets, mode="sum")),
    ]
    traffic = Traffic(read=touched_bytes(table, id_sets[0]) + id_sets[0].nbytes, written=4 * ids_shape[0] * shape[1])
    return _case([(table, ids) for ids in id_sets], with_rowkit("embedding_bag", rk.embedding_bag), peers, traffic)


def add(
    source: Source, shape: Shape, num_ids: int, axis: int = 0, pattern: Pattern = "uniform", dtype: Any = torch.float32
) -> Case:
    target = source.values(shape, dtype)
    # The terms are far larger than the cache, so the batches can share them.
    terms = source.values((*shape[:axis], num_ids, *shape[axis + 1 :]), dtype)
    id_sets = source.id_sets(CHECKED_CALLS, (num_ids,), shape[axis], pattern)

    def index_add(x: Any, ids: Any, y: Any) -> Any:
        return x.index_add_(axis, ids, y)

    def add_at(x: Any, ids: Any, y: Any) -> Any:
        cupy().add.at(x, (*[slice(None)] * axis, ids), y)
        return x

    peers = [
        with_torch("index_add_", index_add),
        with_torch("scatter_add_", lambda x, ids, y: x.scatter_add_(axis, _spread(ids, y, axis), y)),
        with_deterministic_torch("index_add_", index_add),
        *with_cupy("add.at", add_at),
    ]
    return _case(
        [(target, ids, terms) for ids in id_sets],
        with_rowkit("index_add", lambda x, ids, y: rk.index_add(x, ids, y, axis, out=x)),
        peers,
        Traffic(read=id_sets[0].nbytes + terms.nbytes, updated=touched_bytes(target, id_sets[0], axis)),
        written=[target],
    )


def one_hot(source: Source, num_ids: int, depth: int) -> Case:
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), depth)
    identity, columns = torch.eye(depth, device=source.device), torch.arange(depth, device=source.device)
    out = identity.new_empty((num_ids, depth))
    peers = [
        with_torch("zero_ + scatter_", lambda ids: out.zero_().scatter_(1, ids[:, None], 1.0)),
        with_torch("index_select(eye)", lambda ids: torch.index_select(identity, 0, ids, out=out)),
        with_torch("eq(out=)", lambda ids: torch.eq(ids[:, None], columns, out=out)),
    ]
    ours = with_rowkit("one_hot", lambda ids: rk.one_hot(ids, depth))
    return _case([(ids,) for ids in id_sets], ours, peers, Traffic(read=id_sets[0].nbytes, written=out.nbytes))


def coalesce(source: Source, shape: Shape, num_ids: int) -> Case:
    values = source.values((num_ids, shape[1]))
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), shape[0], "zipf")
    peers = [
        with_torch("unique + index_add_", programs.torch_coalesce_by_adding),
        with_torch("sparse coalesce", partial(programs.torch_coalesce, shape)),
    ]
    sums_bytes = len(id_sets[0].unique()) * (8 + 4 * shape[1])
    return _case(
        [(ids, values) for ids in id_sets],
        with_rowkit("coalesce", partial(programs.rowkit_coalesce, shape)),
        peers,
        Traffic(read=id_sets[0].nbytes + values.nbytes, written=sums_bytes),
    )


def unique(source: Source, num_ids: int, limit: int) -> Case:
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), limit)
    ours = with_rowkit("unique", partial(rk.unique, return_inverse=True))
    peers = [with_torch("unique", partial(torch.unique, return_inverse=True))]
    return _case([(ids,) for ids in id_sets], ours, peers, Traffic(read=id_sets[0].nbytes, written=id_sets[0].nbytes))


def step(source: Source, optimizer: str, shape: Shape, ids_shape: Shape, pattern: Pattern = "zipf") -> Case:
    """A step on bags, with the optimizer that rowkit calls `optimizer`."""
    table, upstream = source.values(shape), source.values((ids_shape[0], shape[1]))
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, shape[0], pattern)
    name, by_hand, updated_tables = {
        "SGD": ("SGD", programs.torch_sgd, 1),
        "Adagrad": ("Adagrad", programs.torch_adagrad, 2),
        "Adam": ("SparseAdam", programs.torch_adam, 3),
    }[optimizer]
    spell = partial(_spell_step, (table, upstream))
    peers = [
        spell(TORCH, f"optim.{name}", partial(programs.torch_step, getattr(torch.optim, name))),
        spell(TORCH, f"{optimizer} by hand", by_hand),
    ]
    updated = updated_tables * touched_bytes(table, id_sets[0])
    return _case(
        [(ids,) for ids in id_sets],
        spell(ROWKIT, "jit", partial(programs.rowkit_step, getattr(rk.optim, optimizer))),
        peers,
        Traffic(read=id_sets[0].nbytes + upstream.nbytes, written=upstream.nbytes, updated=updated),
        written=[table],
        tolerance=programs.TOLERANCE,
    )


def small_step(source: Source, num_rows: tuple[int, int], width: int, batch_size: int) -> Case:
    """A step of Adagrad on the squared error of the dot products of two tables' rows."""
    tables = [source.values((rows, width)) for rows in num_rows]
    users, items = (source.id_sets(NUM_BATCHES, (batch_size,), rows) for rows in num_rows)
    return _case(
        [(*ids, source.values((batch_size,))) for ids in zip(users, items, strict=True)],
        _spell_step(tables, ROWKIT, "jit", programs.rowkit_small_step),
        [_spell_step(tables, TORCH, "optim.Adagrad", programs.torch_small_step)],
        traffic=None,
        written=tables,
        tolerance=programs.TOLERANCE,
    )


def _spell_step(tensors: Sequence[Any], library: str, name: str, make_step: Callable[..., Function]) -> Spelling:
    """Each binding makes a new step from `tensors`, so that its optimizer starts afresh."""
    convert = rk.from_dlpack if library == ROWKIT else as_torch

    def bind_step(batches: Sequence[Batch]) -> list[Call]:
        return bind(make_step(*map(convert, tensors)), convert, batches)

    return Spelling(library, name, bind_step)


def _spread(ids: Any, like: Any, axis: int) -> Any:
    """A view of `ids` with one for each element of `like`."""
    return ids.view(-1, *[1] * (like.ndim - axis - 1)).expand_as(like)


def _parts(result: Any) -> list[Any]:
    return [as_torch(part) for part in (result if isinstance(result, tuple) else (result,))]


def _matches(actual: Any, expected: Any, tolerance: float) -> bool:
    if (actual.shape, actual.dtype, actual.device) != (expected.shape, expected.dtype, expected.device):
        return False
    return bool((actual - expected).abs_().max() <= tolerance if tolerance else torch.equal(actual, expected))


def _case(
    batches: Sequence[Batch],
    ours: Spelling,
    peers: Sequence[Spelling],
    traffic: Traffic | None,
    written: Sequence[Any] = (),
    tolerance: float = 0.0,
) -> Case:
    """`written` lists the tensors that the calls change in place."""
    initial = [tensor.clone() for tensor in written]
    results = [call() for call in peers[0].bind(batches)[:CHECKED_CALLS]]
    expected = [part.clone() for part in _parts(results[-1])]

    def reset() -> None:
        for tensor, values in zip(written, initial, strict=True):
            tensor.copy_(values)

    def is_right(result: Any) -> bool:
        return all(_matches(*pair, tolerance) for pair in zip(_parts(result), expected, strict=True))

    return Case(batches, ours, peers, is_right, traffic, reset)
