"""Cases of `unique`."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import DTYPES, FLOATS, INTEGERS, LAYOUTS
from support.cases.case import Case, label


def case_of(name, make, **options):
    given = {"return_inverse": True, "return_counts": True} | options
    run, expect = partial(rk.unique, **given), partial(reference.unique, **given)
    return Case(label("unique", name, **options), lambda rng: [make(rng)], run, expect)


def unique(shape, data="int64", kind="normal", **options):
    """Elements are drawn from a pool of half their number, so many repeat."""

    def make(rng):
        pool = arrays.values(rng, (np.prod(shape, dtype=int) // 2 + 1,), data, kind)
        return pool[rng.integers(0, len(pool), shape)]

    return case_of(label(data, shape, kind), make, **options)


def spanning(count, low, high, data="int64", **options):
    """Integers whose least is `low` and whose greatest is `high`."""

    def make(rng):
        x = rng.integers(low, high, count, data, endpoint=True)
        x[rng.choice(count, 4, replace=False)] = np.array([low, high, high, low], data)
        return x

    return case_of(label(data, count, low=low, high=high), make, **options)


def cases():
    for dtype, is_sorted in product(DTYPES, (True, False)):
        yield unique((7, 19), dtype, sorted=is_sorted)
    for dtype, kind, is_sorted in product(FLOATS, ("zeros", "special", "subnormal"), (True, False)):
        yield unique((200,), dtype, kind, sorted=is_sorted)
    for inverse, counts, is_sorted in product((False, True), repeat=3):
        yield unique((30,), return_inverse=inverse, return_counts=counts, sorted=is_sorted)
    for shape, is_sorted in product(((), (0,), (3, 0), (1,), (40,), (41,), (2,) * 8), (True, False)):
        yield unique(shape, "int32", sorted=is_sorted)
    for layout in LAYOUTS[1:]:
        yield replace(unique((5, 19), "int16", "ties", sorted=False), layout=layout)
    # A bitmap serves integers that span less than 64 times their number.
    for dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        yield spanning(100, low, low + 200, dtype)
        yield spanning(100, high - 200, high, dtype)
        yield spanning(100, low, high, dtype, sorted=False)
    for span in (0, 63, 64, 6399, 6400):
        yield spanning(100, -50, span - 50)
    # Threads take a part for each 65,536 elements.
    yield spanning(131_071, -9000, 9000, "int32")
    yield spanning(131_073, 0, 1_000_000)
    yield spanning(200_003, 0, 5000, "uint16", sorted=False)
    yield unique((131_075,), "float32", "special")
    yield unique((40_000,), "uint64", sorted=False)
    yield unique((40_000,), "float64")
