"""The sparse part of a GCN or GAT layer, forward and backward, on a graph that does not change.

The peers are what PyTorch Geometric runs, written out so that they need only PyTorch. Every spelling returns the
nodes' new rows, and the gradient of each of its inputs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import rowkit.torch as rt
from bench.case import Case, Function
from bench.data import Array, Source
from bench.libraries import ROWKIT_TORCH, TORCH, spell_step
from bench.reference import checked_by_first_peer

TOLERANCE = 1e-3
NEGATIVE_SLOPE = 0.2


def gcn(source: Source, num_nodes: int, num_edges: int, width: int) -> Case:
    layers = {"index_select + index_add": _torch_gcn, "sparse.mm": _sparse_gcn}
    return _case(source, num_edges, [source.values((num_nodes, width))], _rowkit_gcn, layers)


def gat(source: Source, num_nodes: int, num_edges: int, width: int, heads: int) -> Case:
    """The inputs are the nodes' rows, and their scores as sources and as targets."""
    inputs = [source.values((num_nodes, heads, width // heads)), *(source.values((num_nodes, heads)) for _ in range(2))]
    return _case(source, num_edges, inputs, _rowkit_gat, {"scatter softmax + index_add": _torch_gat})


def _case(source: Source, num_edges: int, inputs: Sequence[Array], ours: Function, theirs: dict[str, Function]) -> Case:
    num_nodes = len(inputs[0])
    ends = source.id_sets(2, (num_edges,), num_nodes)

    def make_step(make_layer: Function, sources: Any, targets: Any) -> Function:
        return partial(_forward_and_backward, make_layer(sources, targets, num_nodes))

    subject = spell_step(ROWKIT_TORCH, "aggregate", partial(make_step, ours), *ends)
    peers = [spell_step(TORCH, name, partial(make_step, layer), *ends) for name, layer in theirs.items()]
    return checked_by_first_peer([(source.values(inputs[0].shape), *inputs)], subject, peers, tolerance=TOLERANCE)


def _forward_and_backward(layer: Function, upstream: Any, *inputs: Any) -> list[Any]:
    leaves = [given.detach().requires_grad_() for given in inputs]
    out = layer(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]


def _gcn_weights(sources: Any, targets: Any, num_nodes: int) -> Any:
    degrees = torch.bincount(targets, minlength=num_nodes) + 1
    return (degrees[sources] * degrees[targets]).float().rsqrt()


def _rowkit_gcn(*graph: Any) -> Function:
    return partial(rt.ops.aggregate, edges=rt.Edges(*graph), weights=_gcn_weights(*graph))


def _torch_gcn(sources: Any, targets: Any, num_nodes: int) -> Function:
    weights = _gcn_weights(sources, targets, num_nodes)[:, None]
    return lambda x: torch.zeros_like(x).index_add_(0, targets, weights * x.index_select(0, sources))


def _sparse_gcn(sources: Any, targets: Any, num_nodes: int) -> Function:
    weights = _gcn_weights(sources, targets, num_nodes)
    matrix = torch.sparse_coo_tensor(torch.stack([targets, sources]), weights, (num_nodes, num_nodes))
    return partial(torch.sparse.mm, matrix.coalesce().to_sparse_csr())


def _rowkit_gat(sources: Any, targets: Any, num_nodes: int) -> Function:
    edges = rt.Edges(sources, targets, num_nodes)

    def layer(x: Any, as_source: Any, as_target: Any) -> Any:
        scores = F.leaky_relu(rt.ops.gather(as_source, sources) + rt.ops.gather(as_target, targets), NEGATIVE_SLOPE)
        return rt.ops.aggregate(x, edges, weights=rt.ops.segment_softmax(scores, targets, num_nodes))

    return layer


def _torch_gat(sources: Any, targets: Any, num_nodes: int) -> Function:
    def layer(x: Any, as_source: Any, as_target: Any) -> Any:
        scores = F.leaky_relu(as_source.index_select(0, sources) + as_target.index_select(0, targets), NEGATIVE_SLOPE)
        index = targets[:, None].expand_as(scores)
        largest = torch.zeros_like(as_target).scatter_reduce_(0, index, scores.detach(), "amax", include_self=False)
        powers = (scores - largest.index_select(0, targets)).exp()
        weights = powers / torch.zeros_like(as_target).index_add_(0, targets, powers).index_select(0, targets)
        return torch.zeros_like(x).index_add_(0, targets, weights[..., None] * x.index_select(0, sources))

    return layer
