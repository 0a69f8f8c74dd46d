"""The embedding part of a click model's step, as a PyTorch loop: one id for each table, backward, and Adagrad.

The gradient that comes from the rest of the model is fixed. Every spelling gets the ids in the layout that suits it,
since a data loader could arrange that, and returns the rows side by side and the list of updated tables.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit.torch as rt
from bench.case import Batch, Call, Case, Function, Request, Spelling, bind
from bench.data import Source
from bench.libraries import ROWKIT_TORCH, TORCH
from bench.outside import TORCHREC
from bench.reference import checked_by_first_peer, on_host
from bench.workloads.by_hand import EPS, LEARNING_RATE, torch_adagrad_update
from bench.workloads.coalesce import torch_group
from bench.workloads.step import TOLERANCE

NUM_BATCHES = 32
SEPARATE = "sparse tables"


def case(source: Source, num_rows: Sequence[int], width: int, batch_size: int, *, as_collection: bool) -> Case:
    starts = [source.values((rows, width)) for rows in num_rows]
    upstream = source.values((batch_size, len(starts) * width))
    by_table = [source.id_sets(NUM_BATCHES, (batch_size,), rows, "zipf") for rows in num_rows]
    first_rows = np.cumsum([0, *num_rows[:-1]])

    def side_by_side(batch: Batch) -> Batch:
        return (source.place(np.stack([on_host(ids) for ids in batch], axis=1)),)

    def merged(batch: Batch) -> Batch:
        return (source.place(np.stack([on_host(ids) for ids in batch], axis=1) + first_rows),)

    def spell(library: str, name: str, make_step: Function, arrange: Callable[[Batch], Batch] = tuple) -> Spelling:
        def bind_step(batches: Sequence[Batch]) -> list[Call]:
            step = make_step([torch.as_tensor(start) for start in starts], torch.as_tensor(upstream))
            return bind(step, torch.as_tensor, [arrange(batch) for batch in batches])

        return Spelling(library, name, bind_step)

    peers = [spell(TORCH, SEPARATE, partial(_separate, lambda model: model, torch.optim.Adagrad))]
    requests = []
    if as_collection:
        ours = spell(ROWKIT_TORCH, "collection", _collection, side_by_side)
        peers += [spell(TORCH, "one table", _merged, merged), spell(TORCH, "one table by hand", _by_hand, merged)]
        requests.append(Request(TORCHREC, "tables_step", (LEARNING_RATE, EPS, starts, upstream)))
    else:
        ours = spell(ROWKIT_TORCH, "convert", partial(_separate, rt.convert, rt.optim.Adagrad))
    batches = list(zip(*by_table, strict=True))
    return checked_by_first_peer(
        batches, ours, peers, requests=requests, tolerance=TOLERANCE, sample=lambda rows, tables: (rows, *tables)
    )


def _layer(weights: Any) -> Any:
    return torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)


def _training_step(forward: Function, optimizer: Any, upstream: Any, tables: Sequence[Any]) -> Function:
    weights = [table.detach() for table in tables]

    def step(*ids: Any) -> tuple[Any, Any]:
        optimizer.zero_grad()
        rows = forward(*ids)
        rows.backward(upstream)
        optimizer.step()
        return rows.detach(), weights

    return step


def _separate(convert: Function, make_optimizer: Function, starts: Sequence[Any], upstream: Any) -> Function:
    layers = convert(torch.nn.ModuleList(_layer(start.clone()) for start in starts))

    def forward(*ids: Any) -> Any:
        return torch.cat([layer(column) for layer, column in zip(layers, ids, strict=True)], dim=1)

    tables = list(layers.parameters())
    return _training_step(forward, make_optimizer(tables, lr=LEARNING_RATE, eps=EPS), upstream, tables)


def _collection(starts: Sequence[Any], upstream: Any) -> Function:
    collection = rt.EmbeddingCollection({f"t{place}": _layer(start.clone()) for place, start in enumerate(starts)})
    tables = list(collection.parameters())
    return _training_step(collection, rt.optim.Adagrad(tables, lr=LEARNING_RATE, eps=EPS), upstream, tables)


def _merged(starts: Sequence[Any], upstream: Any) -> Function:
    layer = _layer(torch.cat(starts))
    optimizer = torch.optim.Adagrad(layer.parameters(), lr=LEARNING_RATE, eps=EPS)
    tables = layer.weight.split([len(start) for start in starts])
    return _training_step(lambda ids: layer(ids).flatten(1), optimizer, upstream, tables)


def _by_hand(starts: Sequence[Any], upstream: Any) -> Function:
    """The merged table, without autograd, a sparse tensor or an optimizer class."""
    table = torch.cat(starts)
    accumulator, tables = torch.zeros_like(table), table.split([len(start) for start in starts])
    terms = upstream.view(-1, table.shape[1])

    def step(ids: Any) -> tuple[Any, Any]:
        looked_up = table.index_select(0, ids.view(-1)).view_as(upstream)
        rows, positions, offsets = torch_group(ids.view(-1))
        torch_adagrad_update(table, accumulator, rows, F.embedding_bag(positions, terms, offsets, mode="sum"))
        return looked_up, tables

    return step
