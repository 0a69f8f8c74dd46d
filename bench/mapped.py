"""Times lookups on a mapped file: cold against numpy.memmap indexing, and warm against a table in memory.

The file is written to a temporary folder, which must be on a disk. Linux only.
"""

import argparse
import functools
import itertools
import mmap
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rowkit as rk
from bench import machine, timing

WIDTH = 64
COLD_BATCHES = (256, 4096)
WARM_BATCHES = (256, 4096, 65536)
# A warm contender goes through this many ids before one repeats, so that its rows do not stay in the caches.
WARM_IDS = 1 << 21

Ids = NDArray[np.int64]
Lookup = Callable[[Ids], Any]


def open_rowkit(path: Path) -> Lookup:
    return functools.partial(rk.embedding_lookup, rk.load(path, mmap=True)["table"])


def open_numpy(path: Path) -> Lookup:
    with path.open("rb") as file:
        offset = 8 + int.from_bytes(file.read(8), "little")
    return np.memmap(path, np.float32, "r", offset).reshape(-1, WIDTH).__getitem__


def drop_pages(path: Path) -> None:
    """The kernel keeps pages that are mapped or still being read, so no mapping may be open."""
    with path.open("rb") as file:
        for _ in range(2):
            time.sleep(0.05)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_cold(open_table: Callable[[Path], Lookup], path: Path, ids: Ids, want: rk.Tensor) -> tuple[float, int]:
    """The seconds of a first lookup, and the bytes that it read from the disk."""
    drop_pages(path)
    lookup = open_table(path)
    blocks, start = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.perf_counter()
    rows = lookup(ids)
    seconds, blocks = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks
    if not np.array_equal(rows, want):
        sys.exit(f"error: {open_table.__name__} gave the wrong rows")
    if blocks == 0:
        sys.exit(f"error: nothing was read from a disk, so {path.parent.parent} is in memory; give another --folder")
    return seconds, blocks * 512


def report_cold(path: Path, table: rk.Tensor, rounds: int) -> None:
    print("\n| cold: ids | rowkit | read | numpy.memmap | read | speed-up |\n|---|---|---|---|---|---|")
    rng, openers = np.random.default_rng(0), [open_rowkit, open_numpy]
    for count in COLD_BATCHES:
        samples: dict[object, list[tuple[float, int]]] = {opener: [] for opener in openers}
        for _ in range(rounds):
            for opener in random.sample(openers, len(openers)):
                # New rows each time, since the disk may have a cache of its own.
                ids = rng.integers(len(table), size=count)
                samples[opener].append(time_cold(opener, path, ids, rk.embedding_lookup(table, ids)))
        ours, theirs = (np.median(samples[opener], axis=0) for opener in openers)
        cells = " | ".join(f"{seconds * 1e3:.1f} ms | {read / 1e6:.1f} MB" for seconds, read in (ours, theirs))
        print(f"| {count:,} | {cells} | {theirs[0] / ours[0]:.1f}x |", flush=True)


def report_warm(path: Path, table: rk.Tensor, rounds: int) -> None:
    print("\n| warm: ids | mapped | in memory | in memory, small pages | mapped / memory | mapped / small pages |")
    print("|---|---|---|---|---|---|")
    # Filled by lookups, as a server's is. A sequential read may get larger pages.
    drop_pages(path)
    mapped = rk.load(path, mmap=True)["table"]
    ids = np.random.default_rng(1).integers(len(table), size=WARM_IDS)
    for batch in ids.reshape(-1, WARM_BATCHES[-1]):
        rk.embedding_lookup(mapped, batch)

    tables = [mapped, table, in_small_pages(table)]
    for count in WARM_BATCHES:
        calls = ([functools.partial(rk.embedding_lookup, t, b) for b in ids.reshape(-1, count)] for t in tables)
        blocks = [functools.partial(timing.time_block, itertools.cycle(each)) for each in calls]
        seconds = [median.seconds for median in timing.median_times(blocks, rounds)]
        cells = " | ".join(f"{each * 1e6:,.1f} us" for each in seconds)
        print(f"| {count:,} | {cells} | {seconds[0] / seconds[1]:.2f} | {seconds[0] / seconds[2]:.2f} |", flush=True)


def in_small_pages(table: rk.Tensor) -> rk.Tensor:
    """A copy without huge pages, which shows how much of the difference they explain."""
    memory = mmap.mmap(-1, table.size * table.dtype.itemsize, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return rk.asarray(np.frombuffer(memory, np.float32).reshape(table.shape)).copy_from(table)


def time_opening(path: Path) -> float:
    start = time.perf_counter()
    rk.load(path, mmap=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.mapped", description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help=f"of {WIDTH} float32 each (default: 4,000,000)")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of these (default: 5)")
    parser.add_argument("--folder", default=".", help="where to put the temporary folder (default: here)")
    options = parser.parse_args()

    print("\n".join(machine.describe(["numpy"])))
    table = rk.uniform((options.rows, WIDTH), seed=0)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "table.safetensors")
        rk.save(path, {"table": table})
        opening = statistics.median(time_opening(path) for _ in range(options.rounds))
        print(f"\nA table of {options.rows:,} x {WIDTH}, {path.stat().st_size / 1e9:.2f} GB,", end=" ")
        print(f"opens in {opening * 1e3:.2f} ms.")
        report_cold(path, table, options.rounds)
        report_warm(path, table, options.rounds)


if __name__ == "__main__":
    main()
