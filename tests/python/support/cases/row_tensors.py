"""Cases of RowTensor's methods and operators."""

from dataclasses import replace
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import FLOATS, INTEGERS, LAYOUTS
from support.cases.case import Case, label
from support.reference import Rows


def scaled(function, scalar):
    return lambda r: r._replace(values=reference.arithmetic(function, r.values, np.array(scalar, r.values.dtype)))


def doubled(r):
    return Rows(np.concatenate([r.indices, r.indices]), np.concatenate([r.values, r.values]), r.dense_shape)


OPS = {
    "coalesce": (lambda r: r.coalesce(), reference.coalesce),
    "to_dense": (lambda r: r.to_dense(), reference.to_dense),
    "plus-rows": (lambda r: r + r, doubled),
    "plus-tensor": (lambda r, t: r + t, lambda r, t: reference.index_add(t, r.indices, r.values)),
    "times": (lambda r: r * 0.1, scaled(np.multiply, 0.1)),
    "over": (lambda r: r / 3, scaled(np.divide, 3)),
    "negative": (lambda r: -r, lambda r: r._replace(values=-r.values)),
}


def rows(op, shape, count, data="float32", id_dtype="int64", kind="normal", pattern=None):
    run, expect = OPS[op]

    def make(rng):
        if pattern == "hot":
            ids = arrays.hot_ids(rng, shape[0], count)
        elif pattern:
            ids = arrays.patterned_ids(rng, pattern, count, shape[0])
        else:
            ids = arrays.ids(rng, (count,), shape[0], dtype=id_dtype)
        dense = [arrays.values(rng, shape, data, kind)] if op == "plus-tensor" else []
        return ids, arrays.values(rng, (len(ids), *shape[1:]), data, kind), *dense

    return Case(
        label("rows", op, data, shape, id_dtype, count, kind, pattern),
        make,
        lambda ids, values, *dense: run(rk.RowTensor(ids, values, shape), *dense),
        lambda ids, values, *dense: expect(Rows(ids.astype("int64"), values, shape), *dense),
    )


def cases():
    for op, dtype in product(OPS, FLOATS):
        yield rows(op, (12, 19), 25, dtype)
    for op in OPS:
        yield rows(op, (12, 3), 0)
        yield rows(op, (12,), 25)
        yield rows(op, (12, 2, 3), 25, kind="zeros")
    for op, dtype in product(("coalesce", "to_dense"), INTEGERS):
        yield rows(op, (12, 19), 25, dtype)
        yield rows(op, (12, 3), 25, id_dtype=dtype)
    for op, terms in product(("coalesce", "to_dense", "plus-tensor"), (256, 257, 513)):
        yield rows(op, (9, 17), terms, pattern="hot")
    for dtype in FLOATS:
        yield rows("coalesce", (9, 1), 900, dtype, pattern="hot")
    for layout in LAYOUTS[1:]:
        yield replace(rows("coalesce", (12, 19), 25), layout=layout)
    yield rows("coalesce", (12, 0), 25)
    yield rows("coalesce", (0, 3), 0)
    # The width of the ids and their number decide how they are sorted.
    for bits, count in product((8, 11, 16, 17, 22, 31, 33, 48, 60), (30, 3000)):
        yield rows("coalesce", (2**bits + 1, 1), count)
    for pattern in ("zipf", "sorted", "distinct"):
        yield rows("coalesce", (40_000, 17), 30_000, pattern=pattern)
    yield rows("coalesce", (2**40, 2), 100_000)
