"""The memory floor: the bytes that a workload must move, over the bandwidth measured on this machine."""

import ctypes
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bench import data
from bench.case import Traffic
from bench.clock import HostClock
from bench.data import Array
from bench.reference import as_torch

CACHE_LINE_BYTES = 64
BUFFER_BYTES = 512 * data.MEGA
REPEATS = 4


@dataclass(frozen=True)
class Bandwidth:
    """Bytes per second. A copied or updated byte counts once."""

    read: float
    write: float
    copy: float
    update: float

    def __str__(self) -> str:
        return (
            f"Bandwidth in GB/s: {self.read / 1e9:.1f} read, {self.write / 1e9:.1f} written, "
            f"{self.copy / 1e9:.1f} copied, {self.update / 1e9:.1f} updated in place"
        )

    def floor(self, traffic: Traffic) -> float:
        """Seconds to stream `traffic`. What stays in the cache between calls can move faster."""
        copied = min(traffic.read, traffic.written)
        overlapped = copied / self.copy + (traffic.read - copied) / self.read + (traffic.written - copied) / self.write
        in_turn = traffic.read / self.read + traffic.written / self.write
        return min(overlapped, in_turn) + traffic.updated / self.update


def touched_bytes(table: Array, ids: Array, axis: int = 0) -> int:
    """The size of the distinct slices that `ids` names, in whole cache lines."""
    slice_bytes = table.itemsize * math.prod(table.shape[axis + 1 :])
    unit_bytes = max(slice_bytes, CACHE_LINE_BYTES)
    units = (as_torch(ids).flatten() * slice_bytes).floor_divide_(unit_bytes).bincount().count_nonzero()
    return int(units) * unit_bytes * math.prod(table.shape[:axis])


def measure_bandwidth(threads: int) -> Bandwidth:
    """Streams a buffer far larger than the cache. NumPy and ctypes release the GIL, so the threads run at once."""
    shape = (threads, BUFFER_BYTES // 4 // threads)
    source, target = data.empty(shape, np.int32), data.empty(shape, np.int32)
    source.fill(1)
    with ThreadPoolExecutor(threads) as pool:

        def rate(work: Callable[[Array, Array], object]) -> float:
            times = (HostClock().measure(lambda: list(pool.map(work, source, target))) for _ in range(REPEATS))
            return source.nbytes / min(times).seconds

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
