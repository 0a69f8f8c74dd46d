"""Cases of `index_add`."""

from dataclasses import replace
from functools import partial
from itertools import product

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, DTYPES, FLOATS, INTEGERS, LAYOUTS, WIDTHS
from support.cases.case import Case, label

PATTERNS = ("uniform", "zipf", "equal", "sorted", "descending", "nearly-sorted")


def add(shape, ids_shape, data="float32", id_dtype="int64", kind="normal", pattern=None, **options):
    """With the pattern "hot", `ids_shape` is the number of terms of the hottest row."""
    axis = options.get("axis", 0)

    def make(rng):
        if pattern == "hot":
            ids = arrays.hot_ids(rng, shape[axis], ids_shape)
        elif pattern:
            ids = arrays.patterned_ids(rng, pattern, *ids_shape, shape[axis])
        else:
            ids = arrays.ids(rng, ids_shape, shape[axis], options.get("bounds", "raise"), id_dtype)
        y_shape = reference.gather_shape(shape, ids.shape, axis)
        return arrays.values(rng, shape, data, kind), ids, arrays.values(rng, y_shape, data, kind)

    return Case(
        label("index_add", data, shape, id_dtype, ids_shape, kind, pattern, **options),
        make,
        partial(rk.index_add, **options),
        partial(reference.index_add, **options),
        wrt=() if data == "bool" else (0, 2),
        expect_grads=partial(reference.index_add_grads, **options),
        smooth=data == "float64" and kind == "normal",
        takes_out=True,
    )


def option_cases():
    for dtype in DTYPES:
        yield add((9, 21), (30,), dtype)
        yield add((5, 19), (30,), dtype, axis=1)
        yield add((19,), (30,), dtype)
    for id_dtype, bounds, shape in product(INTEGERS, BOUNDS, ((11, 5), (11,))):
        yield add(shape, (35,), id_dtype=id_dtype, bounds=bounds)
    for axis, bounds in product((1, -1), BOUNDS[1:]):
        yield add((3, 7, 5), (20,), axis=axis, bounds=bounds)
    for axis, ids_shape in product((0, 1, 2, -3), ((), (6,), (2, 1, 3))):
        yield add((4, 5, 3), ids_shape, "float64", axis=axis)
    yield add((9,), ())
    yield add((2,) * 8, (3,), axis=5)
    yield add((300, 3), (70,), id_dtype="int8", bounds="signed")


def data_cases():
    for width, dtype in product(WIDTHS, ("float16", "float32", "float64")):
        yield add((13, width), (50,), dtype)
    for dtype, kind in product(FLOATS, ("zeros", "special", "subnormal")):
        yield add((20, 19), (25,), dtype, kind=kind)
        yield add((3, 60), (75,), dtype, kind=kind, axis=1)
        yield add((60,), (75,), dtype, kind=kind)
    for layout, axis in product(LAYOUTS[1:], (0, 1, 2)):
        yield replace(add((5, 6, 19), (3, 4), axis=axis), layout=layout)
    for layout in LAYOUTS[1:]:
        yield replace(add((7,), (40,), "float64", "int16"), layout=layout)
    yield add((5, 3), (0,))
    yield add((5, 3), (2, 0), axis=1)
    yield add((5, 0), (4,))
    yield add((0, 5), (4,), axis=1)
    yield add((0, 3), (0,))
    yield add((0, 3), (4,), bounds="skip")
    yield add((0,), (4,), bounds="skip")


def hot_cases():
    shapes = [((40,), 0), ((9, 3), 0), ((9, 64), 0), ((9, 129), 0), ((18, 9), 1), ((3, 9, 17), 1)]
    for terms, (shape, axis) in product((255, 256, 257, 513, 1500), shapes):
        yield add(shape, terms, pattern="hot", axis=axis)
    for dtype, (shape, axis) in product(("float16", "bfloat16", "float64", "int8"), shapes[::2]):
        yield add(shape, 700, dtype, pattern="hot", axis=axis)
    for kind, (shape, axis) in product(("zeros", "subnormal"), shapes[::2]):
        yield add(shape, 300, kind=kind, pattern="hot", axis=axis)
    for bounds, (shape, axis) in product(BOUNDS[1:], [((3,), 0), ((3, 17), 0), ((17, 3), 1)]):
        yield add(shape, (30, 90), bounds=bounds, axis=axis)


def large_cases():
    for pattern in PATTERNS:
        yield add((3000, 17), (20_000,), pattern=pattern)
    for pattern in ("uniform", "zipf", "equal"):
        yield add((4096,), (150_000,), pattern=pattern)
    yield add((9000, 64), (30_000,), pattern="zipf")
    yield add((9000, 33), (9000,), "float16", pattern="distinct")
    yield add((70_000, 3), (70_000,), "float64", "int32", bounds="skip")
    yield add((300,), (150_000,), "float64", "int16", bounds="skip")
    yield add((300,), (150_000,), "bfloat16", "uint16", bounds="clip")
    yield add((300,), (150_000,), "int32")
    yield add((1_100_000,), (20_000,), pattern="uniform")
    yield add((300, 900), (700,), axis=1)
    yield add((150, 200), (4000,), axis=1, pattern="zipf")
    yield add((12, 100, 33), (2000,), axis=1, pattern="zipf")
    yield add((3, 100_001), (5,))


def cases():
    return [*option_cases(), *data_cases(), *hot_cases(), *large_cases()]
