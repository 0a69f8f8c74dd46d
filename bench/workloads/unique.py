"""The distinct ids, and each id's place among them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import rowkit as rk
from bench.case import Case, Traffic
from bench.data import Array, Source
from bench.libraries import JAX, NUMPY, ROWKIT, TORCH, jnp, spell
from bench.reference import as_torch, checked_by_first_peer

NUM_BATCHES = 8


def case(source: Source, num_ids: int, limit: int) -> Case:
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), limit)
    # JAX's shapes are static, so it fills up its distinct ids with `limit`.
    filled = spell(JAX, "unique", lambda ids: jnp.unique(ids, return_inverse=True, size=num_ids, fill_value=limit))
    peers = [
        spell(TORCH, "unique", partial(torch.unique, return_inverse=True)),
        spell(TORCH, "unique(int32)", _torch_narrow),
        spell(NUMPY, "unique", partial(np.unique, return_inverse=True)),
        spell(NUMPY, "mask + take", partial(_numpy_mask, limit)),
        replace(filled, read=lambda result: (result[0][result[0] != limit], result[1])),
    ]
    ours = spell(ROWKIT, "unique", partial(rk.unique, return_inverse=True))
    ids = id_sets[0]
    traffic = Traffic(read=ids.nbytes, written=as_torch(ids).unique().nbytes + ids.nbytes)
    return checked_by_first_peer([(ids,) for ids in id_sets], ours, peers, traffic)


def _torch_narrow(ids: Any) -> tuple[Any, Any]:
    values, inverse = torch.unique(ids.int(), return_inverse=True)
    return values.long(), inverse


def _numpy_mask(limit: int, ids: Array) -> tuple[Array, Array]:
    """A program that knows the range of its ids needs no sort."""
    present, places = np.zeros(limit, bool), np.empty(limit, np.int32)
    present[ids] = True
    values = np.flatnonzero(present)
    places[values] = np.arange(len(values), dtype=np.int32)
    return values, places.take(ids).astype(np.int64)
