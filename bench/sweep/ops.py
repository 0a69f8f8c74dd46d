"""Each op of the sweep as a `Case`. A check reads a sample of the result's rows, and compares it in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import rowkit as rk
from bench.case import CHECKED_CALLS, LAST_CHECKED, Case, Function, Spelling, bind
from bench.data import Array
from bench.sweep import inputs
from bench.sweep.points import BAG_LENGTH

CHECKED_ROWS = 512


def gather(table: Any, id_sets: Sequence[Any]) -> Case:
    out = inputs.empty((len(id_sets[0]), table.shape[1]), table.dtype)
    peers = [
        _torch("index_select", lambda ids: torch.index_select(table, 0, ids)),
        _torch("index_select(out=)", lambda ids: torch.index_select(table, 0, ids, out=out)),
        _torch("gather(out=)", lambda ids: torch.gather(table, 0, ids[:, None].expand_as(out), out=out)),
    ]
    if table.shape[1] == 1:
        flat, flat_out = table.view(-1), out.view(-1)
        peers.append(_torch("index_select(flat)", lambda ids: torch.index_select(flat, 0, ids, out=flat_out)))
    places = _sample(len(out))
    is_right = partial(_is_close, out, places, _as_array(table[id_sets[LAST_CHECKED][places]]), 0.0)
    ours = _rowkit("gather", partial(rk.gather, rk.from_dlpack(table)))
    return Case([(ids,) for ids in id_sets], ours, peers, is_right, None, reset=out.zero_)


def bag(table: Any, id_sets: Sequence[Any]) -> Case:
    length = min(BAG_LENGTH, len(id_sets[0]))
    bags = [ids.view(-1, length) for ids in id_sets]
    offsets = torch.arange(len(bags[0]) + 1, dtype=bags[0].dtype) * length
    peers = [
        _torch("embedding_bag", lambda ids: F.embedding_bag(ids, table, mode="sum")),
        _torch(
            "embedding_bag(offsets)",
            lambda ids: torch.embedding_bag(table, ids.view(-1), offsets, include_last_offset=True)[0],
        ),
    ]
    places = _sample(len(bags[0]))
    expected = _as_array(table[bags[LAST_CHECKED][places]]).sum(1)
    like = table.new_empty((len(bags[0]), table.shape[1]))
    is_right = partial(_is_close, like, places, expected, _rounding(table, expected))
    ours = _rowkit("embedding_bag", partial(rk.embedding_bag, rk.from_dlpack(table)))
    return Case([(ids,) for ids in bags], ours, peers, is_right, None)


def index_add(table: Any, id_sets: Sequence[Any]) -> Case:
    terms = inputs.fill(inputs.empty((len(id_sets[0]), table.shape[1]), table.dtype))
    peers = [
        _torch("index_add_", lambda ids: table.index_add_(0, ids, terms)),
        _torch("scatter_add_", lambda ids: table.scatter_add_(0, ids[:, None].expand_as(terms), terms)),
    ]
    if table.shape[1] == 1:
        flat, flat_terms = table.view(-1), terms.view(-1)
        peers.append(_torch("scatter_add_(flat)", lambda ids: flat.scatter_add_(0, ids, flat_terms)))
    rows = torch.cat([id_sets[LAST_CHECKED][_sample(len(terms))], _sample(len(table))]).unique()
    initial = inputs.fill(table[rows])
    sums, counts = _sum_terms(rows, id_sets[:CHECKED_CALLS], terms)
    expected = _as_array(initial) + sums
    tolerance = _rounding(table, np.abs(expected) + np.sqrt(counts))
    target, addend = rk.from_dlpack(table), rk.from_dlpack(terms)

    def is_right(result: Any) -> bool:
        # PyTorch may round a 16-bit sum after every term, and rowkit only after each call.
        roundings = CHECKED_CALLS if isinstance(result, rk.Tensor) else counts
        return _is_close(table, rows, expected, roundings * tolerance, result)

    ours = _rowkit("index_add", lambda ids: rk.index_add(target, ids, addend, out=target))
    return Case([(ids,) for ids in id_sets], ours, peers, is_right, None, partial(table.index_copy_, 0, rows, initial))


CASES: dict[str, Callable[[Any, Sequence[Any]], Case]] = {"gather": gather, "bag": bag, "index_add": index_add}


def _rowkit(name: str, function: Function) -> Spelling:
    return Spelling("rowkit", name, partial(bind, function, rk.from_dlpack))


def _torch(name: str, function: Function) -> Spelling:
    return Spelling("PyTorch", name, partial(bind, function, torch.as_tensor))


def _sample(count: int) -> Any:
    """Evenly spaced places, with the first and the last."""
    return torch.from_numpy(np.linspace(0, count - 1, min(count, CHECKED_ROWS)).astype(np.int64))


def _as_array(tensor: Any) -> Array:
    return np.asarray(tensor.double())


def _sum_terms(rows: Any, id_sets: Sequence[Any], terms: Any) -> tuple[Array, Array]:
    """For each of the sorted `rows`, the sum of the terms that it is given, and their number."""
    width = terms.shape[1]
    sums, counts = np.zeros(len(rows) * width), np.zeros(len(rows))
    for ids in map(np.asarray, id_sets):
        places = np.flatnonzero(np.isin(ids, rows.numpy()))
        slots = np.searchsorted(rows.numpy(), ids[places])
        elements = slots[:, None] * width + np.arange(width)
        sums += np.bincount(elements.ravel(), _as_array(terms[places]).ravel(), len(sums))
        counts += np.bincount(slots, minlength=len(rows))
    return sums.reshape(-1, width), counts[:, None]


def _rounding(table: Any, values: Array) -> Array:
    """How far one rounding to the table's type can move `values`. These sums are exact in float32."""
    error: Array = torch.finfo(table.dtype).eps * (np.abs(values) + 1)
    return error


def _is_close(like: Any, places: Any, expected: Array, tolerance: Array | float, result: Any) -> bool:
    actual = torch.from_dlpack(result)
    if like.shape[1] == 1 and actual.ndim == 1:
        actual = actual[:, None]
    if (actual.shape, actual.dtype) != (like.shape, like.dtype):
        return False
    return bool((np.abs(_as_array(actual[places]) - expected) <= tolerance).all())
