"""Applies `max_rows` to the keys of all ranks together, so that they evict what one table would.

Each step costs one small sum over the ranks. The ages are read only when the limit is passed, which then takes a
sixteenth of `max_rows` new keys to happen again.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rowkit.extend import count_waiting, keyed_ages

from .._bridge import on_stream, to_rowkit, to_torch
from .._keyed import KeyedWeight
from ._ranks import Ranks

# A search over the ranks asks about this many values at once, so eight rounds find any int64.
_PROBES = 256


def evict_together(weights: Sequence[KeyedWeight]) -> None:
    """End a step on these weights. If any is sharded and has a `max_rows`, all its ranks must call this."""
    parties: dict[object, list[tuple[KeyedWeight, Ranks, int]]] = {}
    for weight in weights:
        if weight.ranks is not None and weight.shared_max_rows is not None:
            party = parties.setdefault((weight.ranks.group, weight.device), [])
            party.append((weight, weight.ranks, weight.shared_max_rows))
    for party in parties.values():
        first, ranks, _ = party[0]
        counts = [[len(weight.table), count_waiting(weight.table)] for weight, _, _ in party]
        totals = ranks.sum(torch.tensor(counts, device=first.device)).tolist()
        for (weight, _, max_rows), both in zip(party, totals, strict=True):
            for are_waiting, total in enumerate(both):
                if total > max_rows:
                    _evict_oldest(weight, ranks, bool(are_waiting), total - max_rows * 15 // 16)


def _evict_oldest(weight: KeyedWeight, ranks: Ranks, are_waiting: bool, count: int) -> None:
    """Erase so many of all ranks' stored or waiting keys: the oldest, the smaller key first among equals."""
    with on_stream(weight.device):
        keys, ages = (to_torch(each).to(weight.device) for each in keyed_ages(weight.table, waiting=are_waiting))
        stamps = -ages
        last_stamp, num_older = _select(stamps.sort().values, count, ranks)
        last_key, _ = _select(keys[stamps == last_stamp], count - num_older, ranks)
        weight.table.erase(to_rowkit(keys[(stamps < last_stamp) | ((stamps == last_stamp) & (keys <= last_key))]))


def _select(ascending: Tensor, count: int, ranks: Ranks) -> tuple[int, int]:
    """Return the `count`-th smallest of all ranks' int64 values, from 1, and how many are smaller than that one."""
    low, span, num_below = -(2**63), 2**64, 0
    while span > 1:
        span //= _PROBES
        ends = ascending.new_tensor([low + span * (probe + 1) - 1 for probe in range(_PROBES)])
        totals = ranks.sum(torch.searchsorted(ascending, ends, right=True))
        if passed := int((totals < count).sum()):
            low, num_below = low + span * passed, int(totals[passed - 1])
    return low, num_below
