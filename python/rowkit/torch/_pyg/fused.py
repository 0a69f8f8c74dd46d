"""The forward passes of five of PyG's layers, written with `aggregate`, so that no message is stored."""

import inspect
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import functional
from torch_geometric import EdgeIndex
from torch_geometric.utils import add_self_loops, remove_self_loops

from .. import ops
from .._edges import SOURCE, TARGET, Edges, pairs_of
from .._segments import call_spread
from .fusable import Plan, has_hooks, plan
from .general import Gathers
from .ties import sharing_ties


def _pair(x: Any) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def _aggregate(x: Tensor, edges: Edges, weights: Tensor | None, reduce: str) -> Tensor:
    if reduce in ("min", "max"):
        return sharing_ties(ops.aggregate(x.detach(), edges, reduce=reduce), x, pairs_of(edges))
    return ops.aggregate(x, edges, weights=weights, reduce=reduce)


def _plus(fresh: Tensor, term: Tensor | None) -> Tensor:
    """Add to a tensor that nothing else has seen or saved, in place if that does not change the result's dtype."""
    if term is None:
        return fresh
    return fresh.add_(term) if term.dtype == fresh.dtype else fresh + term


def _edge_index(edges: Edges, flow: str) -> Tensor:
    return pairs_of(edges).clone() if flow == "source_to_target" else pairs_of(edges).flip(0)


class _GCN(Gathers):
    def forward(self: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        cached = self._cached_edge_index if self.normalize and isinstance(edge_index, Tensor) else None
        ids, weights = cached or (edge_index, edge_weight)
        call = plan(self, x, ids, weights=weights, weighs=self.normalize) if isinstance(x, Tensor) else None
        if call is None:
            return super().forward(x, edge_index, edge_weight)  # type: ignore[misc]
        if self.normalize and cached is None:
            edges, weights = call.graph.normalized(weights, self.improved, self.add_self_loops, self.flow, x.dtype)
            if self.cached:
                self._cached_edge_index = _edge_index(edges, self.flow), weights.clone()
        else:
            edges = call.graph.edges(self.flow)
        if _can_aggregate_first(self, x, weights, call.reduce):
            return _plus(self.lin(_aggregate(x, edges, weights, call.reduce)), self.bias)
        return _plus(_aggregate(self.lin(x), edges, weights, call.reduce), self.bias)


def _can_aggregate_first(layer: Any, x: Tensor, weights: Tensor | None, reduce: str) -> bool:
    """Whether to swap a GCN's two linear steps, so that its aggregation is on the narrower side.

    If `x` needs no gradient, as in a model's first layer, the backward pass then has no aggregation at all.
    """
    if not 0 < layer.in_channels <= layer.out_channels or reduce not in ("sum", "mean"):
        return False
    lin = layer.lin
    if type(lin) is not pyg.Linear or lin.bias is not None or has_hooks(lin) or "forward" in lin.__dict__:
        return False
    return (weights is None or weights.dtype == x.dtype) and not torch.is_autocast_enabled(x.device.type)


class _LG(Gathers):
    def forward(self: Any, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        call = plan(self, x, edge_index, weights=edge_weight, weighs=self.normalize) if isinstance(x, Tensor) else None
        if call is None:
            return super().forward(x, edge_index, edge_weight)  # type: ignore[misc]
        if self.normalize:
            return _aggregate(x, *call.graph.normalized(edge_weight, False, False, self.flow, x.dtype), call.reduce)
        return _aggregate(x, call.graph.edges(self.flow), edge_weight, call.reduce)


class _SAGE(Gathers):
    def forward(self: Any, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        call = plan(self, _pair(x) if self.project else x, edge_index, size)
        if call is None:
            return super().forward(x, edge_index, size)  # type: ignore[misc]
        sources, targets = _pair(x)
        if self.project and hasattr(self, "lin"):
            sources = self.lin(sources).relu()
        result = self.lin_l(_aggregate(sources, call.graph.edges(self.flow), None, call.reduce))
        if self.root_weight and targets is not None:
            result = result + self.lin_r(targets)
        return functional.normalize(result, dim=-1) if self.normalize else result


class _GIN(Gathers):
    def forward(self: Any, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        call = plan(self, x, edge_index, size)
        if call is None:
            return super().forward(x, edge_index, size)  # type: ignore[misc]
        sources, targets = _pair(x)
        neighbors = _aggregate(sources, call.graph.edges(self.flow), None, call.reduce)
        return self.nn(neighbors if targets is None else neighbors + (1 + self.eps) * targets)


class _GAT(Gathers):
    def forward(
        self: Any,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        call = None
        if not (return_attention_weights and isinstance(edge_index, EdgeIndex)):
            call = plan(self, _pair(x) if self.lin is None else x, edge_index, size, weighs=True)
        if call is None:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)  # type: ignore[misc]
        edges = call.graph.edges(self.flow, self.add_self_loops)
        sources, targets = _heads(self, x)
        attention = _attention(self, sources, targets, edges, _edge_scores(self, call, edge_attr))
        result = ops.aggregate(sources, edges, weights=attention, reduce=call.reduce)
        result = result if self.concat else result.mean(1)
        result = _plus(result, None if self.bias is None else self.bias.view(result.shape[1:])).flatten(1)
        if self.res is not None and _pair(x)[1] is not None:
            result = result + self.res(_pair(x)[1])
        if not return_attention_weights:
            return result
        return result, (_edge_index(edges, self.flow) if self.add_self_loops else edge_index, attention)


def _heads(layer: Any, x: Any) -> tuple[Tensor, Tensor | None]:
    """Return the transformed sources and targets, as `(nodes, heads, width)`."""
    shape = layer.heads, layer.out_channels
    if layer.lin is not None and isinstance(x, Tensor):
        return _pair(layer.lin(x).unflatten(1, shape))
    of_sources, of_targets = (layer.lin_src, layer.lin_dst) if layer.lin is None else (layer.lin, layer.lin)
    sources, targets = _pair(x)
    return of_sources(sources).unflatten(1, shape), None if targets is None else of_targets(targets).unflatten(1, shape)


def _scores(heads: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """Return `(heads * vector).sum(-1)` for each vector, by one product with a block-diagonal matrix.

    That stores nothing of the size of `heads`, and with its backward pass is several times as fast.
    """
    dtype = torch.promote_types(heads.dtype, vectors[0].dtype)
    matrix = torch.cat([torch.diag_embed(vector[0].T, dim1=0, dim2=1).flatten(1) for vector in vectors])
    with torch.autocast(heads.device.type, enabled=False):
        return tuple(functional.linear(heads.flatten(1).to(dtype), matrix.to(dtype)).chunk(len(vectors), 1))


def _edge_scores(layer: Any, call: Plan, edge_attr: Tensor | None) -> Tensor | None:
    if edge_attr is None or layer.lin_edge is None:
        return None
    if layer.add_self_loops:
        without_loops = remove_self_loops(call.graph.edge_index, edge_attr)
        edge_attr = add_self_loops(*without_loops, layer.fill_value, min(call.graph.sizes))[1]
    heads = layer.lin_edge(edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr)
    return _scores(heads.view(-1, layer.heads, layer.out_channels), layer.att_edge)[0]


def _attention(layer: Any, sources: Tensor, targets: Tensor | None, edges: Edges, of_edges: Tensor | None) -> Tensor:
    if targets is sources:
        of_sources, of_targets = _scores(sources, layer.att_src, layer.att_dst)
    else:
        of_sources = _scores(sources, layer.att_src)[0]
        of_targets = None if targets is None else _scores(targets, layer.att_dst)[0]
    scores = call_spread(of_sources, pairs_of(edges), SOURCE, edges.num_sources, "raise")
    if of_targets is not None:
        scores = _plus(scores, call_spread(of_targets, pairs_of(edges), TARGET, edges.num_targets, "raise"))
    # PyTorch can differentiate this in place only if the slope keeps the sign.
    scores = functional.leaky_relu(_plus(scores, of_edges), layer.negative_slope, inplace=layer.negative_slope >= 0)
    return functional.dropout(ops.segment_softmax(scores, edges, edges.num_targets), layer.dropout, layer.training)


# For each layer, its methods and the options that they honour.
_FUSED: dict[type, tuple[Any, str]] = {
    pyg.GCNConv: (_GCN, "in_channels out_channels improved cached add_self_loops normalize bias"),
    pyg.LGConv: (_LG, "normalize"),
    pyg.SAGEConv: (_SAGE, "in_channels out_channels aggr normalize root_weight project bias"),
    pyg.GINConv: (_GIN, "nn eps train_eps"),
    pyg.GATConv: (
        _GAT,
        "in_channels out_channels heads concat negative_slope dropout add_self_loops edge_dim fill_value bias residual",
    ),
}


def methods_for(original: Any) -> type | None:
    """Return a layer's fused methods, unless this release of PyG gives it other options or arguments than they know."""
    if original not in _FUSED:
        return None
    methods, options = _FUSED[original]
    its_options, its_arguments, arguments = (
        list(inspect.signature(function).parameters)
        for function in (original.__init__, original.forward, methods.forward)
    )
    return methods if its_options == ["self", *options.split(), "kwargs"] and its_arguments == arguments else None
