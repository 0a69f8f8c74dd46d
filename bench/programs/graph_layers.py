"""A hidden layer from PyTorch Geometric, forward and backward, as it is and after `rowkit.torch.convert`.

The time includes the layer's dense product, which is PyTorch's in every spelling.
Every spelling returns the layer's output, and the gradients of its input and its parameters.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import rowkit.torch as rt
from bench.case import Case, Function, Spelling
from bench.data import Source
from bench.libraries import PYG, ROWKIT_TORCH, TORCH, LazyModule, spell_step
from bench.programs import graphs
from bench.programs.graphs import Graph
from bench.reference import checked_by_first_peer

pyg_layers = LazyModule("torch_geometric.nn")

TOLERANCE = 1e-3


def gcn(source: Source, num_nodes: int, num_edges: int, width: int) -> Case:
    graph = graphs.undirected(source, num_edges, range(num_nodes), range(num_nodes))
    torch.manual_seed(0)
    # On a graph that does not change, `cached` spares the layer from normalising the weights in each call.
    layer = pyg_layers.GCNConv(width, width, cached=True).to(source.device)
    by_hand = [
        spell_step(TORCH, name, partial(_gcn_by_hand, layer, graph, graphs.TORCH_PRODUCTS[name]))
        for name in (graphs.CACHED_TRANSPOSE, graphs.BAGS)
    ]
    return _case(source, graph, layer, by_hand)


def gat(source: Source, num_nodes: int, num_edges: int, width: int, heads: int) -> Case:
    graph = graphs.undirected(source, num_edges, range(num_nodes), range(num_nodes))
    torch.manual_seed(0)
    return _case(source, graph, pyg_layers.GATConv(width, width // heads, heads).to(source.device), [])


def _case(source: Source, graph: Graph, layer: Any, by_hand: Sequence[Spelling]) -> Case:
    x, upstream = (source.values((graph.num_nodes, layer.in_channels)) for _ in range(2))
    # The gradients, which are sums over all nodes, are then about as large as the outputs.
    upstream /= graph.num_nodes**0.5
    name = type(layer).__name__
    theirs = spell_step(PYG, name, lambda: partial(_run, copy.deepcopy(layer)))
    ours = spell_step(ROWKIT_TORCH, name, lambda: partial(_run, rt.convert(copy.deepcopy(layer))))
    return checked_by_first_peer(
        [(x, source.place(graph.edge_index), upstream)], ours, [theirs, *by_hand], tolerance=TOLERANCE
    )


def _run(layer: Any, x: Any, edge_index: Any, upstream: Any) -> list[Any]:
    return _with_gradients(layer, lambda x: layer(x, edge_index), x, upstream)


def _gcn_by_hand(layer: Any, graph: Graph, make_product: Callable[[Graph], Function]) -> Function:
    spread = make_product(graph.with_self_loops())
    return lambda x, _, upstream: _with_gradients(layer, lambda x: spread(layer.lin(x)) + layer.bias, x, upstream)


def _with_gradients(layer: Any, forward: Function, x: Any, upstream: Any) -> list[Any]:
    x = x.detach().requires_grad_()
    out = forward(x)
    return [out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], upstream)]
