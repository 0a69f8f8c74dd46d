"""Times full and incremental checkpoints of a table and its Adagrad state, beside PyTorch's two ways to save them.

The files are written to a temporary folder, which should be on a disk, and are read back from the page cache.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

import rowkit.torch as rt
from bench import machine
from bench.clock import HostClock
from bench.report import Report, Row, duration, verdict

WIDTH = 64
CHANGED_SHARE = 100
FILLED_AT_ONCE = 1 << 16
# How many times as fast as either peer a save of the changes should be.
TARGETS = {"plain": 3, "keyed": 10}
FULL, CHANGES = "rt.Checkpoints, full", f"rt.Checkpoints, {1 / CHANGED_SHARE:.0%} changed"

Tensors = dict[str, torch.Tensor]


class Job:
    """A layer whose rows have all been trained, and its optimizer."""

    def __init__(self, kind: str, ids: torch.Tensor) -> None:
        self.layer = rt.KeyedEmbedding(WIDTH) if kind == "keyed" else rt.Embedding(len(ids), WIDTH, sparse=True)
        self.optimizer = rt.optim.Adagrad(self.layer.parameters(), lr=0.1)
        for some in ids.split(FILLED_AT_ONCE):
            self.step(some)

    def step(self, ids: torch.Tensor) -> None:
        self.layer(ids).square().sum().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def checkpoints(self, folder: Path) -> rt.Checkpoints:
        return rt.Checkpoints(folder, self.layer, self.optimizer)

    def tensors(self) -> Tensors:
        """What the peers save. The copies that a keyed layer makes for this are not in their times."""
        state = {**self.layer.state_dict(), "sum": self.optimizer.state_dict()["state"][0]["sum"]}
        return {name: state[name] for name in ("weight", "keys", "rows", "sum") if name in state}


def load_with_torch(tensors: Tensors, path: Path) -> None:
    for name, loaded in torch.load(path, mmap=True).items():
        tensors[name].copy_(loaded)


PEERS: dict[str, tuple[Callable[[Tensors, Path], object], Callable[[Tensors, Path], object]]] = {
    "torch.save": (torch.save, load_with_torch),
    "torch.distributed.checkpoint": (
        lambda tensors, path: dcp.save(tensors, checkpoint_id=path),
        lambda tensors, path: dcp.load(tensors, checkpoint_id=path),
    ),
}


def synced_bytes(folder: Path) -> int:
    """Return the size of a folder's files, once none of them has writes left that would slow the next save."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return sum(path.stat().st_size for path in paths)


def seconds(call: Callable[[], object]) -> float:
    return HostClock().measure(call).seconds


def require_equal(way: str, got: Tensors, wanted: Tensors) -> None:
    if not all(torch.equal(got[name], wanted[name]) for name in wanted):
        sys.exit(f"error: {way} did not bring back what was saved")


def one_round(job: Job, other: Job, changed: torch.Tensor, folder: Path) -> Iterator[tuple[str, float, float, int]]:
    """Yield each way's name, its seconds to save and to load, and its bytes."""
    with job.checkpoints(folder) as writer, other.checkpoints(folder) as reader:
        saving, full_bytes = seconds(writer.save), synced_bytes(folder)
        yield FULL, saving, seconds(reader.restore), full_bytes
        job.step(changed)
        yield CHANGES, seconds(writer.save), seconds(reader.refresh), synced_bytes(folder) - full_bytes
    saved, loaded = job.tensors(), other.tensors()
    require_equal("rt.Checkpoints", loaded, saved)
    for way, (save, load) in PEERS.items():
        shutil.rmtree(folder)
        folder.mkdir()
        for tensor in loaded.values():
            tensor.zero_()
        saving, num_bytes = seconds(partial(save, saved, folder / "saved")), synced_bytes(folder)
        yield way, saving, seconds(partial(load, loaded, folder / "saved")), num_bytes
        require_equal(way, loaded, saved)
    shutil.rmtree(folder)


def measure(kind: str, num_rows: int, rounds: int, folder: Path) -> tuple[list[Row], str]:
    """Return a row for each way, and a note on the target."""
    torch.manual_seed(0)
    ids = torch.randint(-(2**63), 2**63 - 1, (num_rows,)) if kind == "keyed" else torch.arange(num_rows)
    job, other, figures = Job(kind, ids), Job(kind, ids), defaultdict(list)
    for _ in range(rounds):
        for way, *own in one_round(job, other, ids[torch.randperm(num_rows)[: num_rows // CHANGED_SHARE]], folder):
            figures[way].append(own)
    medians = {way: list(map(statistics.median, zip(*own, strict=True))) for way, own in figures.items()}
    rows: list[Row] = [
        {"table": kind, "way": way, "save": duration(save), "load": duration(load), "bytes": f"{size / 1e6:,.1f} MB"}
        for way, (save, load, size) in medians.items()
    ]
    ratio, target = min(medians[way][0] for way in PEERS) / medians[CHANGES][0], TARGETS[kind]
    note = f"A {kind} table's changes are saved {ratio:.1f} times as fast as by the faster peer"
    return rows, f"{note}; the target of {target} is {verdict(ratio >= target)}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.checkpoints", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help=f"of {WIDTH} float32 each (default: 2,000,000)")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of these (default: 3)")
    parser.add_argument("--folder", default=".", help="where to put the temporary folder (default: here)")
    options = parser.parse_args()

    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        results = [measure(kind, options.rows, options.rounds, Path(folder, kind)) for kind in TARGETS]
    setting = [
        *machine.describe(["torch"]),
        f"{options.rows:,} rows of {WIDTH} float32, and as much Adagrad state",
        "The changes are loaded by a reader's `refresh`. The peers save and load everything, whatever has changed",
        "`torch.save` does not wait for the disk, and the others do",
    ]
    tables = {"Checkpoints": [row for rows, _ in results for row in rows]}
    print(Report(setting, tables, [note for _, note in results]), end="")


if __name__ == "__main__":
    main()
