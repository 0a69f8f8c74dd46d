"""Cases of matmul, with a reference that follows its order of sums bit for bit."""

import operator
from dataclasses import replace
from itertools import product

import numpy as np

import rowkit as rk
from support import reference
from support.arrays import DTYPES, FLOATS, LAYOUTS
from support.cases.dense import dense

RUN = 256
SHAPES = [
    ((7,), (7,)),
    ((7,), (7, 5)),
    ((5, 7), (7,)),
    ((7,), (2, 3, 7, 5)),
    ((2, 3, 5, 7), (7,)),
    ((2, 3, 5, 7), (7, 4)),
    ((5, 7), (3, 7, 4)),
    ((3, 5, 7), (3, 7, 4)),
    ((2, 1, 5, 7), (3, 7, 4)),
    ((3, 1, 7), (1, 7, 4)),
    ((2, 1) * 4, (1, 2) * 4),
    ((0, 7), (7, 4)),
    ((5, 0), (0, 4)),
    ((0, 5, 7), (7, 4)),
]
# Rows, depth and columns: on both sides of a tile, a panel, a run and a block, and with few results of long sums.
SIZES = [
    (1, 1, 1),
    (2, 256, 64),
    (9, 257, 83),
    (250, 5, 150),
    (70, 1, 33),
    (131, 70, 1),
    (37, 300, 3),
    (1, 600, 130),
    (3, 9000, 5),
]


def fused_multiply_add(a, b, c):
    """In float32. The product is exact in float64, and a sum that is rounded to an odd last bit there rounds again as
    the exact sum would."""
    exact = a.astype("float64") * b
    total = exact + c
    part = total - exact
    error = (exact - (total - part)) + (c - part)
    is_moved = np.isfinite(total) & (error != 0) & (total.view("int64") % 2 == 0)
    return np.where(is_moved, np.nextafter(total, np.copysign(np.inf, error)), total).astype("float32")


def matmul(a, b):
    dtype = reference.promote(a.dtype, b.dtype)
    if not reference.is_float(dtype) or dtype == "float64":
        return np.asarray(np.matmul(a.astype(dtype), b.astype(dtype)))
    left, right = a.astype("float32"), b.astype("float32")
    shape = np.matmul(left, right).shape
    left, right = left[None] if a.ndim == 1 else left, right[:, None] if b.ndim == 1 else right
    total = np.zeros_like(np.matmul(left, right))
    for first in range(0, a.shape[-1], RUN):
        sums = np.zeros_like(total)
        for k in range(first, min(first + RUN, a.shape[-1])):
            sums = fused_multiply_add(left[..., :, k, None], right[..., None, k, :], sums)
        total += sums
    return reference.cast(total.reshape(shape), dtype)


def case(shapes, dtypes=("float32", "float32"), kind="normal"):
    slack = 4 * shapes[0][-1] if "float64" in dtypes else 0
    return dense("matmul", operator.matmul, matmul, shapes, dtypes, kind, slack)


def with_transposed_weight(shapes, dtype):
    slack = 4 * shapes[0][-1] if dtype == "float64" else 0

    def run(x, weight):
        return x @ rk.transpose(weight)

    return dense("matmul-by-transpose", run, lambda x, weight: matmul(x, weight.T), shapes, [dtype] * 2, slack=slack)


def cases():
    yield from map(case, SHAPES)
    for (rows, depth, columns), layout in product(SIZES, (None, "transposed")):
        yield replace(case(((rows, depth), (depth, columns))), layout=layout)
    for dtype in DTYPES:
        yield case(((13, 9), (9, 70)), (dtype, dtype))
    for dtype in FLOATS:
        yield case(((2, 1, 20, 270), (3, 270, 2)), (dtype, dtype))
        yield with_transposed_weight(((2, 5, 21), (70, 21)), dtype)
    for dtype in ("int8", "float16"):
        yield case(((2, 3000), (3000, 17)), (dtype, dtype), "ties")
    for dtypes in (("float16", "bfloat16"), ("float32", "float64"), ("int32", "float16"), ("uint8", "uint64")):
        yield case(((7, 9), (9, 5)), dtypes, "positive")
    for kind in ("special", "zeros", "subnormal"):
        yield case(((13, 3), (3, 19)), kind=kind)
    for layout in LAYOUTS[1:]:
        yield replace(case(((3, 17, 18), (18, 19))), layout=layout)
