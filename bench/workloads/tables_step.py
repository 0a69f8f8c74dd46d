"""A step on many tables: ragged Zipf bags, backward from fixed upstream gradients, and row-wise Adagrad.

The tables lie one after another in one array. A batch holds every table's ids, and then every table's offsets. Every
spelling gives each table's sums, and the array of updated tables.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench import data, programs
from bench.case import CHECKED_CALLS, Batch, Call, Case, Function, Request, Spelling, bind, matches
from bench.data import Array
from bench.floor import Traffic, touched_bytes
from bench.libraries import ROWKIT, TORCH, with_step
from bench.outside import FBGEMM
from bench.programs import EPS, LEARNING_RATE, TOLERANCE
from bench.workloads.coalesce import numpy_coalesce
from bench.workloads.step import UNTOUCHED_STRIDE

NUM_BATCHES = 8


def case(num_rows: Sequence[int], width: int, batch_size: int, max_length: int) -> Case:
    source = data.Source()
    spans = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(num_rows)])]
    weights, upstream = source.values((sum(num_rows), width)), source.values((len(spans), batch_size, width))
    by_table = [source.bag_sets(NUM_BATCHES, batch_size, max_length, rows) for rows in num_rows]
    batches = [(*(ids for ids, _ in bags), *(offsets for _, offsets in bags)) for bags in zip(*by_table, strict=True)]

    checked = [_merge(spans, batch) for batch in batches[:CHECKED_CALLS]]
    rows = np.unique(np.concatenate([np.arange(0, len(weights), UNTOUCHED_STRIDE), *(ids for ids, _ in checked)]))
    initial, updated = weights[rows], weights[rows]
    # The reference runs on a table of the checked rows alone.
    reference = _numpy_step(updated, upstream.reshape(-1, width))
    sums = [reference(np.searchsorted(rows, ids), offsets) for ids, offsets in checked][-1].reshape(upstream.shape)

    def is_right(result: Sequence[Any]) -> bool:
        found_sums, found_rows = np.stack([np.asarray(part) for part in result[0]]), np.asarray(result[1])[rows]
        return matches(found_sums, sums, TOLERANCE) and matches(found_rows, updated, TOLERANCE)

    def reset() -> None:
        weights[rows] = initial

    def bind_merged(batches: Sequence[Batch]) -> list[Call]:
        step = _torch_merged_step(torch.from_numpy(weights), torch.from_numpy(upstream))
        return bind(step, torch.from_numpy, [_merge(spans, batch) for batch in batches])

    peers = [
        with_step(TORCH, "sparse gradients", partial(_torch_step, spans), weights, upstream),
        Spelling(TORCH, "one table by hand", bind_merged),
    ]
    ids, offsets = checked[0]
    traffic = Traffic(ids.nbytes + offsets.nbytes + upstream.nbytes, upstream.nbytes, touched_bytes(weights, ids))
    ours = with_step(ROWKIT, "jit", partial(_rowkit_step, spans, weights), upstream)
    fused = Request(FBGEMM, "tables_step", (LEARNING_RATE, EPS, num_rows, weights, upstream))
    return Case(batches, ours, peers, is_right, traffic, reset, [fused])


def _merge(spans: Sequence[slice], batch: Batch) -> tuple[Array, Array]:
    """The batch as bags of one table. A data loader could do this, so it is not timed."""
    ids = np.concatenate([ids + span.start for span, ids in zip(spans, batch[: len(spans)], strict=True)])
    return data.copy(ids), data.join_offsets(batch[len(spans) :])


def _numpy_step(table: Array, upstream: Array) -> Function:
    accumulator = np.zeros((len(table), 1), table.dtype)

    def step(ids: Array, offsets: Array) -> Array:
        sums = np.add.reduceat(table[ids], offsets[:-1])
        rows, gradient = numpy_coalesce(ids, upstream.repeat(np.diff(offsets), axis=0))
        accumulator[rows] += (gradient * gradient).mean(1, keepdims=True)
        table[rows] -= LEARNING_RATE * gradient / (np.sqrt(accumulator[rows]) + EPS)
        return sums

    return step


def _rowkit_step(spans: Sequence[slice], weights: Array, upstream: Any) -> Function:
    tables = [rk.Parameter(weights[span], copy=False) for span in spans]
    upstreams = [rk.asarray(part) for part in np.asarray(upstream)]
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
    """PyTorch has no row-wise Adagrad."""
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
        rows, positions, starts = programs.torch_group(ids)
        bags = torch.repeat_interleave(offsets.diff()).index_select(0, positions)
        _torch_update(weights, accumulator, rows, F.embedding_bag(bags, upstream.flatten(0, 1), starts, mode="sum"))
        return sums.view_as(upstream), weights

    return step
