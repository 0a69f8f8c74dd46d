"""Cases of `gather_elements` and `gather_nd`."""

from dataclasses import replace
from functools import partial
from itertools import product

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, DTYPES, INTEGERS, LAYOUTS
from support.cases.case import Case, label
from support.cases.gathers import broadcast


def read(op, shape, ids_shape, data="float32", id_dtype="int64", kind="normal", **options):
    def make(rng):
        bounds = options.get("bounds", "raise")
        if op == "gather_nd":
            ids = arrays.id_tuples(rng, ids_shape, shape[options.get("batch_dims", 0) :], bounds, id_dtype)
        else:
            ids = arrays.ids(rng, ids_shape, shape[options.get("axis", 0)], bounds, id_dtype)
        return arrays.values(rng, shape, data, kind), ids

    return Case(
        label(op, data, shape, id_dtype, ids_shape, kind, **options),
        make,
        partial(getattr(rk, op), **options),
        partial(getattr(reference, op), **options),
        wrt=() if data == "bool" else (0,),
        expect_grads=partial(getattr(reference, f"{op}_grads"), **options),
        smooth=data == "float64" and kind == "normal",
        takes_out=True,
    )


elements = partial(read, "gather_elements")
tuples = partial(read, "gather_nd")


def element_cases():
    for dtype in DTYPES:
        yield elements((9, 21), (13, 21), dtype, bounds="skip")
    for id_dtype, bounds in product(INTEGERS, BOUNDS):
        yield elements((5, 11), (4, 17), id_dtype=id_dtype, axis=1, bounds=bounds)
    for axis, ids_shape in product((0, 1, 2, -1, -3), ((4, 5, 3), (2, 3, 2))):
        yield elements((4, 5, 3), ids_shape, "float64", axis=axis)
    for layout, axis in product(LAYOUTS[1:], (0, 2)):
        yield replace(elements((5, 6, 19), (4, 5, 7), id_dtype="int16", axis=axis), layout=layout)
    for count in (127, 128, 129, 900):
        yield elements((3,), (count,), bounds="signed")
    yield elements((1, 3), (257, 3))
    yield elements((300, 3), (70, 2), id_dtype="int8", bounds="signed")
    yield elements((3,) * 8, (2,) * 8, axis=5)
    yield elements((9, 17), (20, 17), kind="special")
    yield elements((9, 17), (20, 17), "float16", kind="zeros")
    yield broadcast(elements((5, 17), (3, 4), axis=1))
    yield elements((5, 3), (0, 3))
    yield elements((5, 3), (2, 0))
    yield elements((0, 3), (0, 7), axis=1)
    yield elements((0, 3), (4, 3), bounds="skip")
    yield elements((300, 250), (290, 131), id_dtype="int32", axis=1, bounds="skip")
    yield elements((40, 30, 50), (37, 29, 41), axis=1)


def tuple_cases():
    for dtype in DTYPES:
        yield tuples((4, 5, 21), (13, 2), dtype, bounds="skip")
    for id_dtype, bounds in product(INTEGERS, BOUNDS):
        yield tuples((3, 11, 2), (4, 6, 2), id_dtype=id_dtype, bounds=bounds)
    for depth, leading in product((0, 1, 2, 3), ((), (6,), (2, 1, 3))):
        yield tuples((4, 5, 3), (*leading, depth), "float64")
    for (batch_dims, depth), bounds in product(((1, 1), (1, 3), (2, 1), (2, 2)), BOUNDS):
        yield tuples((2, 3, 5, 4), (2, 3, 7, depth), "float64", batch_dims=batch_dims, bounds=bounds)
    for layout in LAYOUTS[1:]:
        yield replace(tuples((5, 6, 19), (3, 7, 2), id_dtype="int16"), layout=layout)
        yield replace(tuples((5, 6, 19), (5, 7, 1), "float16", batch_dims=1), layout=layout)
    for count in (127, 128, 129):
        yield tuples((2,) * 8, (count, 8), bounds="signed")
    for count in (256, 257):
        yield tuples((1, 1, 17), (count, 2))
    yield tuples((4, 6), (4, 1), batch_dims=1)
    yield tuples((4, 6), (4, 2, 0), batch_dims=1)
    yield tuples((), (3, 0))
    yield tuples((200, 200), (70, 2), id_dtype="int8", bounds="signed")
    yield tuples((3, 3, 17), (20, 2), kind="special")
    yield broadcast(tuples((5, 17), (3, 4, 1)))
    yield tuples((5, 3), (0, 2))
    yield tuples((5, 0), (4, 1))
    yield tuples((5, 0, 2), (4, 2), bounds="skip")
    yield tuples((0, 5), (0, 3, 1), batch_dims=1)
    yield tuples((70, 50, 17), (9000, 2), bounds="clip")
    yield tuples((30, 40, 50), (30, 700, 2), id_dtype="int32", batch_dims=1, bounds="skip")


def cases():
    return [*element_cases(), *tuple_cases()]
