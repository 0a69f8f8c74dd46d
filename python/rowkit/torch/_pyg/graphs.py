"""Keeps what layers derive from an `edge_index`: its sorts, its self loops and its normalisation.

A graph is found again by comparing its contents with a private copy, since a write through NumPy or `.data` changes no
version. Every layer can find every graph, and a graph lives while it is one of the last two that some layer saw.
"""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops

from .._edges import Edges, call_checked_edge_index

# A model often alternates between one graph for training and one for evaluation.
_GRAPHS_PER_LAYER = 2

_recent: "weakref.WeakKeyDictionary[Any, list[Graph]]" = weakref.WeakKeyDictionary()
_alive: "weakref.WeakValueDictionary[int, Graph]" = weakref.WeakValueDictionary()


def _equal(a: Tensor | None, b: Tensor | None) -> bool:
    if a is None or b is None:
        return a is b
    return bool(a.dtype == b.dtype and a.device == b.device and torch.equal(a, b))


def _is_traced() -> bool:
    """Whether a tracer is watching, which must see the same ops on every call."""
    return bool(torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack())


class Graph:
    """A checked copy of an `edge_index`. `sizes` are the numbers of nodes that its two rows may name."""

    def __init__(self, layer: Any, edge_index: Tensor, sizes: tuple[int, int]) -> None:
        self.edge_index = call_checked_edge_index(edge_index, *sizes, type(layer).__name__)
        self.sizes = sizes
        self._edges: dict[tuple[Any, ...], Edges] = {}
        self._norms: dict[tuple[Any, ...], tuple[Tensor | None, Tensor]] = {}

    def _sort(self, edge_index: Tensor, flow: str) -> Edges:
        source, target = (0, 1) if flow == "source_to_target" else (1, 0)
        return Edges(edge_index[source], edge_index[target], self.sizes[source], self.sizes[target])

    def edges(self, flow: str, loops: bool = False) -> Edges:
        """With `loops`, the graph's own self loops are dropped, and each node on both sides gets one at the end."""
        if (flow, loops) not in self._edges:
            edge_index = self.edge_index
            if loops:
                edge_index = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=min(self.sizes))[0]
            self._edges[flow, loops] = self._sort(edge_index, flow)
        return self._edges[flow, loops]

    def normalized(
        self, weights: Tensor | None, improved: bool, loops: bool, flow: str, dtype: torch.dtype
    ) -> tuple[Edges, Tensor]:
        """Return the edges and weights that `gcn_norm` gives. The weights must not be written to, or reach a user."""
        if _is_traced() or (weights is not None and weights.requires_grad):
            return self._normalize(weights, improved, loops, flow, dtype)
        options = improved, loops, flow, dtype
        known = self._norms.get(options)
        if known is None or not _equal(known[0], weights):
            # What was made during inference may be trained on later.
            with torch.inference_mode(False):
                copy = None if weights is None else weights.clone()
                known = self._norms[options] = copy, self._normalize(copy, *options)[1]
        return self.edges(flow, loops), known[1]

    def _normalize(
        self, weights: Tensor | None, improved: bool, loops: bool, flow: str, dtype: torch.dtype
    ) -> tuple[Edges, Tensor]:
        edge_index, norms = gcn_norm(self.edge_index, weights, self.sizes[0], improved, loops, flow, dtype)
        if (flow, loops) not in self._edges:
            self._edges[flow, loops] = self._sort(edge_index, flow)
        return self._edges[flow, loops], norms


def graph_of(layer: Any, edge_index: Tensor, sizes: tuple[int, int]) -> Graph:
    if _is_traced():
        return Graph(layer, edge_index, sizes)
    edge_index = edge_index.long()
    # Unlike iterating, taking the references is safe while another thread adds a graph.
    for reference in reversed(_alive.valuerefs()):
        graph = reference()
        if graph is not None and graph.sizes == sizes and _equal(graph.edge_index, edge_index):
            break
    else:
        with torch.inference_mode(False):
            graph = Graph(layer, edge_index, sizes)
        _alive[id(graph)] = graph
    others = [other for other in _recent.get(layer, ()) if other is not graph]
    _recent[layer] = [graph, *others][:_GRAPHS_PER_LAYER]
    return graph


def forget_graphs(layer: Any) -> None:
    _recent.pop(layer, None)
