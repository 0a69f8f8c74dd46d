"""The memory floor: the bytes that a workload must move, over the bandwidth measured on this machine."""

import ctypes
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bench import data
from bench.data import Array

CACHE_LINE_BYTES = 64
BUFFER_BYTES = 512 * data.MEGA
REPEATS = 4


@dataclass(frozen=True)
class Traffic:
    """Bytes that one call only reads, only writes, and changes in place."""

    read: int = 0
    written: int = 0
    updated: int = 0


@dataclass(frozen=True)
class Bandwidth:
    """Bytes per second. A copied or updated byte counts once."""

    read: float
    write: float
    copy: float
    update: float

    def floor(self, traffic: Traffic) -> float:
        """Seconds to stream `traffic`. What stays in the cache between calls can move faster."""
        copied = min(traffic.read, traffic.written)
        overlapped = copied / self.copy + (traffic.read - copied) / self.read + (traffic.written - copied) / self.write
        in_turn = traffic.read / self.read + traffic.written / self.write
        return min(overlapped, in_turn) + traffic.updated / self.update


def touched_bytes(table: Array, ids: Array, axis: int = 0) -> int:
    """The size of the distinct slices that `ids` names, in whole cache lines."""
    slice_bytes = table.strides[axis]
    unit_bytes = max(slice_bytes, CACHE_LINE_BYTES)
    units = np.count_nonzero(np.bincount(ids.ravel() * slice_bytes // unit_bytes))
    return int(units) * unit_bytes * math.prod(table.shape[:axis])


def measure_bandwidth(threads: int) -> Bandwidth:
    """Streams a buffer far larger than the cache. NumPy and ctypes release the GIL, so the threads run at once."""
    shape = (threads, BUFFER_BYTES // 4 // threads)
    source, target = data.empty(shape, np.int32), data.empty(shape, np.int32)
    source.fill(1)
    with ThreadPoolExecutor(threads) as pool:

        def rate(work: Callable[[Array, Array], object]) -> float:
            return source.nbytes / min(_seconds(lambda: list(pool.map(work, source, target))) for _ in range(REPEATS))

        return Bandwidth(
            read=rate(lambda part, _: part.max()),
            # Whether plain stores or the C library's are faster depends on the processor.
            write=max(
                rate(lambda _, out: out.fill(1)),
                rate(lambda _, out: ctypes.memset(out.ctypes.data, 0, out.nbytes)),
            ),
            copy=max(rate(lambda part, out: np.copyto(out, part)), rate(lambda part, out: np.add(part, 1, out=out))),
            update=rate(lambda _, out: np.add(out, 1, out=out)),
        )


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
