"""A training step of LightGCN (He et al., 2020) on a graph of users and items.

It spreads every node's row over the graph a few times, averages the layers, takes the BPR loss of a batch of (user,
liked item, random item), and updates the whole table with Adam. Every spelling returns the table.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
import rowkit.torch as rt
from bench.case import Batch, Case, Function
from bench.data import Array, Source
from bench.libraries import ROWKIT, ROWKIT_TORCH, TORCH, spell_step
from bench.programs import graphs
from bench.programs.graphs import Graph
from bench.reference import checked_by_first_peer

NUM_LAYERS = 3
NUM_BATCHES = 8
LEARNING_RATE = 1e-3
# Adam moves an element by about the learning rate in each step.
TOLERANCE = LEARNING_RATE / 10


def case(
    source: Source, num_users: int, num_items: int, num_edges: int, width: int, batch_size: int, *, from_torch: bool
) -> Case:
    items = range(num_users, num_users + num_items)
    graph = graphs.undirected(source, num_edges, range(num_users), items)
    start = source.values((graph.num_nodes, width)) / 8
    peers = [
        spell_step(TORCH, name, partial(_torch, graph, make_product, partial(torch.optim.Adam, fused=True)), start)
        for name, make_product in graphs.TORCH_PRODUCTS.items()
    ]
    if from_torch:
        ours = spell_step(ROWKIT_TORCH, "aggregate", partial(_torch, graph, _by_aggregate, rt.optim.Adam), start)
    else:
        ours = spell_step(ROWKIT, "jit", partial(_rowkit, graph), start)
    return checked_by_first_peer(_batches(graph, items, batch_size), ours, peers, tolerance=TOLERANCE)


def _batches(graph: Graph, items: range, batch_size: int) -> list[Batch]:
    rng = np.random.default_rng(1)
    likes = graph.edge_index[:, graph.edge_index[0] < items.start]
    picks = rng.integers(likes.shape[1], size=(NUM_BATCHES, batch_size))
    batches = [(*likes[:, pick], rng.integers(items.start, items.stop, batch_size)) for pick in picks]
    return [tuple(map(graph.place, batch)) for batch in batches]


def _rowkit(graph: Graph, start: Array) -> Function:
    """The plain spelling, which leaves it to the compiler to fuse each layer and to sort the edges only once."""
    source, target = (rk.Tensor(graph.place(ends)) for ends in graph.edge_index)
    weights, num_nodes = rk.Tensor(graph.normalised_weights()[:, None]), graph.num_nodes
    table = rk.Parameter(start)
    optimizer = rk.optim.Adam(table, LEARNING_RATE)

    def loss_of(users: rk.Tensor, liked: rk.Tensor, others: rk.Tensor) -> rk.Tensor:
        layer: rk.Tensor = table
        total = layer
        for _ in range(NUM_LAYERS):
            layer = rk.segment_reduce(rk.gather(layer, source) * weights, target, num_nodes)
            total = total + layer
        rows = total / (NUM_LAYERS + 1)
        return rk.softplus((rows[users] * (rows[others] - rows[liked])).sum(axis=-1)).mean()

    @rk.jit
    def step(users: rk.Tensor, liked: rk.Tensor, others: rk.Tensor) -> rk.Tensor:
        loss, grad = rk.value_and_grad(loss_of, table)(users, liked, others)
        optimizer.step(grad)
        return loss

    def train(*batch: rk.Tensor) -> rk.Tensor:
        step(*batch)
        return table

    return train


def _by_aggregate(graph: Graph) -> Function:
    source, target = torch.as_tensor(graph.place(graph.edge_index))
    edges, weights = rt.Edges(source, target, graph.num_nodes), torch.as_tensor(graph.normalised_weights())
    return lambda x: rt.ops.aggregate(x, edges, weights=weights)


def _torch(graph: Graph, make_product: Callable[[Graph], Function], make_optimizer: Function, start: Any) -> Function:
    spread, table = make_product(graph), torch.nn.Parameter(start.clone())
    optimizer = make_optimizer([table], lr=LEARNING_RATE)

    def train(*batch: Any) -> Any:
        optimizer.zero_grad()
        total = layer = table
        for _ in range(NUM_LAYERS):
            layer = spread(layer)
            total = total + layer
        # One lookup for all three makes one dense gradient.
        users, liked, others = (total / (NUM_LAYERS + 1)).index_select(0, torch.cat(batch)).chunk(len(batch))
        F.softplus((users * (others - liked)).sum(-1)).mean().backward()
        optimizer.step()
        return table.detach()

    return train
