"""One-hot rows of float32."""

import numpy as np
import torch

import rowkit as rk
from bench.case import Case, Request, Spelling, Traffic
from bench.data import Array, Source
from bench.libraries import COMPILED, JAX, NUMPY, ROWKIT, TORCH, jax, spell, spell_onnx
from bench.outside import MINDSPORE
from bench.reference import as_torch, checked_by_first_peer

NUM_BATCHES = 16


def case(source: Source, num_ids: int, depth: int) -> Case:
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), depth)
    out = source.empty((num_ids, depth))
    return checked_by_first_peer(
        [(ids,) for ids in id_sets],
        spell(ROWKIT, "one_hot", lambda ids: rk.one_hot(ids, depth)),
        _peers(source, depth, out),
        Traffic(read=id_sets[0].nbytes, written=out.nbytes),
        reset=as_torch(out).zero_,
        requests=[Request(MINDSPORE, "one_hot", (depth,))],
    )


def _peers(source: Source, depth: int, out: Array) -> list[Spelling]:
    identity, columns = source.empty((depth, depth)), torch.arange(depth, device=source.device)
    torch_identity, torch_out = torch.eye(depth, out=as_torch(identity)), as_torch(out)
    row_starts = np.arange(len(out)) * depth

    def numpy_put(ids: Array) -> Array:
        out.view(np.uint8).fill(0)
        out.reshape(-1)[row_starts + ids] = 1
        return out

    return [
        spell(TORCH, "zero_ + scatter_", lambda ids: torch_out.zero_().scatter_(1, ids[:, None], 1.0)),
        spell(TORCH, "one_hot", lambda ids: torch.nn.functional.one_hot(ids, depth).float()),
        spell(TORCH, "index_select(eye)", lambda ids: torch.index_select(torch_identity, 0, ids, out=torch_out)),
        spell(TORCH, "eq(out=)", lambda ids: torch.eq(ids[:, None], columns, out=torch_out)),
        spell(JAX, "one_hot", lambda ids: jax.nn.one_hot(ids, depth, dtype=np.float32)),
        spell(JAX, "one_hot(int32)", lambda ids: jax.nn.one_hot(ids.astype(np.int32), depth, dtype=np.float32)),
        spell(COMPILED, "eq", lambda ids: (ids.int()[:, None] == torch.arange(depth, dtype=torch.int32)).float()),
        spell(NUMPY, "eye[ids]", lambda ids: identity[ids]),
        spell(NUMPY, "take(eye, out=)", lambda ids: identity.take(ids, 0, out, "clip")),
        spell(NUMPY, "fill + put", numpy_put),
        spell_onnx("Gather(eye)", [("Gather", "eye ids", "out", {})], lambda ids: {"eye": identity, "ids": ids}, out),
    ]
