"""A click model's whole training step on two ranks: sharded tables, an MLP in DistributedDataParallel, and Adagrad.

This process is rank 0, and tells a second process to make each call that it makes. The ranks are joined by gloo on
loopback, and share the threads. Every spelling returns this rank's rows and predictions.
"""

import atexit
import multiprocessing
import os
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F

import rowkit as rk
import rowkit.torch as rt
from bench.case import Batch, Call, Case, Spelling
from bench.data import Array, Source
from bench.libraries import ROWKIT_TORCH
from bench.reference import checked_by_first_peer
from bench.workloads.by_hand import EPS, LEARNING_RATE
from bench.workloads.step import TOLERANCE

NUM_RANKS = 2
NUM_BATCHES = 32
HIDDEN_WIDTH = 256
COLLECTION, MERGED = "collection", "one ShardedEmbedding"
TIMEOUT = timedelta(seconds=60)


def case(source: Source, num_rows: Sequence[int], width: int, batch_size: int) -> Case:
    """`batch_size` counts the examples of both ranks."""
    starts = [source.values((rows, width)) for rows in num_rows]
    by_table = [source.id_sets(NUM_BATCHES, (batch_size,), rows, "zipf") for rows in num_rows]
    clicks = (source.values((NUM_BATCHES, batch_size)) > 0).astype(np.float32)
    batches = [(np.stack(ids, axis=1), labels) for labels, *ids in zip(clicks, *by_table, strict=True)]
    leader = _Leader(starts)
    ours, merged = (Spelling(ROWKIT_TORCH, name, partial(leader.bind, name)) for name in (COLLECTION, MERGED))
    return checked_by_first_peer(batches, ours, [merged], tolerance=TOLERANCE)


# ---- The program that each rank runs ----


class _Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, tables: Any, num_columns: int) -> None:
        super().__init__()
        self.tables = tables
        torch.manual_seed(0)
        hidden, last = torch.nn.Linear(num_columns, HIDDEN_WIDTH), torch.nn.Linear(HIDDEN_WIDTH, 1)
        self.mlp = torch.nn.Sequential(hidden, torch.nn.ReLU(), last)

    def forward(self, ids: Any) -> tuple[Any, Any]:
        rows = self.tables(ids).flatten(1)
        return rows.detach(), self.mlp(rows)[:, 0]


def _layer(start: Array) -> Any:
    layer = rt.ShardedEmbedding(*start.shape, seed=0)
    layer.load_full_weight(start)
    return layer


def _training_calls(name: str, starts: Sequence[Array], batches: Sequence[Batch]) -> list[Call]:
    """A call for this rank's share of each batch."""
    if name == COLLECTION:
        tables = rt.EmbeddingCollection({f"t{place}": _layer(start) for place, start in enumerate(starts)})
    else:
        # Every rank gets a block of each table, as in the collection. A data loader could renumber the ids.
        blocks = [np.array_split(start, NUM_RANKS) for start in starts]
        tables = _layer(np.concatenate([own[rank] for rank in range(NUM_RANKS) for own in blocks]))
        batches = [(_merged_ids(ids, blocks), clicks) for ids, clicks in batches]
    model = _Model(tables, sum(start.shape[1] for start in starts))
    optimizer = rt.optim.Adagrad(model.parameters(), lr=LEARNING_RATE, eps=EPS)
    parallel = torch.nn.parallel.DistributedDataParallel(rt.exclude_sharded_from_ddp(model))

    def step(ids: Any, clicks: Any) -> tuple[Any, Any]:
        optimizer.zero_grad()
        rows, logits = parallel(ids)
        F.binary_cross_entropy_with_logits(logits, clicks).backward()
        optimizer.step()
        return rows, logits.detach()

    shares = [[torch.from_numpy(part).chunk(NUM_RANKS)[dist.get_rank()] for part in batch] for batch in batches]
    return [partial(step, *share) for share in shares]


def _merged_ids(ids: Array, blocks: Sequence[Sequence[Array]]) -> Array:
    """Where the rows are in a table that has every table's first block, and then every table's second."""
    first, second = np.array([[len(block) for block in own] for own in blocks]).T
    in_first, in_second = ids + first.cumsum() - first, ids - first + first.sum() + second.cumsum() - second
    return np.asarray(np.where(ids < first, in_first, in_second))


# ---- The two processes ----


def _join_group(store: str, rank: int, num_threads: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(num_threads)
    rk.set_num_threads(num_threads)
    dist.init_process_group("gloo", store, TIMEOUT, NUM_RANKS, rank)


def _follow(orders: Connection, store: str, num_threads: int, starts: Sequence[Array]) -> None:
    """Runs rank 1. An order is a spelling to set up, the number of a call to make, or None at the end."""
    _join_group(store, 1, num_threads)
    calls: list[Call] = []
    while (order := orders.recv()) is not None:
        if isinstance(order, int):
            calls[order]()
        else:
            calls += _training_calls(order[0], starts, order[1])


class _Leader:
    """Rank 0. Its group and its follower last as long as the process."""

    def __init__(self, starts: Sequence[Array]) -> None:
        self._starts, self._num_calls = starts, 0
        self._folder = tempfile.TemporaryDirectory()
        store, num_threads = Path(self._folder.name, "store").as_uri(), max(1, rk.get_num_threads() // NUM_RANKS)
        context = multiprocessing.get_context("spawn")
        theirs, self._orders = context.Pipe(duplex=False)
        self._follower = context.Process(target=_follow, args=(theirs, store, num_threads, starts), daemon=True)
        self._follower.start()
        theirs.close()
        _join_group(store, 0, num_threads)
        atexit.register(self._close)

    def bind(self, name: str, batches: Sequence[Batch]) -> list[Call]:
        self._orders.send((name, batches))
        calls = _training_calls(name, self._starts, batches)
        first, self._num_calls = self._num_calls, self._num_calls + len(calls)
        return [partial(self._call, number, call) for number, call in enumerate(calls, first)]

    def _call(self, number: int, call: Call) -> Any:
        self._orders.send(number)
        return call()

    def _close(self) -> None:
        self._orders.send(None)
        self._follower.join(TIMEOUT.total_seconds())
        dist.destroy_process_group()
        self._folder.cleanup()
