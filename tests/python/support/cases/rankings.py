"""Cases of top_k."""

from dataclasses import replace
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import DTYPES, FLOATS, LAYOUTS
from support.cases.case import Case, label


def top_k(x, k, axis):
    # NumPy sorts NaN last, and gives all NaNs one rank.
    ranks = np.unique(reference.widen(x), return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks, axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def case(shape, k, axis=-1, dtype="float32", kind="normal"):
    return Case(
        label("top_k", dtype, shape, kind, k=k, axis=axis),
        lambda rng: [arrays.values(rng, shape, dtype, kind)],
        lambda x: rk.top_k(x, k, axis),
        lambda x: top_k(x, k, axis),
    )


def with_gradient(shape, k, axis):
    return Case(
        label("top_k-values", shape, k=k, axis=axis),
        lambda rng: [arrays.values(rng, shape, "float64")],
        lambda x: rk.top_k(x, k, axis)[0],
        lambda x: top_k(x, k, axis)[0],
        wrt=(0,),
        smooth=True,
    )


def cases():
    for dtype, k in product(DTYPES, (3, 270)):
        yield case((2, 300), k, dtype=dtype)
    for kind, k in product(("ties", "zeros", "special"), (1, 20, 100, 1100)):
        yield case((3, 1100), k, kind=kind)
    for dtype in FLOATS:
        yield case((3, 70), 5, dtype=dtype, kind="special")
    for axis in (0, 1, -1):
        yield case((4, 5, 19), 4, axis)
        yield with_gradient((4, 5, 19), 2, axis)
    for layout in LAYOUTS[1:]:
        yield replace(case((5, 19), 3), layout=layout)
    yield from (case((3, 4), 0), case((0, 4), 2), case((3, 0), 0), case((1,), 1))
    yield from (case((300, 200), 10), case((30_000,), 1500), case((30_000,), 2))
