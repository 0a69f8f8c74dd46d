"""One-hot rows of float32."""

from functools import partial

import jax
import numpy as np
import torch

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Case, Request, Spelling, matches
from bench.data import Array
from bench.floor import Traffic
from bench.libraries import onnx_node, with_compiled_torch, with_jax, with_numpy, with_onnx, with_rowkit, with_torch
from bench.outside import MINDSPORE

NUM_BATCHES = 16


def case(num_ids: int, depth: int) -> Case:
    id_sets = data.Source().id_sets(NUM_BATCHES, (num_ids,), depth)
    ids = id_sets[LAST_CHECKED]
    expected = (ids[:, None] == np.arange(depth)).astype(np.float32)
    return Case(
        [(ids,) for ids in id_sets],
        with_rowkit("one_hot", lambda ids: rk.one_hot(ids, depth)),
        _peers(depth, data.empty(expected.shape)),
        partial(matches, expected=expected),
        Traffic(read=ids.nbytes, written=expected.nbytes),
        requests=[Request(MINDSPORE, "one_hot", (depth,))],
    )


def _peers(depth: int, out: Array) -> list[Spelling]:
    identity = data.copy(np.eye(depth, dtype=np.float32))
    torch_identity, torch_out = torch.from_numpy(identity), torch.from_numpy(out)
    row_starts = np.arange(len(out)) * depth

    def numpy_put(ids: Array) -> Array:
        out.view(np.uint8).fill(0)
        out.reshape(-1)[row_starts + ids] = 1
        return out

    return [
        with_jax("one_hot", lambda ids: jax.nn.one_hot(ids, depth, dtype=np.float32)),
        with_jax("one_hot(int32)", lambda ids: jax.nn.one_hot(ids.astype(np.int32), depth, dtype=np.float32)),
        with_torch("one_hot", lambda ids: torch.nn.functional.one_hot(ids, depth).float()),
        with_torch("zero_ + scatter_", lambda ids: torch_out.zero_().scatter_(1, ids[:, None], 1.0)),
        with_torch("index_select(eye)", lambda ids: torch.index_select(torch_identity, 0, ids, out=torch_out)),
        with_compiled_torch("eq", lambda ids: (ids.int()[:, None] == torch.arange(depth, dtype=torch.int32)).float()),
        with_numpy("eye[ids]", lambda ids: identity[ids]),
        with_numpy("take(eye, out=)", lambda ids: identity.take(ids, 0, out, "clip")),
        with_numpy("fill + put", numpy_put),
        with_onnx("Gather(eye)", [onnx_node("Gather", "eye ids")], lambda ids: {"eye": identity, "ids": ids}, out),
    ]
