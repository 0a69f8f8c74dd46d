"""Cases of `embedding_bag`."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, FLOATS, INTEGERS, LAYOUTS, WIDTHS
from support.cases.case import Case, label

MODES = ("sum", "mean", "sqrtn", "max")
MODES_AND_WEIGHTS = [(mode, None) for mode in MODES] + [(mode, "float32") for mode in MODES[:3]]


def bag(shape, ids_shape, data="float32", id_dtype="int64", kind="normal", pattern=None, weights=None, **options):
    """1-D ids are cut into `bags` uneven bags. `weights` is a dtype."""
    name = label(
        "embedding_bag", data, shape, id_dtype, ids_shape, kind, pattern, weights and f"weights={weights}", **options
    )
    num_bags = options.pop("bags", 7)
    mode = options.get("mode", "sum")

    def make(rng):
        if pattern:
            ids = arrays.patterned_ids(rng, pattern, np.prod(ids_shape), shape[0]).reshape(ids_shape)
        else:
            ids = arrays.ids(rng, ids_shape, shape[0], options.get("bounds", "raise"), id_dtype)
        if "padding_id" in options:
            ids[rng.random(ids_shape) < 0.25] = options["padding_id"]
        inputs = [arrays.values(rng, shape, data, kind), ids]
        if len(ids_shape) == 1:
            inputs.append(arrays.offsets(rng, *ids_shape, num_bags).astype(id_dtype))
        if weights:
            inputs.append(arrays.values(rng, ids_shape, weights, "normal" if mode == "sum" else "positive"))
        return inputs

    def call(function, *inputs, **out):
        if weights:
            return function(*inputs[:-1], weights=inputs[-1], **options, **out)
        return function(*inputs, **options, **out)

    # The design fixes neither where a gradient is divided nor the order of a weight's dot product.
    table_slack = 0 if mode == "sum" else 16 + np.prod(ids_shape) / 16
    return Case(
        name,
        make,
        partial(call, rk.embedding_bag),
        partial(call, reference.embedding_bag),
        wrt=(0, 4 - len(ids_shape)) if weights and kind == "normal" else (0,),
        expect_grads=partial(call, reference.embedding_bag_grads),
        grad_slack=(table_slack, 16 + shape[1]),
        smooth=data == "float64" and kind == "normal" and "dtype" not in options,
        takes_out=True,
    )


def option_cases():
    for dtype, (mode, weights) in product(FLOATS, MODES_AND_WEIGHTS):
        yield bag((11, 19), (40,), dtype, mode=mode, weights=weights)
        yield bag((11, 19), (5, 6), dtype, mode=mode, weights=weights and dtype, padding_id=3)
    for dtype, mode in product(INTEGERS, ("sum", "max")):
        yield bag((11, 19), (40,), dtype, mode=mode)
    for bounds, (mode, weights) in product(BOUNDS[1:], MODES_AND_WEIGHTS):
        yield bag((11, 5), (40,), "float64", mode=mode, weights=weights, bounds=bounds)
    for padding_id, bounds in product((0, -1, 99), BOUNDS):
        yield bag((11, 5), (40,), mode="mean", padding_id=padding_id, bounds=bounds)
    for id_dtype in INTEGERS:
        yield bag((11, 5), (40,), id_dtype=id_dtype, mode="sqrtn", padding_id=2, bounds="skip")
    for (table, result), mode in product(
        [("float16", "float32"), ("bfloat16", "float32"), ("float32", "bfloat16"), ("float64", "float16")], MODES
    ):
        yield bag((11, 19), (40,), table, mode=mode, dtype=result)
    yield bag((11, 19), (40,), "float16", mode="mean", weights="float16", dtype="float32")


def data_cases():
    for width, (mode, weights) in product(WIDTHS, [("sum", None), ("mean", "float32"), ("max", None)]):
        yield bag((13, width), (50,), mode=mode, weights=weights)
    for width, dtype in product((1, 64, 129), ("float16", "bfloat16", "float64")):
        yield bag((13, width), (50,), dtype, weights=dtype)
    for dtype, kind, mode in product(FLOATS, ("zeros", "special", "subnormal"), ("sum", "mean", "max")):
        yield bag((13, 19), (20,), dtype, kind=kind, mode=mode)
    for dtype in ("float32", "bfloat16", "int16"):
        yield bag((13, 19), (40,), dtype, kind="ties", mode="max")
    for layout, ids_shape in product(LAYOUTS[1:], ((30,), (5, 6))):
        yield replace(bag((11, 19), ids_shape, weights="float32", mode="mean"), layout=layout)


def long_cases():
    for length, width in product((255, 256, 257, 512, 513, 3000), (1, 17)):
        yield bag((50, width), (2, length))
    for dtype, (mode, weights) in product(("bfloat16", "float32", "float64"), MODES_AND_WEIGHTS):
        yield bag((3, 17), (2, 800), dtype, mode=mode, weights=weights)
    yield bag((50, 17), (3, 700), padding_id=4, bounds="skip", mode="mean")
    yield bag((50, 17), (2, 700), kind="zeros", mode="max")
    for count in (256, 257, 513):
        yield bag((5, 17), (count, 1), pattern="equal", weights="float32")


def empty_cases():
    for mode in MODES:
        yield bag((5, 3), (0,), mode=mode)
        yield bag((5, 3), (4, 0), mode=mode)
        yield bag((5, 3), (0, 4), mode=mode)
        yield bag((5, 0), (9,), mode=mode)
        yield bag((0, 3), (9,), mode=mode, bounds="skip")
    yield bag((5, 3), (0,), bags=0)
    yield bag((5, 3), (0,), weights="float32", mode="mean")
    yield bag((5, 0), (9,), weights="float32")


def large_cases():
    yield bag((5000, 64), (1000, 32), pattern="zipf")
    yield bag((5000, 33), (30_000,), pattern="zipf", bags=900, weights="float32", mode="sqrtn")
    yield bag((900, 40), (20_000,), "float16", bags=500, mode="max", padding_id=7, bounds="skip")
    yield bag((900, 17), (1, 40_000), mode="mean")
    yield bag((900, 1), (100_000,), bags=20_000)
    yield bag((900, 129), (9000, 1))


def cases():
    return [*option_cases(), *data_cases(), *long_cases(), *empty_cases(), *large_cases()]
