"""Applies `max_rows` to the keys of all ranks together, so that they evict what one table would.

It follows the step's writes, so it takes no memory beyond a few short lists. The ages are read only when the limit is
passed, which then takes a sixteenth of `max_rows` new keys to happen again.
"""

import bisect
from collections.abc import Callable, Sequence

import rowkit as rk
from rowkit.extend import count_oldest, count_waiting, erase_oldest

# A search over the ranks asks about this many places at once.
PROBES = 256

# Gives the sum of every rank's numbers.
Summing = Callable[[Sequence[int]], list[int]]


def count_keys(table: rk.KeyedTable) -> tuple[int, int]:
    """The numbers of stored and of waiting keys."""
    return len(table), count_waiting(table)


def evict_together(limited: Sequence[tuple[rk.KeyedTable, int]], sum_over_ranks: Summing) -> None:
    """End a step on this rank's part of some tables, each given with the `max_rows` of the whole."""
    totals = iter(sum_over_ranks([count for table, _ in limited for count in count_keys(table)]))
    for table, max_rows in limited:
        for are_waiting in (False, True):
            if (total := next(totals)) > max_rows:
                cutoff = _find_cutoff(table, are_waiting, total - max_rows * 15 // 16, sum_over_ranks)
                erase_oldest(table, cutoff, waiting=are_waiting)


def _cutoff_at(place: int) -> tuple[int, int]:
    """The age and the key at a place in the order of eviction, which is `key + 2**63 - age * 2**64`."""
    return -(place >> 64), place % 2**64 - 2**63


def _find_cutoff(table: rk.KeyedTable, are_waiting: bool, count: int, sum_over_ranks: Summing) -> tuple[int, int]:
    """Return the cutoff that covers so many of all ranks' keys: the oldest, the smaller key first among equals."""
    # Each round reads every key's age. Ages are small, so the first round only finds the nearest power of two.
    low, *places = *(-(2**bits) * 2**64 for bits in range(62, -1, -1)), 2**64 - 1
    while True:
        totals = sum_over_ranks(count_oldest(table, list(map(_cutoff_at, places)), waiting=are_waiting))
        at = bisect.bisect_left(totals, count, hi=len(totals) - 1)
        low, high = places[at - 1] if at else low, places[at]
        if totals[at] == count or high - low <= 1:
            return _cutoff_at(high)
        places = [low + (high - low) * (probe + 1) // PROBES for probe in range(PROBES)]
