"""Random inputs, in the aligned huge-page memory that every library reads in place."""

import contextlib
import math
import mmap
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Pattern = Literal["uniform", "zipf", "equal"]

MEGA = 1 << 20
HUGE_PAGE_BYTES = 2 * MEGA
ZIPF_EXPONENT = 1.05


def empty(shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    num_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    # A shared mapping, which is Python's default, would not get huge pages.
    mapping = mmap.mmap(-1, num_bytes + 2 * HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(mapping, np.uint8)
    start = -raw.ctypes.data % HUGE_PAGE_BYTES
    return raw[start : start + num_bytes].view(dtype).reshape(shape)


def copy(source: Array) -> Array:
    result = empty(source.shape, source.dtype)
    result[...] = source
    return result


def join_offsets(offsets: Sequence[Array]) -> Array:
    """The CSR offsets of several tables' bags, once their ids are joined end to end."""
    return copy(np.concatenate([[0], *map(np.diff, offsets)]).cumsum())


class Source:
    """Makes a workload's inputs, the same in every run. They are NumPy arrays here, and tensors on a GPU."""

    device = "cpu"

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def empty(self, shape: Shape) -> Array:
        return empty(shape)

    def place(self, array: Array) -> Array:
        """A copy of a NumPy array, as an input."""
        return copy(array)

    def values(self, shape: Shape, dtype: str = "float32") -> Array:
        """Multiples of 1/128 in [-1, 1): their sums are exact in any order, so results can be compared tightly."""
        result = empty(shape, dtype)
        words = self._random.bit_generator.random_raw(result.size // 8 + 1)
        np.multiply(words.view(np.int8)[: result.size], np.float32(1 / 128), out=result.reshape(-1))
        return result

    def id_sets(self, count: int, shape: Shape, limit: int, pattern: Pattern = "uniform") -> list[Array]:
        """`count` arrays of int64 ids below `limit`. Zipf sets share their hot rows, as a model's batches do."""
        if pattern == "equal":
            return [copy(np.full(shape, place % limit)) for place in range(count)]
        if pattern == "uniform":
            return [copy(self._random.integers(limit, size=shape)) for _ in range(count)]
        cumulative = np.cumsum(np.arange(1, limit + 1) ** -ZIPF_EXPONENT)
        ranks = np.searchsorted(cumulative, self._random.random((count, *shape)) * cumulative[-1])
        return [copy(ids) for ids in self._random.permutation(limit)[ranks]]

    def bag_sets(self, count: int, num_bags: int, max_length: int, limit: int) -> list[tuple[Array, Array]]:
        """`count` pairs of Zipf ids and offsets, for bags of 1 to `max_length` ids."""
        offsets = empty((count, num_bags + 1), np.int64)
        offsets[:, 1:] = self._random.integers(1, max_length + 1, (count, num_bags)).cumsum(1)
        (ids,) = self.id_sets(1, (int(offsets[:, -1].sum()),), limit, "zipf")
        return list(zip(np.split(ids, offsets[:-1, -1].cumsum()), offsets, strict=True))
