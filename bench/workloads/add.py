"""Index-adds in place."""

from functools import partial
from typing import Any

import numpy as np
import torch

import rowkit as rk
from bench.case import CHECKED_CALLS, Case, Function, Request, Spelling, Traffic
from bench.data import Array, Pattern, Shape, Source
from bench.floor import touched_bytes
from bench.libraries import CUPY, DETERMINISTIC, JAX, NUMPY, ROWKIT, TORCH, Donated, cupy, spell, spell_onnx, spell_step
from bench.outside import MINDSPORE
from bench.reference import as_torch, checked_by_first_peer, restorer
from bench.workloads.gather import spread

NUM_BATCHES = 4


def case(
    source: Source, shape: Shape, num_ids: int, axis: int = 0, pattern: Pattern = "uniform", dtype: str = "float32"
) -> Case:
    x = source.values(shape, dtype)
    y_shape = (*shape[:axis], num_ids, *shape[axis + 1 :])
    # A GPU's batches take gigabytes each.
    id_sets = source.id_sets(NUM_BATCHES if source.device == "cpu" else CHECKED_CALLS, (num_ids,), shape[axis], pattern)
    batches = [(ids, source.values(y_shape, dtype)) for ids in id_sets]
    peers = [
        *torch_peers(as_torch(x), axis),
        *_jax_peers(x, axis),
        *(_onnx_peers(x, axis) if dtype == "float32" else []),
        spell(NUMPY, "add.at", lambda ids, y: numpy_add(x, ids, y, axis)),
        spell(DETERMINISTIC, "index_add_", partial(_deterministic_add, as_torch(x), axis)),
        spell_step(CUPY, "add.at", lambda x: partial(_cupy_add, x, axis), x),
    ]
    ids, y = batches[0]
    traffic = Traffic(read=ids.nbytes + y.nbytes, updated=touched_bytes(x, ids, axis))
    requests = [Request(MINDSPORE, "add", (x, axis))]
    return checked_by_first_peer(batches, in_rowkit(x, axis), peers, traffic, reset=restorer(x), requests=requests)


def in_rowkit(x: Array, axis: int = 0) -> Spelling:
    target = rk.from_dlpack(x)
    return spell(ROWKIT, "index_add", lambda ids, y: rk.index_add(target, ids, y, axis, out=target))


def numpy_add(x: Array, ids: Array, y: Array, axis: int = 0) -> Array:
    """`np.add.at` on a vector or a matrix, through its one fast path: a flat target with flat ids."""
    if x.ndim == 1:
        np.add.at(x, ids, y)
    elif axis == 1:
        for row, terms in zip(x, y, strict=True):
            np.add.at(row, ids, terms)
    else:
        np.add.at(x.reshape(-1), (ids[:, None] * x.shape[1] + np.arange(x.shape[1])).ravel(), y.ravel())
    return x


def torch_peers(x: Any, axis: int = 0) -> list[Spelling]:
    def split_scatter_add(ids: Any, y: Any) -> Any:
        """PyTorch adds into a vector on one thread, but into the rows of a matrix on all."""
        parts = 1 << (torch.get_num_threads() - 1).bit_length()
        return x.add_(x.new_zeros(parts, len(x)).scatter_add_(1, ids.view(parts, -1), y.view(parts, -1)).sum(0))

    peers = [
        spell(TORCH, "index_add_", lambda ids, y: x.index_add_(axis, ids, y)),
        spell(TORCH, "scatter_add_", lambda ids, y: x.scatter_add_(axis, spread(ids, y, axis), y)),
    ]
    if x.ndim == 1 and not x.is_cuda:
        peers.append(spell(TORCH, "scatter_add_(split)", split_scatter_add))
    return peers


def _deterministic_add(x: Any, axis: int, ids: Any, y: Any) -> Any:
    torch.set_deterministic_debug_mode("error")
    try:
        return x.index_add_(axis, ids, y)
    finally:
        torch.set_deterministic_debug_mode("default")


def _cupy_add(x: Any, axis: int, ids: Any, y: Any) -> Any:
    cupy.add.at(x, (*[slice(None)] * axis, ids), y)
    return x


def _jax_peers(x: Array, axis: int) -> list[Spelling]:
    before = (slice(None),) * axis

    def make_step(x: Any, **options: Any) -> Function:
        return Donated(x.copy(), lambda x, ids, y: x.at[(*before, ids)].add(y, **options)).update

    checked = spell_step(JAX, "at.add", make_step, x)
    if axis > 0:
        # On the other axes JAX is over ten times behind, with or without its checks.
        return [checked]
    unchecked = partial(make_step, mode="promise_in_bounds", wrap_negative_indices=False)
    return [checked, spell_step(JAX, "at.add(unchecked)", unchecked, x)]


def _onnx_peers(x: Array, axis: int) -> list[Spelling]:
    """With the output bound to the input's memory, ONNX Runtime works in place."""
    if axis < x.ndim - 1:
        by_row = ("ScatterND", "x ids y", "out", {"reduction": "add"})
        return [spell_onnx("ScatterND", [by_row], lambda ids, y: {"x": x, "ids": ids[:, None], "y": y}, x)]

    def feeds(ids: Array, y: Array) -> dict[str, Array]:
        return {"x": x, "ids": np.ascontiguousarray(np.broadcast_to(ids, y.shape)), "y": y}

    by_element = ("ScatterElements", "x ids y", "out", {"axis": axis, "reduction": "add"})
    return [spell_onnx("ScatterElements", [by_element], feeds, x)]
