"""The references, the uses of ids and the cases of `gather_dot`, `aggregate` and the other functions on segments."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import BOUNDS, DTYPES, FLOATS, LAYOUTS
from support.cases.case import Case, label
from support.cases.use import Use, backward, op_uses

# ---- References. Those in float64 follow the textbook, segment by segment. ----


def gather_dot(a, a_ids, b, b_ids, bounds="raise"):
    a_rows, b_rows = (reference.gather(*pair, bounds=bounds).astype("float64") for pair in ((a, a_ids), (b, b_ids)))
    return (a_rows * b_rows).sum(-1).astype(a.dtype)


def members(ids, num_segments, bounds):
    rows = reference.resolve(ids, num_segments, bounds).ravel()
    return [np.flatnonzero(rows == segment) for segment in range(num_segments)]


def per_segment(function, y, ids, num_segments, bounds, empty=0):
    terms = y.reshape(ids.size, *y.shape[ids.ndim :])
    result = np.full((num_segments, *terms.shape[1:]), empty, "float64")
    for segment, positions in enumerate(members(ids, num_segments, bounds)):
        if len(positions):
            result[segment] = function(terms[positions], positions)
    return result


def segment_statistic(y, ids, num_segments, *, reduce, bounds="raise"):
    function = {"std": np.std, "logsumexp": np.logaddexp.reduce}[reduce]
    return per_segment(lambda terms, _: function(terms.astype("float64"), 0), y, ids, num_segments, bounds).astype(
        y.dtype
    )


def segment_softmax(y, ids, num_segments, *, bounds="raise"):
    terms = y.reshape(ids.size, *y.shape[ids.ndim :]).astype("float64")
    result = np.zeros_like(terms)
    for positions in members(ids, num_segments, bounds):
        result[positions] = np.exp(terms[positions] - np.logaddexp.reduce(terms[positions], 0))
    return result.reshape(y.shape).astype(y.dtype)


def segment_winners(function, y, ids, num_segments, *, bounds="raise"):
    def winners(terms, positions):
        return positions[function(reference.widen(terms), 0)]

    return per_segment(winners, y, ids, num_segments, bounds, empty=-1).astype("int64")


def aggregate(x, source, target, weights=None, *, num_targets, reduce="sum"):
    messages = (
        x[source] if weights is None else x[source] * weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
    )
    function = segment_statistic if reduce in ("std", "logsumexp") else reference.segment_reduce
    return function(messages, target, num_targets, reduce=reduce)


# ---- Uses ----


def uses():
    def segments(x, ids, y):
        return {"y": y, "ids": ids, "num_segments": len(x)}

    def dots(x, ids, y, **options):
        return rk.gather_dot(x, ids, y, np.arange(len(y)), **options)

    def expect_dots(x, ids, y, **options):
        return gather_dot(x, ids, y, np.arange(len(y)), **options)

    def expect_dots_grads(x, ids, y, **options):
        terms = expect_dots(x, ids, y, **options)[:, None] * y
        return [reference.coalesce(*reference.embedding_lookup_grads(terms, x, ids, **options))]

    yield "gather_dot", Use(dots, expect_dots, BOUNDS)
    yield (
        "gather_dot backward",
        backward(lambda x, *rest, **options: rk.vjp(lambda: dots(x, *rest, **options), [x]), expect_dots_grads, BOUNDS),
    )
    argmax = partial(segment_winners, np.argmax)
    yield next(op_uses("segment_argmax", "segment_argmax", segments, op_reference=argmax))


# ---- Cases ----


def dot_case(row, a_shape, b_shape, dtype="float32", rows=9, **options):
    bounds = options.get("bounds", "raise")

    def make(rng):
        a, b = (arrays.values(rng, (rows, *row), dtype) / np.sqrt(row[-1] + 1) for _ in "ab")
        return (
            a.astype(dtype),
            arrays.ids(rng, a_shape, rows, bounds),
            b.astype(dtype),
            arrays.ids(rng, b_shape, rows, bounds),
        )

    return Case(
        label("gather_dot", dtype, row, a_shape, b_shape, **options),
        make,
        partial(rk.gather_dot, **options),
        None if "16" in dtype else partial(gather_dot, **options),
        slack=8,
        wrt=(0, 2),
        smooth=dtype == "float64",
    )


def aggregate_case(row, heads, count, dtype="float32", nodes=9, reduce="sum"):
    def make(rng):
        ends = arrays.ids(rng, (count,), nodes), arrays.zipf_ids(rng, count, nodes + 2)
        weights = [] if heads is None else [arrays.values(rng, (count, *heads), dtype)]
        return arrays.values(rng, (nodes, *row), dtype), *ends, *weights

    def run(x, source, target, weights=None):
        return rk.aggregate(x, rk.Edges(source, target, nodes, nodes + 2), weights=weights, reduce=reduce)

    return Case(
        label("aggregate", dtype, row, heads, count, reduce=reduce),
        make,
        run,
        partial(aggregate, num_targets=nodes + 2, reduce=reduce),
        slack=8 if reduce in ("std", "logsumexp") else 0,
        wrt=(0,) if heads is None else (0, 3),
        smooth=dtype == "float64",
    )


SEGMENT_FUNCTIONS = {
    "softmax": (rk.segment_softmax, segment_softmax),
    "argmax": (rk.segment_argmax, partial(segment_winners, np.argmax)),
    "argmin": (rk.segment_argmin, partial(segment_winners, np.argmin)),
    **{
        reduce: (partial(rk.segment_reduce, reduce=reduce), partial(segment_statistic, reduce=reduce))
        for reduce in ("logsumexp", "std")
    },
}


def segment_case(name, shape, ids_shape, dtype="float32", kind="normal", bounds="raise"):
    """`shape` is the number of segments, followed by the shape of a slice."""
    run, expect = (partial(function, num_segments=shape[0], bounds=bounds) for function in SEGMENT_FUNCTIONS[name])
    has_gradient = not name.startswith("arg")
    return Case(
        label(f"segment_{name}", dtype, shape, ids_shape, kind, bounds=bounds),
        lambda rng: (
            arrays.values(rng, ids_shape + shape[1:], dtype, kind),
            arrays.ids(rng, ids_shape, shape[0], bounds),
        ),
        run,
        expect,
        slack=8 if has_gradient else 0,
        wrt=(0,) if has_gradient else (),
        smooth=has_gradient and dtype == "float64",
        takes_out=name in ("logsumexp", "std"),
    )


def dot_cases():
    for dtype, width in product(FLOATS, (3, 16, 45, 4200)):
        yield dot_case((width,), (5, 1), (5, 4), dtype)
    for bounds in BOUNDS:
        yield dot_case((2, 7), (30,), (30,), "float64", bounds=bounds)
    for layout in LAYOUTS[1:]:
        yield replace(dot_case((20,), (1, 6), (4, 1)), layout=layout)
    yield dot_case((5,), (0,), (1,))
    yield dot_case((64,), (9000,), (9000,), rows=5000)


def aggregate_cases():
    for dtype, reduce in product(FLOATS, ("sum", "mean", "max")):
        yield aggregate_case((19,), (), 40, dtype, reduce=reduce)
        yield aggregate_case((3, 8), (3,), 900, dtype, reduce=reduce)
    for reduce in ("sum", "min", "logsumexp", "std"):
        yield aggregate_case((5,), None, 40, "float64", reduce=reduce)
    for layout in LAYOUTS[1:]:
        yield replace(aggregate_case((2, 9), (2,), 40), layout=layout)
    yield aggregate_case((4,), (), 0)
    yield aggregate_case((4, 16), (4,), 9000, nodes=3000)


def segment_cases():
    for name, dtype in product(SEGMENT_FUNCTIONS, DTYPES):
        if dtype in FLOATS or name.startswith("arg"):
            yield segment_case(name, (15, 21), (30,), dtype)
    for name in SEGMENT_FUNCTIONS:
        for bounds in BOUNDS:
            yield segment_case(name, (11,), (5, 5), "float64", bounds=bounds)
        yield replace(segment_case(name, (5, 6, 3), (12,)), layout="transposed")
        yield segment_case(name, (5, 3), (0,))
        yield segment_case(name, (0, 3), (4,), bounds="skip")
        yield segment_case(name, (300, 8), (9000,))
    for name, kind in product(("argmax", "argmin"), ("zeros", "special", "ties")):
        yield segment_case(name, (9, 19), (25,), kind=kind)


def cases():
    return [*dot_cases(), *aggregate_cases(), *segment_cases()]
