"""The uses of ids and the cases of `embedding_features`, whose reference is its features' lookups and bags."""

from dataclasses import replace
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, FLOATS, LAYOUTS
from support.cases.case import Case, label
from support.cases.use import Use

ROWS = (7, 300, 40, 1, 5000)


def uses():
    def run(x, ids, y, **options):
        return rk.embedding_features([x, x], [ids, ids[:, None]], modes=[None, "mean"], **options)

    def expect(x, ids, y, **options):
        return np.tile(reference.embedding_lookup(x, ids, **options), 2)

    yield "embedding_features", Use(run, expect, BOUNDS)


def tables(rng, widths, dtype):
    return [arrays.values(rng, (rows, width), dtype) for rows, width in zip(ROWS, widths, strict=False)]


def of_a_matrix(batch, widths, dtype="float32", id_dtype="int64", bounds="raise"):
    def make(rng):
        columns = [arrays.ids(rng, (batch,), rows, bounds, id_dtype) for rows in ROWS[: len(widths)]]
        return [np.stack(columns, axis=1), *tables(rng, widths, dtype)]

    def expect(ids, *given):
        return np.hstack(
            [reference.embedding_lookup(x, own, bounds=bounds) for x, own in zip(given, ids.T, strict=True)]
        )

    return Case(
        label("embedding_features", dtype, id_dtype, batch, widths, bounds=bounds),
        make,
        lambda ids, *given: rk.embedding_features(given, ids, bounds=bounds),
        expect,
    )


def of_bags(batch, dtype):
    def make(rng):
        offsets = np.r_[0, np.sort(rng.integers(0, 3 * batch + 1, batch - 1)), 3 * batch]
        ids = arrays.ids(rng, (3 * batch,), ROWS[0]), arrays.ids(rng, (batch, 4), ROWS[1])
        return [*tables(rng, (5, 33), dtype), *ids, offsets, arrays.values(rng, (3 * batch,), dtype)]

    def run(a, b, flat, square, offsets, weights):
        return rk.embedding_features(
            [a, b, a, b],
            [flat, square, flat, square],
            offsets=[offsets, None, offsets, None],
            weights=[weights, None, None, None],
            modes=["sum", "max", "mean", "sqrtn"],
            padding_ids=[None, None, 2, None],
        )

    def expect(a, b, flat, square, offsets, weights):
        return np.hstack(
            [
                reference.embedding_bag(a, flat, offsets, weights=weights),
                reference.embedding_bag(b, square, mode="max"),
                reference.embedding_bag(a, flat, offsets, mode="mean", padding_id=2),
                reference.embedding_bag(b, square, mode="sqrtn"),
            ]
        )

    return Case(label("embedding_features", "bags", dtype, batch), make, run, expect)


def cases():
    for dtype in FLOATS:
        yield of_a_matrix(23, (16, 3, 1, 70), dtype)
        yield of_bags(19, dtype)
    for id_dtype, bounds in product(("int32", "uint64"), BOUNDS):
        yield of_a_matrix(9, (4, 2), id_dtype=id_dtype, bounds=bounds)
    for layout in LAYOUTS[1:]:
        yield replace(of_a_matrix(9, (4, 6)), layout=layout)
    yield of_a_matrix(9, (3, 5), "int16")
    yield of_a_matrix(0, (4, 2))
    yield of_a_matrix(5, (4, 0, 2))
    yield of_a_matrix(3000, (16, 16, 8, 16, 300))
    yield of_bags(3000, "float32")
