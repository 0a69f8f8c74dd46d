"""The scatters, segments and `unique`. Each scatter writes every element of `y` where its gather would have read it."""

from functools import partial

import numpy as np

from support.reference.dense import maximum, minimum
from support.reference.dtypes import widen
from support.reference.gathers import gather, gather_elements, gather_nd, places_read
from support.reference.ids import resolve, sum_by_id, turn_numbers, turns

SPELLINGS = {"add": "sum", "mul": "prod"}
FOLDS = {"set": lambda old, new: new, "prod": np.multiply, "min": minimum, "max": maximum}


def fold(start, places, terms, reduce):
    """Folds each of the terms into `start[place]`, from left to right, in the accumulator type."""
    if reduce == "sum":
        return sum_by_id(start, places, terms)
    total, terms = widen(start), widen(terms)
    for turn in turns(places):
        total[places[turn]] = FOLDS[reduce](total[places[turn]], terms[turn])
    return total


def product_grads(dout, start, places, terms):
    """Each term gets the product of all before it, times `dout` and all after it."""
    before, after, terms = widen(start), widen(dout), widen(terms)
    dterms = np.empty_like(terms)
    for turn in turns(places):
        dterms[turn] = before[places[turn]]
        before[places[turn]] *= terms[turn]
    for turn in reversed(turns(places)):
        dterms[turn] *= after[places[turn]]
        after[places[turn]] *= terms[turn]
    return after, dterms


def winners(start, places, terms, reduce):
    """For each place, the term whose value it ends with, or -1 for its own."""
    best, terms, winner = widen(start), widen(terms), np.full(len(start), -1)
    for turn in turns(places):
        old, new = best[places[turn]], terms[turn]
        beats = (new > old if reduce == "max" else new < old) | (np.isnan(new) & ~np.isnan(old))
        won = turn if reduce == "set" else turn[beats]
        best[places[won]], winner[places[won]] = terms[won], won
    return winner


def fold_grads(dout, start, places, terms, reduce):
    if reduce == "sum":
        return dout, dout[places]
    if reduce == "prod":
        return product_grads(dout, start, places, terms)
    winner = winners(start, places, terms, reduce)
    dstart, dterms = dout.copy(), np.zeros_like(terms)
    dterms[winner[winner >= 0]], dstart[winner >= 0] = dout[winner >= 0], 0
    return dstart, dterms


def write(read, x, ids, y, *, reduce="set", **options):
    places = places_read(read, x.shape, ids, **options)
    total = fold(x.ravel(), places[places >= 0], y.ravel()[places >= 0], SPELLINGS.get(reduce, reduce))
    return total.astype(x.dtype).reshape(x.shape)


def write_grads(read, dout, x, ids, y, *, reduce="set", **options):
    places, dy = places_read(read, x.shape, ids, **options), np.zeros(y.size, y.dtype)
    kept = places >= 0
    dx, dy[kept] = fold_grads(dout.ravel(), x.ravel(), places[kept], y.ravel()[kept], SPELLINGS.get(reduce, reduce))
    return dx.astype(x.dtype).reshape(x.shape), dy.reshape(y.shape)


scatter, scatter_grads = partial(write, gather), partial(write_grads, gather)
scatter_elements, scatter_elements_grads = partial(write, gather_elements), partial(write_grads, gather_elements)
scatter_nd, scatter_nd_grads = partial(write, gather_nd), partial(write_grads, gather_nd)


class Segments:
    """The terms of a `segment_reduce`: the segment and the slice of `y` of each id that is not skipped."""

    def __init__(self, y, ids, num_segments, bounds):
        rows = resolve(ids, num_segments, bounds).ravel()
        self.kept = rows < num_segments
        self.rows = rows[self.kept]
        self.terms = y.reshape(ids.size, *y.shape[ids.ndim :])[self.kept]
        self.start = np.zeros((num_segments, *y.shape[ids.ndim :]), y.dtype)
        self.firsts = np.flatnonzero(turn_numbers(self.rows) == 0)

    def divided(self, sums):
        counts = np.maximum(np.bincount(self.rows, minlength=len(sums)), 1)
        return (sums.T / counts.astype(sums.dtype)).T

    def first_terms(self):
        start = self.start.copy()
        start[self.rows[self.firsts]] = self.terms[self.firsts]
        return start


def segment_reduce(y, ids, num_segments, *, reduce="sum", bounds="raise"):
    segments = Segments(y, ids, num_segments, bounds)
    if reduce in ("min", "max"):
        return fold(segments.first_terms(), segments.rows, segments.terms, reduce).astype(y.dtype)
    sums = sum_by_id(segments.start, segments.rows, segments.terms)
    return (segments.divided(sums) if reduce == "mean" else sums).astype(y.dtype)


def segment_reduce_grads(dout, y, ids, num_segments, *, reduce="sum", bounds="raise"):
    segments = Segments(y, ids, num_segments, bounds)
    if reduce in ("min", "max"):
        # A scatter into each segment's first term, which then takes the share of the start.
        dstart, dterms = scatter_grads(dout, segments.first_terms(), segments.rows, segments.terms, reduce=reduce)
        dterms[segments.firsts] = dstart[segments.rows[segments.firsts]]
    else:
        dterms = (segments.divided(widen(dout)) if reduce == "mean" else dout)[segments.rows]
    dy = np.zeros((ids.size, *y.shape[ids.ndim :]), y.dtype)
    dy[segments.kept] = dterms
    return (dy.reshape(y.shape),)


def unique(x, *, return_inverse=False, return_counts=False, sorted=True):
    """The first of equal values, such as the two zeros, stands for them."""
    _, firsts, inverse, counts = np.unique(widen(x).ravel(), True, True, True)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    values, inverse = x.ravel()[firsts[order]], np.argsort(order)[inverse].reshape(x.shape)
    extras = [inverse] * return_inverse + [counts[order]] * return_counts
    return (values, *extras) if extras else values
