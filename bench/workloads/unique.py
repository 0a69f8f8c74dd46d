"""The distinct ids, and each id's place among them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import rowkit as rk
from bench.case import Case, Traffic
from bench.data import Array, Source
from bench.libraries import JAX, NUMPY, PANDAS, ROWKIT, TORCH, LazyModule, jnp, spell
from bench.reference import as_torch, checked_by_first_peer

pandas = LazyModule("pandas")

NUM_BATCHES = 8
HASH_FACTORS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)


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


def hashed(source: Source, num_ids: int, limit: int, *, is_sorted: bool) -> Case:
    """The ids are hashes of numbers below `limit`. Unless `is_sorted`, they keep their first order."""
    batches = [(hash_in_place(ids),) for ids in source.id_sets(NUM_BATCHES, (num_ids,), limit)]
    if is_sorted:
        peers = [
            spell(TORCH, "unique", partial(torch.unique, return_inverse=True)),
            spell(NUMPY, "unique", partial(np.unique, return_inverse=True)),
            spell(PANDAS, "factorize(sort=True)", partial(_pandas, sort=True)),
        ]
    else:
        # By default pandas sizes its table for every id to be distinct.
        peers = [
            spell(PANDAS, "factorize", _pandas),
            spell(PANDAS, "factorize(size_hint)", partial(_pandas, size_hint=min(limit, num_ids))),
        ]
    ours = spell(ROWKIT, "unique", partial(rk.unique, return_inverse=True, sorted=is_sorted))
    return checked_by_first_peer(batches, ours, peers)


def hash_in_place(ids: Array) -> Array:
    """Spreads int64 ids over all 64 bits."""
    for factor in HASH_FACTORS:
        ids ^= ids >> 29
        ids *= factor
    return ids


def _pandas(ids: Array, **options: Any) -> tuple[Array, Array]:
    inverse, values = pandas.factorize(ids, **options)
    return values, inverse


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
