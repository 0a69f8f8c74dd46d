"""The reference, the uses of ids and the cases of `one_hot`."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays
from support.arrays import BOUNDS, DTYPES, INTEGERS, LAYOUTS, WIDTHS
from support.cases.case import Case, label
from support.cases.use import op_uses
from support.reference import cast, resolve


def one_hot_reference(ids, depth, on_value=1, off_value=0, *, axis=-1, dtype="float32", bounds="raise"):
    hot = resolve(ids, depth, bounds)[..., None] == np.arange(depth)
    return np.moveaxis(np.where(hot, cast(on_value, dtype), cast(off_value, dtype)), -1, axis)


def uses():
    yield from op_uses(
        "one_hot", "one_hot", lambda x, ids, y: {"ids": ids, "depth": len(x)}, op_reference=one_hot_reference
    )


def one_hot(ids_shape, depth, id_dtype="int64", **options):
    return Case(
        label("one_hot", id_dtype, ids_shape, depth=depth, **options),
        lambda rng: [arrays.ids(rng, ids_shape, depth, options.get("bounds", "raise"), id_dtype)],
        partial(rk.one_hot, depth=depth, **options),
        partial(one_hot_reference, depth=depth, **options),
        takes_out=True,
    )


def with_tensor_values(dtype):
    return Case(
        label("one_hot", dtype, "tensor-values"),
        lambda rng: [arrays.ids(rng, (9,), 5), arrays.values(rng, (), dtype), arrays.values(rng, (), dtype)],
        lambda ids, on, off, **out: rk.one_hot(ids, 5, on, off, dtype=dtype, **out),
        lambda ids, on, off: one_hot_reference(ids, 5, on, off, dtype=dtype),
        takes_out=True,
    )


def cases():
    for dtype in DTYPES:
        yield one_hot((23,), 7, dtype=dtype)
        yield one_hot((3, 5), 7, dtype=dtype, axis=1, on_value=0, off_value=1)
        yield with_tensor_values(dtype)
    for id_dtype, bounds in product(INTEGERS, BOUNDS):
        yield one_hot((35,), 6, id_dtype, bounds=bounds)
    for axis, bounds in product((0, 1, 2, -2, -3), ("raise", "skip")):
        yield one_hot((4, 5), 3, axis=axis, bounds=bounds)
    for depth in WIDTHS:
        yield one_hot((37,), depth, on_value=0.9, off_value=0.1, bounds="skip")
    yield one_hot((9,), 300, "int8", bounds="signed")
    yield one_hot((9,), 4, on_value=float("nan"), off_value=-0.0)
    yield one_hot((9,), 4, dtype="float64", on_value=0.1, off_value=float("-inf"))
    yield one_hot((9,), 4, dtype="int64", on_value=2**63 - 1, off_value=-(2**53) - 1)
    yield one_hot((9,), 4, dtype="uint64", on_value=2**64 - 1, off_value=2**53 + 1)
    for layout in LAYOUTS[1:]:
        yield replace(one_hot((4, 5), 6, "int32"), layout=layout)
    yield one_hot((), 4)
    yield one_hot((2,) * 7, 3, axis=3)
    yield one_hot((0,), 4)
    yield one_hot((3, 0), 4, axis=1)
    yield one_hot((5,), 0, bounds="skip")
    yield one_hot((9000,), 1001, bounds="skip")
    yield one_hot((140_000,), 16, off_value=-1)
    yield one_hot((70_000,), 3, dtype="float16", on_value=2, off_value=0.5)
    yield one_hot((30, 700), 50, axis=1, bounds="signed")
    yield one_hot((3,), 400_001)
