"""Each op of the sweep as a `Case`. A check reads a sample of the result's rows, and compares it in float64."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import rowkit as rk
from bench.case import CHECKED_CALLS, LAST_CHECKED, Case
from bench.libraries import ROWKIT, TORCH, spell
from bench.sweep import inputs
from bench.sweep.points import BAG_LENGTH
from bench.workloads import add, bag, gather

CHECKED_ROWS = 512


def _gather(table: Any, id_sets: Sequence[Any]) -> Case:
    out = inputs.empty((len(id_sets[0]), table.shape[1]), table.dtype)
    peers = gather.torch_peers(out)
    if table.shape[1] == 1:
        flat, flat_out = table.view(-1), out.view(-1)
        peers.append(spell(TORCH, "index_select(flat)", lambda _, ids: torch.index_select(flat, 0, ids, out=flat_out)))
    places = _sample(len(out))
    is_right = partial(_is_close, out, places, table[id_sets[LAST_CHECKED][places]], 0.0)
    return Case([(table, ids) for ids in id_sets], spell(ROWKIT, "gather", rk.gather), peers, is_right, reset=out.zero_)


def _bag(table: Any, id_sets: Sequence[Any]) -> Case:
    length = min(BAG_LENGTH, len(id_sets[0]))
    bags = [ids.view(-1, length) for ids in id_sets]
    places = _sample(len(bags[0]))
    expected = table[bags[LAST_CHECKED][places]].double().sum(1)
    like = table.new_empty((len(bags[0]), table.shape[1]))
    is_right = partial(_is_close, like, places, expected, _rounding(table, expected))
    ours = spell(ROWKIT, "embedding_bag", rk.embedding_bag)
    return Case([(table, ids) for ids in bags], ours, bag.torch_peers(bags[0]), is_right)


def _index_add(table: Any, id_sets: Sequence[Any]) -> Case:
    terms = inputs.fill(inputs.empty((len(id_sets[0]), table.shape[1]), table.dtype))
    peers = add.torch_peers(table)
    if table.shape[1] == 1:
        flat, flat_terms = table.view(-1), terms.view(-1)
        peers.append(spell(TORCH, "scatter_add_(flat)", lambda ids, _: flat.scatter_add_(0, ids, flat_terms)))
    rows = torch.cat([id_sets[LAST_CHECKED][_sample(len(terms))], _sample(len(table))]).unique()
    initial = inputs.fill(table[rows])
    sums, counts = _sum_terms(rows, id_sets[:CHECKED_CALLS], terms)
    expected = initial.double() + sums
    tolerance = _rounding(table, expected.abs() + counts.sqrt())

    def is_right(result: Any) -> bool:
        # PyTorch may round a 16-bit sum after every term, and rowkit only after each call.
        roundings = CHECKED_CALLS if isinstance(result, rk.Tensor) else counts
        return _is_close(table, rows, expected, roundings * tolerance, result)

    reset = partial(table.index_copy_, 0, rows, initial)
    return Case([(ids, terms) for ids in id_sets], add.in_rowkit(table), peers, is_right, reset=reset)


CASES: dict[str, Callable[[Any, Sequence[Any]], Case]] = {"gather": _gather, "bag": _bag, "index_add": _index_add}


def _sample(count: int) -> Any:
    """Evenly spaced places, with the first and the last."""
    return torch.linspace(0, count - 1, min(count, CHECKED_ROWS), dtype=torch.float64).long()


def _sum_terms(rows: Any, id_sets: Sequence[Any], terms: Any) -> tuple[Any, Any]:
    """For each of the sorted `rows`, the sum of the terms that it is given, and their number."""
    sums, counts = torch.zeros(len(rows), terms.shape[1], dtype=torch.float64), torch.zeros(len(rows))
    for ids in id_sets:
        slots = torch.searchsorted(rows, ids.long()).clamp_(max=len(rows) - 1)
        is_checked = rows[slots] == ids
        sums.index_add_(0, slots[is_checked], terms[is_checked].double())
        counts += slots[is_checked].bincount(minlength=len(rows))
    return sums, counts[:, None]


def _rounding(table: Any, values: Any) -> Any:
    """How far one rounding to the table's type can move `values`. These sums are exact in float32."""
    return torch.finfo(table.dtype).eps * (values.abs() + 1)


def _is_close(like: Any, places: Any, expected: Any, tolerance: Any, result: Any) -> bool:
    actual = torch.from_dlpack(result)
    if like.shape[1] == 1 and actual.ndim == 1:
        actual = actual[:, None]
    if (actual.shape, actual.dtype) != (like.shape, like.dtype):
        return False
    return bool(((actual[places].double() - expected).abs() <= tolerance).all())
