"""Decides whether a call can skip `propagate` with nobody able to tell. Any other call takes PyG's own route."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, MinAggregation, SumAggregation

from .._dispatch import is_for_rowkit
from .general import is_dense, plain_ids
from .graphs import Graph, graph_of

_REDUCTIONS = {SumAggregation: "sum", MeanAggregation: "mean", MinAggregation: "min", MaxAggregation: "max"}
_STEPS = ("message", "aggregate", "update", "edge_update", "edge_updater")
_HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
)
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


@dataclass
class Plan:
    graph: Graph
    reduce: str


def has_hooks(module: Any) -> bool:
    return any(getattr(module, name) for name in _MODULE_HOOKS)


def _is_watched(layer: Any) -> bool:
    """Whether a hook, an explainer or a method that was set on the instance expects to see the messages."""
    if layer.explain or any(getattr(layer, name) for name in _HOOKS) or has_hooks(layer.aggr_module):
        return True
    own = layer.__dict__
    # PyG itself sets `propagate` on a layer that has been explained.
    if "propagate" in own and getattr(own["propagate"], "__func__", None) is not type(layer).propagate:
        return True
    return any(name in own for name in _STEPS)


def _is_data(tensor: Any, num_axes: int, edge_index: Tensor) -> bool:
    return (
        is_for_rowkit(tensor) and is_dense(tensor) and tensor.dim() == num_axes and tensor.device == edge_index.device
    )


def _sizes(layer: Any, x: Any, edge_index: Any, size: Any) -> tuple[int, int] | None:
    """Return the numbers of sources and targets, if the nodes are matrices and all that states a number agrees."""
    if isinstance(x, Tensor):
        x = x, x
    elif not isinstance(x, tuple | list) or len(x) != 2 or layer.flow != "source_to_target":
        # With the other flow, PyG's two forms of `propagate` disagree on which of a pair sends the messages.
        return None
    if not _is_data(x[0], 2, edge_index) or not (x[1] is None or _is_data(x[1], 2, edge_index)):
        return None
    if isinstance(edge_index, EdgeIndex):
        if size is not None or x[1] is None:
            return None
        size = edge_index.sparse_size()
    num_sources = x[0].shape[0]
    if size is None:
        return num_sources, num_sources if x[1] is None else x[1].shape[0]
    num_targets = size[1] if x[1] is None else x[1].shape[0]
    if num_targets is None or any(a is not None and a != b for a, b in zip(size, (num_sources, num_targets))):  # noqa: B905
        return None
    return num_sources, num_targets


def plan(
    layer: Any, x: Any, edge_index: Any, size: Any = None, weights: Any = None, weighs: bool = False
) -> Plan | None:
    """Return the graph and reduction of a call that can be fused. `weighs` says that the layer makes weights itself."""
    reduce = _REDUCTIONS.get(getattr(layer.aggr_module, "original_class", type(layer.aggr_module)))
    if reduce is None or layer.node_dim not in (0, -2) or layer.decomposed_layers != 1 or _is_watched(layer):
        return None
    if reduce in ("min", "max") and (weighs or weights is not None):
        return None
    ids = plain_ids(edge_index)
    if ids is None or ids.dim() != 2 or ids.shape[0] != 2 or ids.shape[1] == 0:
        return None
    if weights is not None and not (_is_data(weights, 1, ids) and weights.shape[0] == ids.shape[1]):
        return None
    sizes = _sizes(layer, x, edge_index, size)
    return None if sizes is None else Plan(graph_of(layer, ids, sizes), reduce)
