"""Cases of `gather` and `embedding_lookup`."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, DTYPES, FLOATS, INTEGERS, LAYOUTS, WIDTHS
from support.cases.case import Case, label


def read(op, shape, ids_shape, data="float32", id_dtype="int64", kind="normal", pattern=None, **options):
    n = shape[options.get("axis", 0)]

    def make(rng):
        if pattern:
            ids = arrays.patterned_ids(rng, pattern, *ids_shape, n)
        else:
            ids = arrays.ids(rng, ids_shape, n, options.get("bounds", "raise"), id_dtype)
        if "offset" in options:
            ids = ids + np.array(options["offset"]).astype(id_dtype)
        return arrays.values(rng, shape, data, kind), ids

    return Case(
        label(op, data, shape, id_dtype, ids_shape, kind, pattern, **options),
        make,
        partial(getattr(rk, op), **options),
        partial(getattr(reference, op), **options),
        wrt=() if data == "bool" else (0,),
        expect_grads=partial(getattr(reference, f"{op}_grads"), **options),
        smooth=data == "float64" and kind == "normal" and "dtype" not in options,
        takes_out=True,
    )


gather = partial(read, "gather")
lookup = partial(read, "embedding_lookup")


def broadcast(case):
    """The case with a table and ids whose first axis has a stride of 0."""
    return replace(
        case, name=f"{case.name}-broadcast", make=lambda rng: [np.broadcast_to(a[:1], a.shape) for a in case.make(rng)]
    )


def gather_cases():
    for dtype, axis in product(DTYPES, (0, 1)):
        yield gather((9, 21), (37,), dtype, axis=axis, bounds="skip")
    for id_dtype, bounds, axis in product(INTEGERS, BOUNDS, (0, 1)):
        yield gather((11, 7), (35,), id_dtype=id_dtype, axis=axis, bounds=bounds)
    for id_dtype in ("int8", "uint8"):
        yield gather((300, 3), (70,), id_dtype=id_dtype, bounds="signed")
    for width, dtype in product(WIDTHS, ("uint8", "float32")):
        yield gather((13, width), (70,), dtype)
    for axis, ids_shape in product((0, 1, 2, -1, -3), ((), (6,), (2, 1, 3))):
        yield gather((4, 5, 3), ids_shape, "float64", axis=axis)
    for (axis, batch_dims), bounds in product(((1, 1), (2, 1), (3, 1), (2, 2), (-1, 2)), BOUNDS):
        yield gather((2, 3, 5, 4), (2, 3, 7), "float64", axis=axis, batch_dims=batch_dims, bounds=bounds)
    yield gather((4, 6), (4,), axis=1, batch_dims=1)
    yield gather((3, 2, 5), (3, 900), axis=1, batch_dims=1)
    yield gather((9,), ())
    yield gather((2,) * 8, (3,), axis=5)
    yield gather((5,), (2, 1) * 4)
    for dtype in ("int8", "float16", "float32", "float64"):
        yield gather((50,), (333,), dtype, bounds="signed")
    for layout, axis in product(LAYOUTS[1:], (0, 1, 2)):
        yield replace(gather((5, 6, 19), (3, 7), axis=axis), layout=layout)
    for layout in LAYOUTS[1:]:
        yield replace(gather((3, 6, 5), (3, 4), "bfloat16", "int16", axis=1, batch_dims=1), layout=layout)
    yield broadcast(gather((5, 17), (3, 4)))
    yield broadcast(gather((5, 17), (3, 4), axis=1))
    for dtype, kind in product(FLOATS, ("zeros", "special")):
        yield gather((9, 17), (20,), dtype, kind=kind)
    for dtype, bounds in product(("float16", "float32", "int32"), BOUNDS):
        yield gather((9, 5), (4, 6), dtype, bounds=bounds, sparse_grad=True)
    yield gather((9, 5), (4,), axis=1, sparse_grad=True)
    yield gather((9, 5), (4,), axis=-2, sparse_grad=True)
    for count, axis in product((256, 257, 513), (0, 1)):
        yield gather((5, 17), (count,), pattern="equal", axis=axis)


def empty_cases():
    yield gather((5, 3), (0,))
    yield gather((5, 3), (2, 0), axis=1)
    yield gather((5, 0), (4,))
    yield gather((0, 5), (4,), axis=1)
    yield gather((0, 3), (0,))
    yield gather((0, 3), (4,), bounds="skip")
    yield gather((3, 0), (4,), axis=1, bounds="skip")
    yield gather((0, 5, 2), (0, 3), axis=1, batch_dims=1)
    yield lookup((5, 3), (0,))
    yield lookup((5, 0), (4,))
    yield lookup((0, 3), (4,), bounds="skip")


def lookup_cases():
    for dtype in DTYPES:
        yield lookup((9, 17), (3, 5), dtype)
    for table, result in product(FLOATS, FLOATS):
        yield lookup((9, 37), (14,), table, kind="special", dtype=result, bounds="skip")
    for offset, bounds in product((7, -7, 2**40), BOUNDS):
        yield lookup((9, 4), (25,), "float64", offset=offset, bounds=bounds)
    for id_dtype in INTEGERS:
        yield lookup((9, 4), (25,), id_dtype=id_dtype, offset=100, bounds="clip")
    yield lookup((9,), (12,))
    yield lookup((9, 2, 3), (4, 2))
    yield lookup((9, 3), ())
    for layout in LAYOUTS[1:]:
        yield replace(lookup((9, 19), (4, 5), "float16", "int32", dtype="float32"), layout=layout)


def large_cases():
    yield gather((5000, 64), (36_000,), pattern="zipf")
    yield gather((3000, 129), (9000,), "float16", "int32", bounds="skip")
    yield gather((70_000, 3), (70_000,), bounds="signed")
    yield gather((4096,), (200_000,), id_dtype="int32")
    yield gather((500, 700), (1100,), axis=1, bounds="skip")
    yield gather((16, 200, 33), (400,), axis=1)
    yield gather((40, 100, 17), (40, 300), axis=1, batch_dims=1, bounds="clip")
    yield gather((3, 200_001), (5,))
    yield replace(gather((300, 1001), (9000,)), wrt=(), smooth=False)
    yield lookup((2000, 100), (12_000,), "bfloat16", dtype="float32", offset=50, bounds="skip")


def cases():
    return [*gather_cases(), *empty_cases(), *lookup_cases(), *large_cases()]
