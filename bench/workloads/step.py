"""Training steps on bags: forward, backward from a fixed upstream gradient, and a sparse update.

A step takes ids, and returns the bags' sums and the updated table. The spellings share one table, and each owns its
optimizer's state.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import rowkit as rk
import rowkit.torch as rt
from bench.case import CHECKED_CALLS, Case, Function, Request, Spelling, Traffic
from bench.data import Array, Pattern, Shape, Source
from bench.floor import touched_bytes
from bench.libraries import JAX, ROWKIT, TORCH, spell_step
from bench.outside import FBGEMM
from bench.reference import as_torch, checked_by_first_peer, restorer
from bench.workloads import by_hand
from bench.workloads.by_hand import EPS, LEARNING_RATE

NUM_BATCHES = 16
# The check reads every row that the ids name, and one in this many of the others.
UNTOUCHED_STRIDE = 64
# Adagrad's quotients round differently in each library. A missed first update is over a hundred times larger.
TOLERANCE = 1e-4
# The arrays of state that each optimizer updates beside the table.
NUM_STATES = {"SGD": 0, "Adagrad": 1, "Adam": 2}


def case(
    source: Source, rule: str, shape: Shape, ids_shape: Shape, pattern: Pattern = "zipf", *, from_torch: bool = False
) -> Case:
    """`rule` names an optimizer. With `from_torch`, the subject is PyTorch's loop with rowkit's layer and optimizer."""
    table, upstream = source.values(shape), source.values((ids_shape[0], shape[1]))
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, shape[0], pattern)

    def spelling(library: str, name: str, make_step: Function, *classes: Any) -> Spelling:
        return spell_step(library, name, partial(make_step, *classes), table, upstream)

    torch_rule = "SparseAdam" if rule == "Adam" else rule
    peers = [
        spelling(TORCH, f"optim.{torch_rule}", _torch_loop, torch.nn.EmbeddingBag, getattr(torch.optim, torch_rule)),
        spelling(TORCH, f"{rule} by hand", by_hand.IN_TORCH[rule]),
    ]
    if from_torch:
        # It is bound as PyTorch's spellings are, so that it is handed torch tensors.
        loop = spelling(TORCH, "rowkit.torch", _torch_loop, rt.EmbeddingBag, getattr(rt.optim, rule))
        ours = replace(loop, library=ROWKIT)
    else:
        ours = spelling(ROWKIT, "jit", _rowkit_step, getattr(rk.optim, rule))
        peers.append(spelling(JAX, f"{rule} by hand", by_hand.IN_JAX[rule]))

    rows = checked_rows(table, id_sets[:CHECKED_CALLS])
    updated = (1 + NUM_STATES[rule]) * touched_bytes(table, id_sets[0])
    return checked_by_first_peer(
        [(ids,) for ids in id_sets],
        ours,
        peers,
        Traffic(read=id_sets[0].nbytes + upstream.nbytes, written=upstream.nbytes, updated=updated),
        reset=restorer(table, rows=rows),
        requests=[] if from_torch else [Request(FBGEMM, "step", (rule, LEARNING_RATE, EPS, table, upstream))],
        tolerance=TOLERANCE,
        sample=lambda sums, table: (sums, as_torch(table)[rows]),
    )


def checked_rows(table: Array, id_sets: Sequence[Array]) -> Any:
    untouched = torch.arange(0, len(table), UNTOUCHED_STRIDE, device=as_torch(table).device)
    return torch.cat([untouched, *(as_torch(ids).flatten() for ids in id_sets)]).unique()


def _rowkit_step(make_optimizer: Function, weights: Any, upstream: Any) -> Function:
    table = rk.Parameter(weights, copy=False)
    optimizer = make_optimizer([table], LEARNING_RATE)

    def step(ids: Any) -> Any:
        sums, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids), [table])
        optimizer.step(pullback(upstream))
        return sums

    compiled = rk.jit(step)
    return lambda ids: (compiled(ids), table)


def _torch_loop(layer_class: Any, optimizer_class: Any, weights: Any, upstream: Any) -> Function:
    layer = layer_class.from_pretrained(weights, freeze=False, mode="sum", sparse=True)
    optimizer = optimizer_class(layer.parameters(), lr=LEARNING_RATE)

    def step(ids: Any) -> tuple[Any, Any]:
        sums = layer(ids)
        sums.backward(upstream)
        optimizer.step()
        optimizer.zero_grad()
        return sums.detach(), weights

    return step
