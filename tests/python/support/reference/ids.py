"""What ids name, and the order in which the terms of one destination are taken."""

import numpy as np

from support.reference.dtypes import is_float, widen

RUN = 256


def resolve(ids, n, bounds, offset=0):
    """The row that each id names, worked out in Python's unbounded integers. A skipped id gives `n`."""
    rows = ids.ravel().astype(object) - offset
    if bounds == "signed":
        rows = np.where(rows < 0, rows + n, rows)
    if bounds == "clip":
        rows = np.minimum(np.maximum(rows, 0), n - 1)
    outside = (rows < 0) | (rows >= n)
    if bounds != "skip" and outside.any():
        raise IndexError(ids.ravel()[outside][0])
    return np.where(outside, n, rows).astype("int64").reshape(ids.shape)


def turn_numbers(rows):
    """0 for the first term of each destination, 1 for its second, and so on."""
    order = np.argsort(rows, kind="stable")
    ascending, turns = rows[order], np.empty(len(rows), "int64")
    turns[order] = np.arange(len(rows)) - np.searchsorted(ascending, ascending)
    return turns


def turns(rows):
    """The positions of all first terms, then of all second terms, and so on. No turn has a destination twice."""
    numbers = turn_numbers(rows)
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def sum_by_id(start, rows, terms):
    """`start[rows] += terms` in rowkit's order, in the accumulator type. `np.add.at` adds from left to right."""
    first, terms = widen(start), widen(terms)
    if not is_float(first.dtype):
        np.add.at(first, rows, terms)
        return first
    runs = turn_numbers(rows) // RUN
    np.add.at(first, rows[runs == 0], terms[runs == 0])
    total = first.astype("float64")
    for run in range(1, runs.max(initial=0) + 1):
        chosen = runs == run
        hot, slots = np.unique(rows[chosen], return_inverse=True)
        partial = np.zeros((len(hot), *start.shape[1:]), first.dtype)
        np.add.at(partial, slots, terms[chosen])
        total[hot] += partial
    return total.astype(first.dtype)
