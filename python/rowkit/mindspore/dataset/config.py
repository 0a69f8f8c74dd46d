"""The settings of all datasets."""

import random

import numpy as np

from .. import _checks
from ..common.seed import _seeds

__all__ = ["get_seed", "set_num_parallel_workers", "set_prefetch_size", "set_seed"]

_DEFAULT_SEED = 5489


def set_seed(seed: int) -> None:
    """Seed the datasets that are made from now on, and Python's and NumPy's global generators, as MindSpore does."""
    np.random.seed(_checks.integer("set_seed", "seed", seed))
    random.seed(int(seed))
    _seeds["dataset"] = int(seed)


def get_seed() -> int:
    """Return the seed. While none has been set, each run shuffles differently."""
    return _seeds.get("dataset", _DEFAULT_SEED)


def set_num_parallel_workers(num: int) -> None:
    """Check the number. Rows are made on the thread that reads them, in the order that any number would give."""
    _checks.positive_integer("set_num_parallel_workers", "num", num)


def set_prefetch_size(size: int) -> None:
    """Check the size. A row is made when it is read."""
    _checks.positive_integer("set_prefetch_size", "size", size)


def _new_generator() -> np.random.Generator:
    return np.random.default_rng(_seeds.get("dataset"))
