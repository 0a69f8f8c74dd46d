"""Reports the bytes that a sharded table exchanges, and its memory per rank: `python -m bench.sharding`.

The ranks are processes on this machine, joined by gloo on loopback. Nothing is timed. It needs Linux, for /proc.
"""

import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist

import rowkit.torch as rkt
from bench.report import Report, Row

WIDTH = 64
NUM_BAGS = 1024
BAG_LENGTH = 16
STEPS = 3
RANK_COUNTS = (1, 2, 4)
# A table's rows, and how many of them the batches choose from.
TABLES = ((1_000_000, 1_000_000), (250_000, 250_000), (1_000_000, 1_000))


@dataclass(frozen=True)
class Usage:
    """One rank's figures. The first two are per step."""

    distinct_ids: int
    sent_bytes: int
    held_bytes: int
    peak_bytes: int


def resident_bytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def bytes_to_others(call: Any) -> int:
    """The size of what one call of all_to_all_single addressed to other ranks."""
    _, rows, _, counts = call.args
    return int((sum(counts) - counts[dist.get_rank()]) * rows.shape[1:].numel() * rows.element_size())


def train(num_rows: int, num_choices: int) -> Usage:
    rng = np.random.default_rng(dist.get_rank())
    before = resident_bytes("VmRSS")
    layer = rkt.ShardedEmbeddingBag(num_rows, WIDTH, mode="sum", seed=0)
    optimizer = rkt.optim.Adagrad(layer.parameters(), lr=0.1)
    distinct_ids = sent_bytes = 0
    for _ in range(STEPS):
        ids = rng.integers(num_choices, size=(NUM_BAGS, BAG_LENGTH)) * (num_rows // num_choices)
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            optimizer.zero_grad()
            layer(torch.from_numpy(ids)).square().mean().backward()
            optimizer.step()
        distinct_ids += len(np.unique(ids))
        sent_bytes += sum(map(bytes_to_others, exchange.call_args_list))
        exchange.reset_mock()
    held_bytes = layer.weight.nbytes + optimizer.state[layer.weight]["sum"].nbytes
    return Usage(distinct_ids // STEPS, sent_bytes // STEPS, held_bytes, resident_bytes("VmHWM") - before)


def run_rank(store: str, rank: int, size: int, num_rows: int, num_choices: int) -> Usage:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=size)
    try:
        train(size, size)  # maps the libraries' code, which would otherwise count as the table's memory
        return train(num_rows, num_choices)
    finally:
        dist.destroy_process_group()


def measure(size: int, num_rows: int, num_choices: int) -> Row:
    """A row of the report, from fresh processes. Each figure is the largest of any rank."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "rowkit.torch"])
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(size, context) as pool:
        store = Path(folder, "store").as_uri()
        futures = [pool.submit(run_rank, store, rank, size, num_rows, num_choices) for rank in range(size)]
        usages = [future.result() for future in futures]
    return {
        "table rows": f"{num_rows:,}",
        "ranks": str(size),
        "distinct ids": f"{max(usage.distinct_ids for usage in usages):,}",
        "sent per step": f"{max(usage.sent_bytes for usage in usages) / 1e6:.2f} MB",
        "rows and state": f"{max(usage.held_bytes for usage in usages) / 1e6:.0f} MB",
        "peak memory": f"{max(usage.peak_bytes for usage in usages) / 1e6:.0f} MB",
    }


def main() -> None:
    rows = [measure(size, *table) for table in TABLES for size in RANK_COUNTS]
    title = f"Sharded Adagrad steps, per rank: {NUM_BAGS:,} bags of {BAG_LENGTH} ids, {WIDTH} float32 columns, gloo"
    print(Report(setting=[], tables={title: rows}), end="")


if __name__ == "__main__":
    main()
