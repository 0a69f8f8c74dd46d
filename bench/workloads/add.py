"""Index-adds in place."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

import rowkit as rk
from bench import data
from bench.case import CHECKED_CALLS, Batch, Call, Case, Request, Spelling, bind, matches
from bench.data import Array, Shape
from bench.floor import Traffic, touched_bytes
from bench.libraries import (
    JAX,
    Donated,
    onnx_node,
    share_with_jax,
    with_numpy,
    with_onnx,
    with_rowkit,
    with_torch,
)
from bench.outside import MINDSPORE

NUM_BATCHES = 4


def case(shape: Shape, num_ids: int, axis: int = 0, *, zipf: bool = False, dtype: DTypeLike = np.float32) -> Case:
    source = data.Source()
    x = source.values(shape, dtype)
    y_shape = (*shape[:axis], num_ids, *shape[axis + 1 :])
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), shape[axis], zipf=zipf)
    batches = [(ids, source.values(y_shape, dtype)) for ids in id_sets]
    initial, expected = x.copy(), x.copy()
    for ids, y in batches[:CHECKED_CALLS]:
        numpy_add(expected, ids, y, axis)
    target = rk.asarray(x)
    return Case(
        batches,
        with_rowkit("index_add", lambda ids, y: rk.index_add(target, ids, y, axis, out=target)),
        [
            *_torch_peers(torch.from_numpy(x), axis),
            *_jax_peers(x, axis),
            *_onnx_peers(x, axis),
            with_numpy("add.at", lambda ids, y: numpy_add(x, ids, y, axis)),
        ],
        partial(matches, expected=expected),
        Traffic(read=ids.nbytes + y.nbytes, updated=touched_bytes(x, ids, axis)),
        reset=partial(np.copyto, x, initial),
        requests=[Request(MINDSPORE, "add", (initial, axis))],
    )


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


def _jax_peers(x: Array, axis: int) -> list[Spelling]:
    before = (slice(None),) * axis

    def spell(name: str, **options: Any) -> Spelling:
        def bind_target(batches: Sequence[Batch]) -> list[Call]:
            target = Donated(share_with_jax(x).copy(), lambda x, ids, y: x.at[(*before, ids)].add(y, **options))
            return bind(target.update, share_with_jax, batches)

        return Spelling(JAX, name, bind_target)

    if axis > 0:
        # Off axis 0 JAX is over ten times behind, with or without its checks.
        return [spell("at.add")]
    return [spell("at.add"), spell("at.add(unchecked)", mode="promise_in_bounds", wrap_negative_indices=False)]


def _torch_peers(x: Any, axis: int) -> list[Spelling]:
    def scatter_add(ids: Any, y: Any) -> Any:
        return x.scatter_add_(axis, ids.view(-1, *[1] * (x.ndim - axis - 1)).expand_as(y), y)

    def split_scatter_add(ids: Any, y: Any) -> Any:
        """PyTorch fills a vector on one thread, but the rows of a matrix on all."""
        parts = 1 << (torch.get_num_threads() - 1).bit_length()
        return x.add_(x.new_zeros(parts, len(x)).scatter_add_(1, ids.view(parts, -1), y.view(parts, -1)).sum(0))

    by_element = with_torch("scatter_add_", scatter_add)
    if x.ndim == 1:
        return [by_element, with_torch("scatter_add_(split)", split_scatter_add)]
    return [with_torch("index_add_", lambda ids, y: x.index_add_(axis, ids, y)), by_element]


def _onnx_peers(x: Array, axis: int) -> list[Spelling]:
    """With the output bound to the input's memory, ONNX Runtime works in place."""
    if x.dtype == np.float16:
        return []
    if axis < x.ndim - 1:
        node = onnx_node("ScatterND", "x ids y", reduction="add")
        return [with_onnx("ScatterND", [node], lambda ids, y: {"x": x, "ids": ids[:, None], "y": y}, x)]

    def feeds(ids: Array, y: Array) -> dict[str, Array]:
        return {"x": x, "ids": np.ascontiguousarray(np.broadcast_to(ids, y.shape)), "y": y}

    node = onnx_node("ScatterElements", "x ids y", axis=axis, reduction="add")
    return [with_onnx("ScatterElements", [node], feeds, x)]
