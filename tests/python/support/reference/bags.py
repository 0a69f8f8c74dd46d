"""`embedding_bag`."""

import numpy as np

from support.reference.dtypes import accumulator, cast, widen
from support.reference.ids import resolve, sum_by_id
from support.reference.rows import Rows, coalesce


class Bags:
    """The terms of an `embedding_bag`: the bag, row and weight of each id that is neither padding nor skipped."""

    def __init__(self, table, ids, offsets, weights, padding_id, bounds):
        lengths = np.full(len(ids), ids.shape[1]) if offsets is None else np.diff(offsets.astype("int64"))
        self.count = len(lengths)
        self.dtype = accumulator(table.dtype)
        positions = np.flatnonzero(ids.ravel().astype(object) != padding_id)
        rows = resolve(ids.ravel()[positions], len(table), bounds)
        self.positions = positions[rows < len(table)]
        self.rows = rows[rows < len(table)]
        self.bags = np.repeat(np.arange(self.count), lengths)[self.positions]
        weights = np.ones(ids.shape) if weights is None else weights
        self.weights = weights.ravel()[self.positions, None].astype(self.dtype)
        self.values = widen(table[self.rows])

    def sum(self, terms):
        return sum_by_id(np.zeros((self.count, terms.shape[1]), terms.dtype), self.bags, terms)

    def divisors(self, mode):
        return self.sum(self.weights) if mode == "mean" else np.sqrt(self.sum(self.weights * self.weights))

    def winners(self):
        """For each bag that has terms, the term that holds each column's first maximum (or first NaN)."""
        for bag in np.unique(self.bags):
            terms = np.flatnonzero(self.bags == bag)
            yield bag, terms[np.argmax(self.values[terms], axis=0)]


def divide_or_zero(a, b):
    return np.where(b == 0, 0, a / np.where(b == 0, 1, b))


def embedding_bag(table, ids, offsets=None, *, mode="sum", weights=None, padding_id=None, bounds="raise", dtype=None):
    bags = Bags(table, ids, offsets, weights, padding_id, bounds)
    if mode == "max":
        out = np.zeros((bags.count, table.shape[1]), bags.dtype)
        for bag, terms in bags.winners():
            out[bag] = bags.values[terms, np.arange(table.shape[1])]
    else:
        out = bags.sum(bags.values * bags.weights)
    if mode in ("mean", "sqrtn"):
        out = divide_or_zero(out, bags.divisors(mode))
    return cast(out, dtype or table.dtype)


def embedding_bag_grads(
    dout, table, ids, offsets=None, *, mode="sum", weights=None, padding_id=None, bounds="raise", dtype=None
):
    bags = Bags(table, ids, offsets, weights, padding_id, bounds)
    dsum = dout.astype(bags.dtype)
    if mode in ("mean", "sqrtn"):
        dsum = divide_or_zero(dsum, bags.divisors(mode))
    if mode == "max":
        terms = np.zeros(bags.values.shape, bags.dtype)
        for bag, winners in bags.winners():
            terms[winners, np.arange(table.shape[1])] = dsum[bag]
    else:
        terms = dsum[bags.bags] * bags.weights
    dtable = coalesce(Rows(bags.rows, terms, table.shape))
    if weights is None:
        return (dtable,)

    # The quotient rule: a weight moves the sum by its row, and the divisor by 1 ("mean") or weight / divisor ("sqrtn").
    slopes = bags.values.astype("float64")
    if mode in ("mean", "sqrtn"):
        divisors = bags.divisors(mode)[bags.bags]
        out = divide_or_zero(bags.sum(slopes * bags.weights)[bags.bags], divisors)
        slopes = slopes - out * (1 if mode == "mean" else divide_or_zero(bags.weights, divisors))
    dweights = np.zeros(ids.size)
    dweights[bags.positions] = (dsum[bags.bags] * slopes).sum(axis=1)
    return dtable, cast(dweights.reshape(ids.shape), weights.dtype)
