"""Names a bad edge by its position in the caller's `edge_index`, whichever step of a layer it was that failed on it."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._edges import check_edge_index
from .general import plain_ids


def naming_bad_edges(forward: Callable[..., Any]) -> Callable[..., Any]:
    def checked_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return forward(self, *args, **kwargs)
        try:
            return forward(self, *args, **kwargs)
        except (IndexError, RuntimeError, ValueError) as error:
            if "edge_index[" not in str(error):
                _look_for_bad_edge(self, inspect.signature(forward).bind(self, *args, **kwargs).arguments)
            raise

    return checked_forward


def _look_for_bad_edge(layer: Any, arguments: dict[str, Any]) -> None:
    """The arguments are known by the names that PyG's own layers give them."""
    edge_index = plain_ids(arguments.get("edge_index"))
    nodes = next((arguments[name] for name in ("x", "pos") if arguments.get(name) is not None), None)
    sides = nodes if isinstance(nodes, tuple | list) else (nodes, nodes)
    if edge_index is None or edge_index.is_meta or edge_index.dim() != 2 or len(edge_index) != 2 or len(sides) != 2:
        return
    sizes = [_count_nodes(layer, side) for side in sides]
    if sizes[1] is None:
        sizes[1] = (arguments.get("size") or (None, None))[1] or sizes[0]
    if sizes[0] is not None and sizes[1] is not None:
        check_edge_index(type(layer).__name__, edge_index, sizes[0], sizes[1])


def _count_nodes(layer: Any, x: Any) -> int | None:
    if not isinstance(x, Tensor) or not x.is_floating_point() or not -x.dim() <= layer.node_dim < x.dim():
        return None
    return int(x.shape[layer.node_dim])
