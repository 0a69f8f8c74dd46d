"""A graph layer: reducing the edges' messages into nodes of skewed degree, forward and backward.

Every spelling returns the nodes' values and the messages' gradient.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

import rowkit as rk
from bench.case import LAST_CHECKED, Case, Traffic
from bench.data import Array, Source
from bench.libraries import JAX, ROWKIT, TORCH, jax, jnp, spell
from bench.reference import matches
from bench.workloads.coalesce import torch_coalesce_by_bags, torch_group

Reduce = Literal["sum", "mean", "max"]

NUM_BATCHES = 2
# The check reads the edges of one node in this many.
NODE_STRIDE = 97
TOLERANCE = 1e-3
TORCH_MAX_MODE = 2


def case(source: Source, reduce: Reduce, num_edges: int, num_nodes: int, width: int) -> Case:
    messages, upstream = source.values((num_edges, width)), source.values((num_nodes, width))
    id_sets = source.id_sets(NUM_BATCHES, (num_edges,), num_nodes, "zipf")
    nodes, gradient = (torch.from_numpy(source.empty(array.shape)) for array in (upstream, messages))
    peers = [spell(TORCH, "scatter_reduce", partial(_torch, reduce)), spell(JAX, "segment", partial(_jax, reduce))]
    if reduce == "max":
        peers.append(spell(TORCH, "sort + embedding_bag by hand", partial(_torch_max, nodes, gradient)))
    else:
        for name, add in _TORCH_ADDS.items():
            peers.append(spell(TORCH, f"{name} by hand", partial(_torch_sum, add, reduce == "mean", nodes, gradient)))
    return Case(
        [(messages, ids, upstream) for ids in id_sets],
        spell(ROWKIT, "segment_reduce", partial(_rowkit, reduce, num_nodes)),
        peers,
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
    "sort + embedding_bag": lambda nodes, *terms: nodes.index_copy_(0, *torch_coalesce_by_bags(*terms)),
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
    """PyTorch's bag records which row gave each maximum, and that row gets the gradient."""
    rows, positions, offsets = torch_group(ids)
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
    rows, offsets, degrees = np.unique(ids[edges], return_index=True, return_counts=True)
    want = np.zeros_like(upstream[::NODE_STRIDE])
    divisors = (degrees if reduce == "mean" else np.ones_like(degrees))[:, None].astype(np.float32)
    combine = np.maximum if reduce == "max" else np.add
    want[rows // NODE_STRIDE] = combine.reduceat(messages[edges], offsets) / divisors
    if not matches(nodes[::NODE_STRIDE], want, TOLERANCE):
        return False
    if reduce != "max":
        return matches(gradient[edges], (upstream[rows] / divisors).repeat(degrees, axis=0), TOLERANCE)
    has_lost = messages[edges] < nodes[ids[edges]]
    sums = np.add.reduceat(gradient[edges], offsets)
    return not gradient[edges][has_lost].any() and matches(sums, upstream[rows], TOLERANCE)
