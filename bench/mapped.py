"""Times lookups on a mapped file: cold against numpy.memmap indexing, and warm against a table in memory.

The file is written to a temporary folder, which must be on a disk. Linux only.
"""

import argparse
import mmap
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

import rowkit as rk
from bench import contest, machine
from bench.case import CHECKED_CALLS, LAST_CHECKED, Call, Case, Function, Spelling, bind
from bench.clock import HostClock, Time
from bench.contest import Rules
from bench.data import Array
from bench.report import Report, Row, duration

WIDTH = 64
COLD_BATCHES = (256, 4096)
WARM_BATCHES = (256, 4096, 65536)
# A warm lookup goes through this many ids before one repeats, so that its rows do not stay in the caches.
WARM_IDS = 1 << 21
BLOCK_BYTES = 512


@dataclass(frozen=True, kw_only=True)
class ColdClock(HostClock):
    """Times a single lookup on a file whose pages have been dropped. A call opens the file, and returns the lookup."""

    path: Path

    def time_block(self, calls: Iterator[Call]) -> Time:
        drop_pages(self.path)
        lookup = next(calls)()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        measured = self.measure(lookup)
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before
        if blocks == 0:
            sys.exit(
                f"error: nothing was read from a disk, so {self.path.parents[1]} is in memory; give another --folder"
            )
        return measured._replace(disk_bytes=blocks * BLOCK_BYTES)

    probe = time_block


def open_rowkit(path: Path) -> Function:
    return partial(rk.embedding_lookup, rk.load(path, mmap=True)["table"])


def open_numpy(path: Path) -> Function:
    with path.open("rb") as file:
        offset = 8 + int.from_bytes(file.read(8), "little")
    return np.memmap(path, np.float32, "r", offset).reshape(-1, WIDTH).__getitem__


def drop_pages(path: Path) -> None:
    """The kernel keeps pages that are mapped or still being read, so no mapping may be open."""
    with path.open("rb") as file:
        for _ in range(2):
            time.sleep(0.05)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def lookup_case(table: rk.Tensor, id_sets: Array, library: str, name: str, lookup: Function) -> Case:
    """A case with no peers, in which `lookup` must find the rows of `table`."""
    subject = Spelling(library, name, partial(bind, lookup, np.asarray))
    is_right = partial(np.array_equal, rk.embedding_lookup(table, id_sets[LAST_CHECKED]))
    return Case(batches=[(ids,) for ids in id_sets], subject=subject, peers=[], is_right=is_right)


def cold_row(path: Path, table: rk.Tensor, count: int, rounds: int) -> Row:
    rng = np.random.default_rng(count)

    def case(library: str, open_table: Function) -> Case:
        # Every lookup, the probe included, gets new rows, since the disk may have a cache of its own.
        id_sets = rng.integers(len(table), size=(CHECKED_CALLS + 1 + rounds, count))
        plain = lookup_case(table, id_sets, library, "cold", lambda ids: partial(open_table(path), ids))
        return replace(plain, subject=replace(plain.subject, read=lambda lookup: lookup()))

    both = replace(case("rowkit", open_rowkit), baselines=[case("NumPy", open_numpy)])
    outcome = contest.measure(both, Rules(ColdClock(path=path), rounds, has_control=False))
    ours, theirs = outcome.subject, outcome.peers[0].time
    return {
        "ids": f"{count:,}",
        "rowkit": duration(ours.seconds),
        "rowkit reads": f"{ours.disk_bytes / 1e6:.1f} MB",
        "numpy.memmap": duration(theirs.seconds),
        "numpy.memmap reads": f"{theirs.disk_bytes / 1e6:.1f} MB",
        "speed-up": f"{outcome.ratio():.1f}x",
    }


def warm_rows(path: Path, table: rk.Tensor, rounds: int) -> Iterator[Row]:
    # Lookups fill the page cache, as they do in a server. A sequential read might get larger pages.
    drop_pages(path)
    mapped = open_rowkit(path)
    ids = np.random.default_rng(1).integers(len(table), size=WARM_IDS)
    for batch in ids.reshape(-1, WARM_BATCHES[-1]):
        mapped(batch)

    copies = {"memory": table, "small pages": in_small_pages(table)}
    for count in WARM_BATCHES:
        case = partial(lookup_case, table, ids.reshape(-1, count), "rowkit")
        baselines = [case(name, partial(rk.embedding_lookup, copy)) for name, copy in copies.items()]
        rules = Rules(HostClock(), rounds, has_control=False)
        outcome = contest.measure(replace(case("mapped", mapped), baselines=baselines), rules)
        peers = sorted(outcome.peers, key=str)
        yield {
            "ids": f"{count:,}",
            "mapped": duration(outcome.subject.seconds),
            **{f"in {peer.name}": duration(peer.time.seconds) for peer in peers},
            **{f"mapped / {peer.name}": f"{1 / outcome.ratio(peer):.2f}" for peer in peers},
        }


def in_small_pages(table: rk.Tensor) -> rk.Tensor:
    """A copy without huge pages, which shows how much of the difference they explain."""
    memory = mmap.mmap(-1, table.size * table.dtype.itemsize, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return rk.asarray(np.frombuffer(memory, np.float32).reshape(table.shape)).copy_from(table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.mapped", description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help=f"of {WIDTH} float32 each (default: 4,000,000)")
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of these (default: 5)")
    parser.add_argument("--folder", default=".", help="where to put the temporary folder (default: here)")
    options = parser.parse_args()

    table = rk.uniform((options.rows, WIDTH), seed=0)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        path = Path(folder, "table.safetensors")
        rk.save(path, {"table": table})
        opening = statistics.median(
            HostClock().measure(partial(open_rowkit, path)).seconds for _ in range(options.rounds)
        )
        summary = (
            f"A table of {options.rows:,} x {WIDTH}, {path.stat().st_size / 1e9:.2f} GB, opens in {duration(opening)}"
        )
        tables = {
            "Cold": [cold_row(path, table, count, options.rounds) for count in COLD_BATCHES],
            "Warm": list(warm_rows(path, table, options.rounds)),
        }
    print(Report([*machine.describe(["numpy"]), summary], tables), end="")


if __name__ == "__main__":
    main()
