"""The seed of the initializers and of dropout."""

import numpy as np

from .. import _checks, _random

__all__ = ["set_seed"]


def set_seed(seed: int) -> None:
    """Seed dropout and, as MindSpore does, NumPy's global generator. The initializers draw their seeds from that."""
    np.random.seed(_checks.integer("set_seed", "seed", seed))
    _random.restart(int(seed))
