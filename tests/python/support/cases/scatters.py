"""Cases of the scatters, and of assignment by ids."""

from dataclasses import replace
from functools import partial
from itertools import cycle, product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, DTYPES, FLOATS, INTEGERS, LAYOUTS
from support.cases.case import Case, label

REDUCES = ("set", "sum", "prod", "min", "max")
# On an axis, "sum" is `index_add`, which has cases of its own.
FOLDS = ("set", "prod", "min", "max")


def draw_ids(rng, op, shape, ids_shape, id_dtype, pattern, options):
    n, bounds = shape[options.get("axis", 0)] if shape else 0, options.get("bounds", "raise")
    if op == "scatter_nd":
        return arrays.id_tuples(rng, ids_shape, shape, bounds, id_dtype)
    if pattern == "hot":
        return arrays.hot_ids(rng, n, ids_shape)
    if pattern:
        return arrays.patterned_ids(rng, pattern, *ids_shape, n)
    return arrays.ids(rng, ids_shape, n, bounds, id_dtype)


def write(op, shape, ids_shape, data="float32", id_dtype="int64", kind="normal", pattern=None, **options):
    """With the pattern "hot", `ids_shape` is the number of terms of the hottest row."""

    def make(rng):
        ids = draw_ids(rng, op, shape, ids_shape, id_dtype, pattern, options)
        if op == "scatter":
            y_shape = reference.gather_shape(shape, ids.shape, options.get("axis", 0))
        else:
            y_shape = reference.gather_nd_shape(shape, ids.shape) if op == "scatter_nd" else ids.shape
        return arrays.values(rng, shape, data, kind), ids, arrays.values(rng, y_shape, data, kind)

    return Case(
        label(op, data, shape, id_dtype, ids_shape, kind, pattern, **options),
        make,
        partial(getattr(rk, op), **options),
        partial(getattr(reference, op), **options),
        wrt=() if data == "bool" else (0, 2),
        expect_grads=partial(getattr(reference, f"{op}_grads"), **options),
        smooth=data == "float64" and kind == "normal",
        takes_out=True,
    )


slices = partial(write, "scatter")
elements = partial(write, "scatter_elements")
tuples = partial(write, "scatter_nd")


def long_kind(reduce):
    """Data whose long products neither vanish nor overflow."""
    return "near-one" if reduce == "prod" else "normal"


def option_cases():
    for dtype, reduce in product(DTYPES, FOLDS):
        yield slices((9, 21), (30,), dtype, reduce=reduce)
    for dtype, reduce in product(DTYPES, REDUCES):
        yield elements((5, 7), (11, 6), dtype, reduce=reduce)
    for dtype, reduce in zip(DTYPES, cycle(REDUCES)):
        yield tuples((3, 4, 19), (25, 2), dtype, reduce=reduce)
    for (id_dtype, bounds), reduce in zip(product(INTEGERS, BOUNDS), cycle(REDUCES)):
        yield slices((11, 5), (35,), id_dtype=id_dtype, reduce=reduce, bounds=bounds)
    for bounds, reduce in product(BOUNDS[1:], REDUCES):
        yield elements((4, 7), (3, 20), id_dtype="int8", axis=1, reduce=reduce, bounds=bounds)
        yield tuples((3, 7, 2), (4, 9, 2), id_dtype="int16", reduce=reduce, bounds=bounds)
    for axis, reduce in product((0, 1, -1), REDUCES):
        yield slices((4, 5, 3), (2, 1, 3), "float64", axis=axis, reduce=reduce, bounds="skip")
        yield elements((4, 5, 3), (3, 4, 3), "float64", axis=axis, reduce=reduce)
    for depth, reduce in product((0, 1, 3), REDUCES):
        yield tuples((4, 2, 3), (2, 5, depth), "float64", reduce=reduce)
    for reduce in REDUCES:
        yield slices((9, 2), (), reduce=reduce)
        yield tuples((9, 2), (2,), reduce=reduce)
    for reduce in ("add", "mul"):
        yield slices((4, 3), (9,), reduce=reduce)
        yield elements((4, 3), (9, 3), reduce=reduce)
        yield tuples((4, 3), (9, 2), reduce=reduce)
    yield slices((4, 3), (9,))
    yield elements((4, 3), (9, 3))
    yield tuples((4, 3), (9, 2))
    yield tuples((), (3, 0), reduce="max")
    yield slices((2,) * 8, (3,), axis=5, reduce="min")
    yield elements((3,) * 8, (2,) * 8, axis=5, reduce="sum")
    yield tuples((2,) * 8, (129, 8), reduce="sum")


def data_cases():
    for width, reduce in product((1, 3, 16, 17, 64, 128, 129, 300), FOLDS):
        yield slices((13, width), (50,), reduce=reduce)
    for width, dtype, reduce in product((1, 129), ("int8", "float16", "float64"), ("prod", "min")):
        yield slices((13, width), (50,), dtype, reduce=reduce)
    for dtype, kind, reduce in product(FLOATS, ("zeros", "special", "ties"), FOLDS):
        yield slices((9, 19), (25,), dtype, kind=kind, reduce=reduce)
    for kind, reduce in product(("zeros", "special", "ties", "subnormal"), REDUCES):
        yield elements((20,), (75,), kind=kind, reduce=reduce)
    for dtype, reduce in product(("int8", "uint16", "int64"), ("prod", "min", "max")):
        yield slices((9, 19), (25,), dtype, kind="ties", reduce=reduce)
    for (layout, axis), reduce in zip(product(LAYOUTS[1:], (0, 1, 2)), cycle(FOLDS)):
        yield replace(slices((5, 6, 19), (3, 4), axis=axis, reduce=reduce), layout=layout)
    for layout, reduce in zip(LAYOUTS[1:], cycle(REDUCES)):
        yield replace(elements((5, 6, 19), (4, 9, 7), axis=1, reduce=reduce), layout=layout)
        yield replace(tuples((5, 6, 19), (3, 9, 2), "float16", "int16", reduce=reduce), layout=layout)


def empty_cases():
    for reduce in ("set", "prod", "max"):
        yield slices((5, 3), (0,), reduce=reduce)
        yield slices((5, 0), (4,), reduce=reduce)
        yield slices((0, 5), (4,), axis=1, reduce=reduce)
        yield slices((0, 3), (4,), reduce=reduce, bounds="skip")
    for reduce in ("set", "sum", "min"):
        yield elements((5, 3), (2, 0), reduce=reduce)
        yield elements((0, 3), (4, 3), reduce=reduce, bounds="skip")
        yield tuples((5, 3), (0, 2), reduce=reduce)
        yield tuples((5, 0, 2), (4, 2), reduce=reduce, bounds="skip")


def hot_cases():
    for terms, shape, reduce in product((256, 257, 700), ((9,), (9, 17)), FOLDS):
        yield slices(shape, terms, kind=long_kind(reduce), pattern="hot", reduce=reduce)
    for kind, reduce in product(("ties", "zeros", "special"), ("min", "max")):
        yield slices((3, 9, 5), 600, kind=kind, pattern="hot", axis=1, reduce=reduce)
    for dtype, reduce in product(("float16", "bfloat16", "int8"), FOLDS):
        yield slices((9, 5), 600, dtype, kind=long_kind(reduce), pattern="hot", reduce=reduce)
    for terms in (255, 256, 257, 513):
        yield elements((1, 3), (terms, 3), reduce="sum")
        yield tuples((1, 1, 17), (terms, 2), reduce="sum")


def large_cases():
    for reduce in FOLDS:
        yield slices((3000, 17), (9000,), kind=long_kind(reduce), pattern="zipf", reduce=reduce)
        yield slices((4, 33), (4000,), kind=long_kind(reduce), pattern="equal", reduce=reduce)
    for reduce, pattern in zip(FOLDS, ("sorted", "descending", "nearly-sorted", "distinct"), strict=True):
        yield slices((9000,), (5000,), kind=long_kind(reduce), pattern=pattern, reduce=reduce)
    for reduce in REDUCES:
        yield elements((200, 100), (190, 181), id_dtype="int32", axis=1, reduce=reduce, bounds="skip")
    yield slices((4096,), (70_000,), "int32", kind="ties", reduce="max")
    yield slices((12, 100, 33), (300,), axis=1, reduce="min")
    yield slices((3, 20_001), (5,), reduce="set")
    yield tuples((70, 50, 9), (9000, 2), reduce="set", bounds="clip")
    yield tuples((300, 300), (35_000, 2), reduce="sum", bounds="signed")


def assignment(shape, ids_shape, y_shape=None, data="float32", id_dtype="int64"):
    """`t[ids] = y`, on a copy. `y` is broadcast, if it has a shape of its own."""
    whole = ids_shape + shape[1:]

    def make(rng):
        ids = arrays.ids(rng, ids_shape, shape[0], "signed", id_dtype)
        return arrays.values(rng, shape, data), ids, arrays.values(rng, whole if y_shape is None else y_shape, data)

    def run(x, ids, y):
        t = x.copy()
        t[ids] = y
        return t

    return Case(
        label("assignment", data, shape, id_dtype, ids_shape, y_shape),
        make,
        run,
        lambda x, ids, y: reference.scatter(x, ids, np.broadcast_to(y, whole), bounds="signed"),
        wrt=() if data == "bool" else (0, 2),
        expect_grads=partial(reference.scatter_grads, bounds="signed") if y_shape is None else None,
        smooth=data == "float64",
    )


def assignment_cases():
    for dtype, id_dtype in zip(DTYPES, cycle(INTEGERS)):
        yield assignment((9, 5), (14,), None, dtype, id_dtype)
    for y_shape in (None, (), (3,), (4, 1), (2, 1, 3)):
        yield assignment((5, 3), (2, 4), y_shape, "float64")
    yield assignment((5, 3), (), None, "float64")
    yield assignment((5, 3), (0,), (3,), "float64")
    yield assignment((900, 33), (3000,), (33,), "float64")


def cases():
    return [*option_cases(), *data_cases(), *empty_cases(), *hot_cases(), *large_cases(), *assignment_cases()]
