"""The seed of the initializers and of dropout."""

import numpy as np

from .. import _checks, _random

__all__ = ["set_seed"]

# The seed of the datasets, under "dataset" once it has been set.
_seeds: dict[str, int] = {}


def set_seed(seed: int) -> None:
    """Seed dropout, the datasets and, as MindSpore does, NumPy's global generator, which seeds the initializers."""
    np.random.seed(_checks.integer("set_seed", "seed", seed))
    _random.restart(int(seed))
    _seeds["dataset"] = int(seed)
