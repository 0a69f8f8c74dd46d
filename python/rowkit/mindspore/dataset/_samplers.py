"""The orders in which a dataset reads a source that can be indexed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from . import config


class Sampler:
    """Yields indices, at most ``num_samples`` in a pass. A subclass's ``__iter__`` may read ``dataset_size``."""

    dataset_size = 0
    num_samples: int | None = None

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = checked_limit(type(self).__name__, num_samples)

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def reset(self) -> None:
        """Prepare for another pass. It is called between passes."""


class BuiltinSampler(Sampler):
    """A sampler that knows a pass's length, and gives all its indices at once."""

    def _count(self, size: int) -> int:
        return min(size, self.num_samples or size)

    def _indices(self, size: int) -> NDArray[np.int64]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[int]:
        yield from self._indices(self.dataset_size).tolist()


class SequentialSampler(BuiltinSampler):
    """Gives the indices from ``start_index`` upwards."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = checked_limit("SequentialSampler", start_index, "start_index") or 0

    def _count(self, size: int) -> int:
        if self.start_index >= size > 0:
            raise RuntimeError(f"SequentialSampler: start_index is {self.start_index}, but there are {size} rows")
        return super()._count(max(size - self.start_index, 0))

    def _indices(self, size: int) -> NDArray[np.int64]:
        return np.arange(self.start_index, self.start_index + self._count(size))


class RandomSampler(BuiltinSampler):
    """Gives the indices in a new random order in each pass."""

    def __init__(self, replacement: bool = False, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.replacement = _checks.flag("RandomSampler", "replacement", replacement)
        self._generator = config._new_generator()

    def _indices(self, size: int) -> NDArray[np.int64]:
        return self._generator.choice(size, self._count(size), replace=self.replacement)


class DistributedSampler(BuiltinSampler):
    """Gives every ``num_shards``-th index. A shard that would be short goes on from the start."""

    def __init__(self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        owner = "DistributedSampler"
        self.num_shards = _checks.positive_integer(owner, "num_shards", num_shards)
        self.shard_id = _checks.integer(owner, "shard_id", shard_id)
        if not 0 <= shard_id < num_shards:
            raise ValueError(f"{owner}: shard_id is {shard_id}, outside [0, {num_shards})")
        self.shuffle = _checks.flag(owner, "shuffle", shuffle)
        # Shards are disjoint only if they shuffle alike, so this has a seed even if the program has set none.
        self._generator = np.random.default_rng(config.get_seed())

    def _count(self, size: int) -> int:
        return super()._count(-(-size // self.num_shards))

    def _indices(self, size: int) -> NDArray[np.int64]:
        order = self._generator.permutation(size) if self.shuffle else np.arange(size)
        places = range(self.shard_id, self._count(size) * self.num_shards, self.num_shards)
        return order.take(np.array(places, np.int64), mode="wrap")


def checked_limit(owner: str, value: int | None, name: str = "num_samples") -> int | None:
    """Return a count, or None for none or 0."""
    if value is not None and _checks.integer(owner, name, value) < 0:
        raise ValueError(f"{owner}: {name} must not be negative, but is {value}")
    return value or None
