"""A graph layer: reducing the edges' messages into nodes of skewed degree, forward and backward.

Every spelling gives the nodes' values and the messages' gradient.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import torch

import rowkit as rk
from bench import data, programs
from bench.case import LAST_CHECKED, Case, matches
from bench.data import Array
from bench.floor import Traffic
from bench.libraries import with_jax, with_rowkit, with_torch

Reduce = Literal["sum", "mean", "max"]

NUM_BATCHES = 2
# The check reads the edges of one node in this many.
NODE_STRIDE = 97
TOLERANCE = 1e-3
TORCH_MAX_MODE = 2


def case(reduce: Reduce, num_edges: int, num_nodes: int, width: int) -> Case:
    source = data.Source()
    messages, upstream = source.values((num_edges, width)), source.values((num_nodes, width))
    id_sets = source.id_sets(NUM_BATCHES, (num_edges,), num_nodes, zipf=True)
    nodes, gradient = (torch.from_numpy(data.empty(array.shape)) for array in (upstream, messages))
    by_hand = (
        [with_torch("sort + embedding_bag by hand", partial(_torch_max, nodes, gradient))]
        if reduce == "max"
        else [
            with_torch(f"{name} by hand", partial(_torch_sum, add, reduce == "mean", nodes, gradient))
            for name, add in _TORCH_ADDS.items()
        ]
    )
    return Case(
        [(messages, ids, upstream) for ids in id_sets],
        with_rowkit("segment_reduce", partial(_rowkit, reduce, num_nodes)),
        [with_torch("scatter_reduce", partial(_torch, reduce)), *by_hand, with_jax("segment", partial(_jax, reduce))],
        partial(_is_right, reduce, messages, id_sets[LAST_CHECKED], upstream),
        Traffic(read=messages.nbytes + upstream.nbytes + id_sets[0].nbytes, written=messages.nbytes + upstream.nbytes),
    )


def _rowkit(reduce: Reduce, num_nodes: int, messages: Any, ids: Any, upstream: Any) -> tuple[Any, Any]:
    nodes, pullback = rk.vjp(lambda: rk.segment_reduce(messages, ids, num_nodes, reduce=reduce), messages)
    return nodes, pullback(upstream)


def _torch(reduce: Reduce, messages: Any, ids: Any, upstream: Any) -> tuple[Any, Any]:
    leaf = messages.detach().requires_grad_()
    index, name = ids[:, None].expand_as(leaf), "amax" if reduce == "max" else reduce
    nodes = torch.zeros_like(upstream).scatter_reduce_(0, index, leaf, name, include_self=reduce == "sum")
    return nodes.detach(), torch.autograd.grad(nodes, leaf, upstream)[0]


_TORCH_ADDS = {
    "index_add_": lambda nodes, ids, messages: nodes.index_add_(0, ids, messages),
    "scatter_add_": lambda nodes, ids, messages: nodes.scatter_add_(0, ids[:, None].expand_as(messages), messages),
    "sort + embedding_bag": lambda nodes, *terms: nodes.index_copy_(0, *programs.torch_coalesce_by_bags(*terms)),
}


def _torch_sum(
    add: Any, is_mean: bool, nodes: Any, gradient: Any, messages: Any, ids: Any, upstream: Any
) -> tuple[Any, Any]:
    add(nodes.zero_(), ids, messages)
    if is_mean:
        degrees = torch.bincount(ids, minlength=len(nodes)).clamp_(min=1)[:, None]
        nodes, upstream = nodes.div_(degrees), upstream / degrees
    return nodes, torch.index_select(upstream, 0, ids, out=gradient)


def _torch_max(nodes: Any, gradient: Any, messages: Any, ids: Any, upstream: Any) -> tuple[Any, Any]:
    """A bag notes which row gave each maximum."""
    rows, positions, offsets = programs.torch_group(ids)
    largest, _, _, winners = torch.embedding_bag(messages, positions, offsets, mode=TORCH_MAX_MODE)
    return nodes.zero_().index_copy_(0, rows, largest), gradient.zero_().scatter_(0, winners, upstream[rows])


def _jax(reduce: Reduce, messages: Any, ids: Any, upstream: Any) -> tuple[Any, Any]:
    degrees = jnp.bincount(ids, length=len(upstream))[:, None]

    def forward(messages: Any) -> Any:
        if reduce == "max":
            return jnp.where(degrees > 0, jax.ops.segment_max(messages, ids, len(upstream)), 0)
        sums = jax.ops.segment_sum(messages, ids, len(upstream))
        return sums / jnp.maximum(degrees, 1).astype(sums.dtype) if reduce == "mean" else sums

    nodes, pullback = jax.vjp(forward, messages)
    return nodes, pullback(upstream)[0]


def _is_right(reduce: Reduce, messages: Array, ids: Array, upstream: Array, result: Sequence[Any]) -> bool:
    """Libraries share a maximum's gradient among ties differently, so only its sum and its support are checked."""
    nodes, gradient = map(np.asarray, result)
    edges = np.flatnonzero(ids % NODE_STRIDE == 0)
    edges = edges[np.argsort(ids[edges], kind="stable")]
    rows, starts, degrees = np.unique(ids[edges], return_index=True, return_counts=True)
    want = np.zeros_like(upstream[::NODE_STRIDE])
    divisors = (degrees if reduce == "mean" else np.ones_like(degrees))[:, None].astype(np.float32)
    want[rows // NODE_STRIDE] = (np.maximum if reduce == "max" else np.add).reduceat(messages[edges], starts) / divisors
    if not matches(nodes[::NODE_STRIDE], want, TOLERANCE):
        return False
    if reduce != "max":
        return matches(gradient[edges], (upstream[rows] / divisors).repeat(degrees, axis=0), TOLERANCE)
    has_lost = messages[edges] < nodes[ids[edges]]
    return not gradient[edges][has_lost].any() and matches(
        np.add.reduceat(gradient[edges], starts), upstream[rows], TOLERANCE
    )
