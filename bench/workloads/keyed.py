"""Keyed tables: asking for keys, and a training step on keys that are already stored."""

import tempfile
from functools import partial
from typing import Any

import numpy as np

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Case, Function, Request, Spelling, bind
from bench.data import Array, Shape, Source
from bench.libraries import PANDAS, ROWKIT, LazyModule, spell_step
from bench.outside import TORCHREC
from bench.reference import checked_by_first_peer
from bench.workloads.by_hand import EPS, LEARNING_RATE
from bench.workloads.step import NUM_BATCHES, TOLERANCE
from bench.workloads.unique import hash_in_place

pandas = LazyModule("pandas")


def contains(source: Source, num_keys: int, num_ids: int) -> Case:
    """A tenth of the keys that are asked for are not stored."""
    keys = hash_in_place(np.arange(num_keys))
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), num_keys * 10 // 9)
    expected = id_sets[LAST_CHECKED] < num_keys
    table, index = rk.KeyedTable(1), pandas.Index(keys)
    table.put(keys, rk.zeros((num_keys, 1)))
    peer = Spelling(PANDAS, "get_indexer", partial(bind, index.get_indexer, np.asarray), lambda places: places >= 0)
    ours = Spelling(ROWKIT, "contains", partial(bind, table.contains, rk.from_dlpack))
    return Case([(hash_in_place(ids),) for ids in id_sets], ours, [peer], partial(np.array_equal, expected))


def step(source: Source, shape: Shape, ids_shape: Shape, *, in_folder: bool = False) -> Case:
    """`step.case` with Adagrad. A batch has both the rows' numbers and their keys, and a result is the bags' sums.

    With `in_folder`, the subject's rows are in scratch files, and its peer is a keyed table in memory.
    """
    start, upstream = source.values(shape), source.values((ids_shape[0], shape[1]))
    keys = hash_in_place(np.arange(shape[0]))
    batches = [(ids, data.copy(keys[ids])) for ids in source.id_sets(NUM_BATCHES, ids_shape, shape[0], "zipf")]
    plain = spell_step(ROWKIT, "plain table", _plain_step, start, upstream)
    ours = spell_step(ROWKIT, "keyed table", _keyed_step, keys, start, upstream)
    if in_folder:
        subject = spell_step(
            ROWKIT, "folder", partial(_keyed_step, folder=tempfile.gettempdir()), keys, start, upstream
        )
        return checked_by_first_peer(batches, subject, [ours])
    request = Request(TORCHREC, "managed_step", (LEARNING_RATE, EPS, keys, start, upstream))
    return checked_by_first_peer(batches, ours, [plain], requests=[request], tolerance=TOLERANCE)


def _plain_step(start: Any, upstream: Any) -> Function:
    train = _compiled_step(rk.Parameter(start), upstream)
    return lambda ids, _: train(ids)


def _keyed_step(keys: Array, start: Any, upstream: Any, folder: str | None = None) -> Function:
    table = rk.KeyedTable(start.shape[1], folder=folder)
    table.put(keys, start)
    train = _compiled_step(table, upstream)
    return lambda _, batch_keys: train(batch_keys)


def _compiled_step(table: Any, upstream: Any) -> Function:
    optimizer = rk.optim.Adagrad([table], LEARNING_RATE)

    @rk.jit
    def train(ids: Any) -> Any:
        sums, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids), [table])
        optimizer.step(pullback(upstream))
        return sums

    return train
