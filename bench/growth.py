"""How a keyed table's time and memory follow its number of keys, its keys' pattern, and a long run under `max_rows`."""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

import rowkit as rk
from bench import machine
from bench.data import MEGA, Array
from bench.report import Report, Row, verdict
from bench.workloads.unique import hash_in_place

WIDTH, BATCH = 16, 65_536
MOST_GROWTH = 12
MOST_BYTES_PER_KEY = 40
PATTERNS: dict[str, Callable[[Array], Array]] = {
    "hashed": hash_in_place,
    "consecutive": lambda numbers: numbers,
    "multiples of 2^20": lambda numbers: numbers << 20,
    "only high bits": lambda numbers: numbers << 40,
}


class Run(NamedTuple):
    seconds: float
    table: rk.KeyedTable
    sizes: list[int]


def train(num_keys: int, pattern: str = "hashed", **limits: int) -> Run:
    """Takes Adagrad steps on keys that are all new. `sizes` has the memory in use after each."""
    table = rk.KeyedTable(WIDTH, **limits)  # type: ignore[arg-type]
    optimizer, before = rk.optim.Adagrad(table, 0.1), rk.memory_stats()["allocated_bytes"]
    step = rk.jit(
        lambda keys: optimizer.step(rk.value_and_grad(lambda: rk.embedding_lookup(table, keys).sum(), table)()[1])
    )
    seconds, sizes = 0.0, []
    for first in range(0, num_keys, BATCH):
        keys = PATTERNS[pattern](np.arange(first, min(first + BATCH, num_keys)))
        start = time.perf_counter()
        step(keys)
        seconds += time.perf_counter() - start
        sizes.append(rk.memory_stats()["allocated_bytes"] - before)
    return Run(seconds, table, sizes)


def fastest(rounds: int, num_keys: int, pattern: str = "hashed") -> Run:
    return min((train(num_keys, pattern) for _ in range(rounds)), key=lambda run: run.seconds)


def rows(num_keys: int, num_passing: int, rounds: int) -> Iterator[Row]:
    def row(what: str, value: float, most: float | None = None) -> Row:
        return {"what": what, "measured": f"{value:.2f}", "at most": f"{most} {verdict(value <= most)}" if most else ""}

    few, many = fastest(rounds, num_keys), fastest(rounds, 10 * num_keys)
    yield row(f"nanoseconds for each of {10 * num_keys:,} new keys", many.seconds / len(many.table) * 1e9)
    yield row("10x the keys: time", many.seconds / few.seconds, MOST_GROWTH)
    yield row("10x the keys: memory", many.sizes[-1] / few.sizes[-1], MOST_GROWTH)
    yield row("bytes of bookkeeping for each key", many.table.nbytes / len(many.table) - 4 * WIDTH, MOST_BYTES_PER_KEY)
    for pattern in list(PATTERNS)[1:]:
        yield row(f"{pattern}: time over that of hashed keys", fastest(rounds, num_keys, pattern).seconds / few.seconds)
    bounded = train(num_passing, max_rows=num_keys)
    settled = bounded.sizes[2 * num_keys // BATCH + 1]
    yield row(f"{num_passing:,} keys under max_rows: growth of memory once it is full", max(bounded.sizes) / settled, 1)
    yield row("nanoseconds for each of those keys", bounded.seconds / num_passing * 1e9)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.growth", description=__doc__)
    parser.add_argument("--keys", type=int, default=3 * MEGA // 2, help="the smaller table's keys, and max_rows")
    parser.add_argument("--passing", type=int, default=100_000_000, help="the keys of the long run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    measured = list(rows(options.keys, options.passing, options.rounds))
    print(Report(machine.describe_host(), {"Keyed tables": measured}, []))


if __name__ == "__main__":
    main()
