"""A step on many tables: ragged Zipf bags, backward from fixed upstream gradients, and row-wise Adagrad.

The tables lie one after another in one array. A batch holds every table's ids, and then every table's offsets. Every
spelling returns each table's sums, and the array of updated tables.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench import data
from bench.case import CHECKED_CALLS, Batch, Call, Case, Function, Request, Spelling, Traffic, bind
from bench.data import Array, Source
from bench.floor import touched_bytes
from bench.libraries import ROWKIT, TORCH, spell_step
from bench.outside import FBGEMM
from bench.reference import as_torch, checked_by_first_peer, on_host, restorer
from bench.workloads.by_hand import EPS, LEARNING_RATE
from bench.workloads.coalesce import torch_group
from bench.workloads.step import TOLERANCE, checked_rows

NUM_BATCHES = 8


def case(source: Source, num_rows: Sequence[int], width: int, batch_size: int, max_length: int) -> Case:
    spans = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(num_rows)])]
    weights, upstream = source.values((sum(num_rows), width)), source.values((len(spans), batch_size, width))
    by_table = [source.bag_sets(NUM_BATCHES, batch_size, max_length, rows) for rows in num_rows]
    batches = [(*(ids for ids, _ in bags), *(offsets for _, offsets in bags)) for bags in zip(*by_table, strict=True)]

    checked = [_merge(source, spans, batch) for batch in batches[:CHECKED_CALLS]]
    rows = checked_rows(weights, [ids for ids, _ in checked])

    def sample(sums: Any, weights: Any) -> tuple[Any, Any]:
        return torch.stack([as_torch(part) for part in sums]), as_torch(weights)[rows]

    def bind_merged(batches: Sequence[Batch]) -> list[Call]:
        step = _torch_merged_step(torch.as_tensor(weights), torch.as_tensor(upstream))
        return bind(step, torch.as_tensor, [_merge(source, spans, batch) for batch in batches])

    peers = [
        spell_step(TORCH, "sparse gradients", partial(_torch_step, spans), weights, upstream),
        Spelling(TORCH, "one table by hand", bind_merged),
    ]
    ids, offsets = checked[0]
    read = ids.nbytes + offsets.nbytes + upstream.nbytes
    traffic = Traffic(read=read, written=upstream.nbytes, updated=touched_bytes(weights, ids))
    ours = spell_step(ROWKIT, "jit", partial(_rowkit_step, spans, weights, upstream))
    fused = Request(FBGEMM, "tables_step", (LEARNING_RATE, EPS, num_rows, weights, upstream))
    reset = restorer(weights, rows=rows)
    return checked_by_first_peer(
        batches, ours, peers, traffic, reset=reset, requests=[fused], tolerance=TOLERANCE, sample=sample
    )


def _merge(source: Source, spans: Sequence[slice], batch: Batch) -> tuple[Array, Array]:
    """The batch as bags of one table. A data loader could do this, so it is not timed."""
    parts = [on_host(part) for part in batch]
    ids = np.concatenate([ids + span.start for span, ids in zip(spans, parts[: len(spans)], strict=True)])
    return source.place(ids), source.place(data.join_offsets(parts[len(spans) :]))


def _rowkit_step(spans: Sequence[slice], weights: Array, upstream: Array) -> Function:
    tables = [rk.Parameter(weights[span], copy=False) for span in spans]
    upstreams = [rk.asarray(part) for part in upstream]
    optimizer = rk.optim.Adagrad(tables, LEARNING_RATE, eps=EPS, rowwise=True)

    def step(*batch: Any) -> Any:
        bags = zip(tables, batch[: len(tables)], batch[len(tables) :], strict=True)
        sums, pullback = rk.vjp(lambda: [rk.embedding_bag(*bag) for bag in bags], tables)
        optimizer.step(pullback(upstreams))
        return sums

    compiled = rk.jit(step)
    return lambda *batch: (compiled(*batch), weights)


def _torch_bags(table: Any, ids: Any, offsets: Any) -> Any:
    return F.embedding_bag(ids, table, offsets, mode="sum", sparse=True, include_last_offset=True)


def _torch_update(table: Any, accumulator: Any, rows: Any, gradient: Any) -> None:
    """Row-wise Adagrad by hand, since PyTorch has none."""
    squares = accumulator.index_select(0, rows).add_(torch.linalg.vector_norm(gradient, dim=1) ** 2 / table.shape[1])
    accumulator.index_copy_(0, rows, squares)
    table.index_add_(0, rows, gradient.mul_((-LEARNING_RATE / squares.sqrt_().add_(EPS))[:, None]))


def _torch_step(spans: Sequence[slice], weights: Any, upstream: Any) -> Function:
    tables = [torch.nn.Parameter(weights[span]) for span in spans]
    accumulator = weights.new_zeros(len(weights))

    def step(*batch: Any) -> tuple[Any, Any]:
        sums = [_torch_bags(*bag) for bag in zip(tables, batch[: len(tables)], batch[len(tables) :], strict=True)]
        for span, sparse in zip(spans, torch.autograd.grad(sums, tables, list(upstream)), strict=True):
            gradient = sparse.coalesce()
            _torch_update(weights[span], accumulator[span], gradient.indices()[0], gradient.values())
        return [part.detach() for part in sums], weights

    return step


def _torch_merged_step(weights: Any, upstream: Any) -> Function:
    accumulator = weights.new_zeros(len(weights))

    def step(ids: Any, offsets: Any) -> tuple[Any, Any]:
        sums = _torch_bags(weights, ids, offsets)
        rows, positions, row_offsets = torch_group(ids)
        bags = torch.repeat_interleave(offsets.diff()).index_select(0, positions)
        _torch_update(
            weights, accumulator, rows, F.embedding_bag(bags, upstream.flatten(0, 1), row_offsets, mode="sum")
        )
        return sums.view_as(upstream), weights

    return step
