"""The seed of the initializers."""

import numpy as np

from .. import _checks

__all__ = ["set_seed"]


def set_seed(seed: int) -> None:
    """Seed NumPy's global generator, as MindSpore does. The initializers draw their seeds from it."""
    np.random.seed(_checks.integer("set_seed", "seed", seed))
