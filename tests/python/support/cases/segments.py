"""Cases of `segment_reduce`."""

from dataclasses import replace
from functools import partial
from itertools import cycle, product

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, DTYPES, FLOATS, INTEGERS, LAYOUTS
from support.cases.case import Case, label

REDUCES = ("sum", "mean", "min", "max")


def segments(shape, ids_shape, data="float32", id_dtype="int64", kind="normal", pattern=None, **options):
    """`shape` is the result's. With the pattern "hot", `ids_shape` is the number of terms of the largest segment."""
    given = {"num_segments": shape[0], **options}

    def make(rng):
        if pattern == "hot":
            ids = arrays.hot_ids(rng, shape[0], ids_shape)
        elif pattern:
            ids = arrays.patterned_ids(rng, pattern, *ids_shape, shape[0])
        else:
            ids = arrays.ids(rng, ids_shape, shape[0], options.get("bounds", "raise"), id_dtype)
        return arrays.values(rng, ids.shape + shape[1:], data, kind), ids

    return Case(
        label("segment_reduce", data, shape, id_dtype, ids_shape, kind, pattern, **options),
        make,
        partial(rk.segment_reduce, **given),
        partial(reference.segment_reduce, **given),
        wrt=() if data == "bool" else (0,),
        expect_grads=partial(reference.segment_reduce_grads, **given),
        smooth=data == "float64" and kind == "normal",
        takes_out=True,
    )


def option_cases():
    for dtype, reduce in product(DTYPES, REDUCES):
        if reduce != "mean" or dtype in FLOATS:
            yield segments((15, 21), (30,), dtype, reduce=reduce)
    for id_dtype, reduce in zip(INTEGERS, cycle(REDUCES)):
        yield segments((11, 5), (35,), id_dtype=id_dtype, reduce=reduce, bounds="skip")
    for bounds, reduce in product(BOUNDS, REDUCES):
        yield segments((11,), (25,), "float64", reduce=reduce, bounds=bounds)
    for ids_shape, reduce in product(((), (2, 1, 3)), REDUCES):
        yield segments((4, 2, 3), ids_shape, "float64", reduce=reduce)
    yield segments((5, 3), (9,))
    yield segments((2,) * 8, (3,), reduce="mean")


def data_cases():
    for width, reduce in product((3, 16, 64, 129), REDUCES):
        yield segments((13, width), (50,), reduce=reduce)
    for dtype, kind, reduce in product(("bfloat16", "float32"), ("zeros", "special", "ties", "subnormal"), REDUCES):
        yield segments((9, 19), (25,), dtype, kind=kind, reduce=reduce)
    for layout, reduce in zip(LAYOUTS[1:], cycle(REDUCES)):
        yield replace(segments((5, 6, 19), (3, 4), reduce=reduce), layout=layout)
    for reduce in REDUCES:
        yield segments((5, 3), (0,), reduce=reduce)
        yield segments((5, 0), (4,), reduce=reduce)
        yield segments((0, 3), (4,), reduce=reduce, bounds="skip")


def large_cases():
    for terms, shape, reduce in product((256, 257, 513), ((40,), (9, 17)), REDUCES):
        yield segments(shape, terms, pattern="hot", reduce=reduce)
    # Counts that the data's own dtype cannot hold.
    yield segments((3, 9), (257,), "bfloat16", pattern="equal", reduce="mean")
    yield segments((3, 9), (2049,), "float16", pattern="equal", reduce="mean")
    yield segments((3, 2), (70_000,), "float16", kind="positive", pattern="equal", reduce="mean")
    for reduce, pattern in product(REDUCES, ("zipf", "sorted")):
        yield segments((3000, 17), (9000,), pattern=pattern, reduce=reduce)
    for reduce in REDUCES:
        yield segments((4096,), (40_000,), id_dtype="int32", reduce=reduce, bounds="skip")
    yield segments((9000, 16), (5000,), pattern="uniform")
    # The gradient is large enough for streaming stores.
    yield replace(segments((2000, 128), (12_400,), "float64", "int16", "ties", reduce="max"), takes_out=False)


def cases():
    return [*option_cases(), *data_cases(), *large_cases()]
