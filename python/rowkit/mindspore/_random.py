"""The seeds of random operators. They come from tensors, so that each replay of a graph draws anew."""

import os

import rowkit as rk

_SEED_RANGE = 2**62

_draws = rk.zeros((), rk.int64, "cpu")
_first_seed = rk.zeros((), rk.int64, "cpu")


def _scrambled(seed: int) -> rk.Tensor:
    """Keep the sequences that start from neighbouring seeds from overlapping."""
    return rk.randint((), _SEED_RANGE, seed=seed % _SEED_RANGE, device="cpu")


def restart(seed: int) -> None:
    """Start the sequence of seeds that belongs to ``seed``."""
    _first_seed.copy_from(_scrambled(seed))
    _draws.copy_from(0)


def next_seed(own_seed: int = 0) -> rk.Tensor:
    """Return the seed of one draw. An operator's own seed, unless it is 0, takes the place of ``set_seed``'s."""
    seed = (_scrambled(own_seed) if own_seed else _first_seed) + _draws
    _draws.copy_from(_draws + 1)
    return seed


restart(int.from_bytes(os.urandom(8)))
