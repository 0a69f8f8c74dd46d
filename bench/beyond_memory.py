"""Adagrad steps on a table that is larger than memory: a keyed table in scratch files, and NumPy on `numpy.memmap`.

Each side first writes every row, and then takes steps on the same ids. The folder must be on a disk. Linux only.
"""

import argparse
import mmap
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rowkit as rk
from bench import machine
from bench.data import MEGA, ZIPF_EXPONENT, Array
from bench.report import Report, duration
from bench.workloads.unique import hash_in_place

WIDTH, BATCH, RATE, EPS, START = 128, 4_096, 0.1, 1e-10, 0.1
# A row and its accumulator.
ROW_BYTES = 2 * 4 * WIDTH
ROWS_FILLED_AT_ONCE = MEGA // 8

Step = Callable[[Array], Any]


def chunks(num_rows: int) -> Iterator[slice]:
    return (
        slice(first, min(first + ROWS_FILLED_AT_ONCE, num_rows)) for first in range(0, num_rows, ROWS_FILLED_AT_ONCE)
    )


def open_rowkit(folder: Path, num_rows: int) -> Step:
    table = rk.KeyedTable(WIDTH, folder=folder)
    optimizer = rk.optim.Adagrad(table, RATE, eps=EPS, initial_accumulator=START)
    ones = rk.ones((ROWS_FILLED_AT_ONCE, WIDTH))
    for chunk in chunks(num_rows):
        table.put(hash_in_place(np.arange(chunk.start, chunk.stop)), ones[: chunk.stop - chunk.start])

    @rk.jit
    def train(keys: Any) -> Any:
        rows, pullback = rk.vjp(lambda: rk.embedding_lookup(table, keys), table)
        optimizer.step(pullback(rows))
        return rows

    return lambda ids: train(hash_in_place(ids.copy())).numpy()


def open_numpy(folder: Path, num_rows: int) -> Step:
    table, squares = (
        np.memmap(folder / name, np.float32, "w+", shape=(num_rows, WIDTH)) for name in ("table", "squares")
    )
    for chunk in chunks(num_rows):
        table[chunk], squares[chunk] = 1, START
    for array in (table, squares):
        # Without this advice, each row would bring megabytes of others with it.
        array.base.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]

    def train(ids: Array) -> Any:
        distinct, inverse, counts = np.unique(ids, return_inverse=True, return_counts=True)
        rows = table[distinct]
        gradient = rows * counts[:, None].astype(np.float32)
        squares[distinct] = sums = squares[distinct] + gradient * gradient
        table[distinct] = rows - RATE * gradient / (np.sqrt(sums) + EPS)
        return rows[inverse]

    return train


def draw_batches(num_rows: int, count: int) -> dict[str, list[Array]]:
    """The Zipf ranks come from a continuous law, and a prime scatters them over the table."""
    rng, power = np.random.default_rng(0), 1 - ZIPF_EXPONENT
    ranks = ((1 + rng.random((count, BATCH)) * (num_rows**power - 1)) ** (1 / power)).astype(np.int64)
    return {
        "uniform": list(rng.integers(num_rows, size=(count, BATCH))),
        "Zipf": list(ranks * 2_654_435_761 % num_rows),
    }


def time_steps(step: Step, batches: Sequence[Array]) -> tuple[float, Array]:
    """The mean time, since a few steps pay for writing back, and the last step's rows."""
    seconds = []
    for ids in batches:
        start = time.perf_counter()
        rows = step(ids)
        seconds.append(time.perf_counter() - start)
    return statistics.mean(seconds), rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.beyond_memory", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--share", type=float, default=1.25, help="the table and its state over the machine's memory")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    num_rows = int(options.share * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE) // ROW_BYTES
    if shutil.disk_usage(options.folder).free < 1.07 * num_rows * ROW_BYTES:
        sys.exit(f"error: {options.folder} needs {1.07 * num_rows * ROW_BYTES / 1e9:.1f} GB of free space")
    batches, times, last_rows = draw_batches(num_rows, options.steps), [], []
    for open_table in (open_rowkit, open_numpy):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            start = time.perf_counter()
            step = open_table(Path(folder), num_rows)
            times.append({"writing every row": time.perf_counter() - start})
            for pattern, id_sets in batches.items():
                times[-1][f"a step on {BATCH:,} {pattern} ids"], rows = time_steps(step, id_sets)
            last_rows.append(rows)
            del step
    np.testing.assert_allclose(last_rows[0], last_rows[1], atol=1e-3)
    ours, theirs = times
    compared = [
        {
            "what": what,
            "rowkit": duration(ours[what]),
            "numpy.memmap": duration(theirs[what]),
            "ratio": f"{theirs[what] / ours[what]:.2f}",
        }
        for what in ours
    ]
    size = f"{num_rows:,} rows of {WIDTH} and their accumulators: {num_rows * ROW_BYTES / 1e9:.1f} GB"
    print(Report([*machine.describe_host(), size], {"Beyond memory": compared}))


if __name__ == "__main__":
    main()
