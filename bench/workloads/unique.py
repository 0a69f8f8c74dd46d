"""The distinct ids, and each id's place among them."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Case, matches
from bench.data import Array
from bench.floor import Traffic
from bench.libraries import with_jax, with_numpy, with_rowkit, with_torch

NUM_BATCHES = 8


def case(num_ids: int, limit: int) -> Case:
    id_sets = data.Source().id_sets(NUM_BATCHES, (num_ids,), limit)
    values, inverse = np.unique(id_sets[LAST_CHECKED], return_inverse=True)
    return Case(
        [(ids,) for ids in id_sets],
        with_rowkit("unique", partial(rk.unique, return_inverse=True)),
        [
            with_torch("unique", partial(torch.unique, return_inverse=True)),
            with_torch("unique(int32)", _torch_narrow),
            with_numpy("unique", partial(np.unique, return_inverse=True)),
            with_numpy("mask + take", partial(_numpy_mask, limit)),
            # JAX's shapes are static, so it pads its result.
            with_jax("unique", partial(jnp.unique, return_inverse=True, size=num_ids, fill_value=limit)),
        ],
        lambda result: matches(np.asarray(result[0])[: len(values)], values) and matches(result[1], inverse),
        Traffic(read=inverse.nbytes, written=values.nbytes + inverse.nbytes),
    )


def _torch_narrow(ids: Any) -> tuple[Any, Any]:
    values, inverse = torch.unique(ids.int(), return_inverse=True)
    return values.long(), inverse


def _numpy_mask(limit: int, ids: Array) -> tuple[Array, Array]:
    """No sort, for a program that knows the range of its ids."""
    present, places = np.zeros(limit, bool), np.empty(limit, np.int32)
    present[ids] = True
    values = np.flatnonzero(present)
    places[values] = np.arange(len(values), dtype=np.int32)
    return values, places.take(ids).astype(np.int64)
