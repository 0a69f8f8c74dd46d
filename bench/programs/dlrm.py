"""A whole step of a click model in the manner of DLRM (Naumov et al., 2019), without its pairwise interactions.

The rows of all the tables, side by side, go through an MLP to a logistic loss, and Adagrad updates everything. Every
spelling returns the loss, and then the weights and the tables.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench.case import Batch, Call, Case, Function, Spelling, bind
from bench.data import Array, Source
from bench.libraries import ROWKIT, TORCH
from bench.programs.tables import NUM_BATCHES, SEPARATE
from bench.reference import checked_by_first_peer, on_host
from bench.workloads.by_hand import EPS, LEARNING_RATE

# With an accumulator of zero, Adagrad's first step has the same length for any gradient, even one of rounding errors.
INITIAL_ACCUMULATOR = 1e-4
TOLERANCE = 1e-4


def case(source: Source, num_rows: Sequence[int], width: int, num_hidden: int, batch_size: int) -> Case:
    tables = [source.values((rows, width)) for rows in num_rows]
    shapes = (len(tables) * width, num_hidden), (num_hidden,), (num_hidden, 1), (1,)
    weights = [source.values(shape) / 16 for shape in shapes]
    by_table = [source.id_sets(NUM_BATCHES, (batch_size,), rows, "zipf") for rows in num_rows]
    clicks = [
        source.place((on_host(source.values((batch_size, 1))) > 0).astype(np.float32)) for _ in range(NUM_BATCHES)
    ]

    def bind_rowkit(batches: Sequence[Batch]) -> list[Call]:
        side_by_side = [(labels, source.place(np.stack(list(map(on_host, ids)), axis=1))) for labels, *ids in batches]
        return bind(_rowkit_step(tables, weights), rk.from_dlpack, side_by_side)

    def bind_torch(batches: Sequence[Batch], *, is_fused: bool) -> list[Call]:
        return bind(_torch_step(tables, weights, is_fused=is_fused), torch.as_tensor, batches)

    peers = [
        Spelling(TORCH, SEPARATE, partial(bind_torch, is_fused=False)),
        Spelling(TORCH, f"{SEPARATE}, fused MLP update", partial(bind_torch, is_fused=True)),
    ]
    batches = list(zip(clicks, *by_table, strict=True))
    ours = Spelling(ROWKIT, "jit", bind_rowkit)
    return checked_by_first_peer(batches, ours, peers, tolerance=TOLERANCE, sample=lambda loss, params: (loss, *params))


def _rowkit_step(table_starts: Sequence[Array], weight_starts: Sequence[Array]) -> Function:
    tables, weights = list(map(rk.Parameter, table_starts)), list(map(rk.Parameter, weight_starts))
    hidden, hidden_bias, last, last_bias = weights
    params = [*weights, *tables]
    optimizer = rk.optim.Adagrad(params, LEARNING_RATE, eps=EPS, initial_accumulator=INITIAL_ACCUMULATOR)

    def loss(labels: Any, ids: Any) -> Any:
        logits = rk.relu(rk.embedding_features(tables, ids) @ hidden + hidden_bias) @ last + last_bias
        return rk.mean(rk.softplus(logits) - labels * logits)

    @rk.jit
    def step(labels: Any, ids: Any) -> Any:
        value, grads = rk.value_and_grad(loss, params)(labels, ids)
        optimizer.step(grads)
        return value

    return lambda labels, ids: (step(labels, ids), params)


def _torch_step(table_starts: Sequence[Array], weight_starts: Sequence[Array], *, is_fused: bool) -> Function:
    tables = [torch.as_tensor(start).clone().requires_grad_() for start in table_starts]
    weights = [torch.as_tensor(start).clone().requires_grad_() for start in weight_starts]
    hidden, hidden_bias, last, last_bias = weights
    adagrad = partial(torch.optim.Adagrad, lr=LEARNING_RATE, eps=EPS, initial_accumulator_value=INITIAL_ACCUMULATOR)
    optimizers = [adagrad(tables), adagrad(weights, fused=True)] if is_fused else [adagrad([*tables, *weights])]
    params = [param.detach() for param in (*weights, *tables)]

    def step(labels: Any, *ids: Any) -> tuple[Any, Any]:
        rows = [F.embedding(column, table, sparse=True) for column, table in zip(ids, tables, strict=True)]
        logits = torch.addmm(last_bias, torch.addmm(hidden_bias, torch.cat(rows, dim=1), hidden).relu_(), last)
        loss = F.binary_cross_entropy_with_logits(logits, labels)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach(), params

    return step
