"""Cases of the dense helpers."""

import operator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import DTYPES, FLOATS, LAYOUTS, NUMBERS
from support.cases.case import Case, label

ARITHMETIC = {
    "add": (operator.add, np.add),
    "subtract": (operator.sub, np.subtract),
    "multiply": (operator.mul, np.multiply),
    "divide": (operator.truediv, np.divide),
    "maximum": (rk.maximum, reference.maximum),
    "minimum": (rk.minimum, reference.minimum),
}
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
EXACT_FUNCTIONS = {
    "negative": (operator.neg, np.negative),
    "abs": (rk.abs, np.abs),
    "square": (rk.square, np.square),
    "relu": (rk.relu, lambda x: np.maximum(x, 0)),
    "clip": (lambda x: rk.clip(x, 0, 1), lambda x: np.clip(x, 0, 1)),
}
FLOAT_FUNCTIONS = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": reference.sigmoid,
    "softplus": reference.softplus,
    "sin": np.sin,
    "cos": np.cos,
}
BROADCASTS = [
    ((), ()),
    ((5, 19), ()),
    ((), (5, 19)),
    ((5, 19), (19,)),
    ((5, 1), (5, 19)),
    ((5, 1), (1, 19)),
    ((4, 1, 17), (4, 3, 17)),
    ((2, 1, 3, 1), (4, 1, 5)),
    ((2, 1) * 4, (1, 2) * 4),
    ((0, 3), (3,)),
    ((1, 3), (0, 1)),
]
REDUCTIONS = ("sum", "mean", "max", "min", "argmax")
AXES = (None, 0, 1, -1, (0, 2), (-1, 1), (0, 1, 2))


def dense(name, run, expect, shapes, dtypes, kind="normal", slack=0, differentiable=True):
    smooth = differentiable and kind in ("normal", "positive") and set(dtypes) <= set(FLOATS)
    return Case(
        label(name, *dtypes, *shapes, kind),
        lambda rng: [arrays.values(rng, shape, dtype, kind) for shape, dtype in zip(shapes, dtypes, strict=True)],
        run,
        expect,
        slack,
        wrt=tuple(range(len(shapes))) if smooth else (),
        smooth=smooth,
    )


def binary(name, shapes=((5, 19), (5, 19)), dtypes=("float32", "float32"), kind=None):
    run, function = ARITHMETIC[name]
    kind = kind or ("positive" if name == "divide" else "normal")
    # Two 16-bit floats are often equal, and a maximum has no derivative there.
    ties = name in ("maximum", "minimum") and dtypes[0].endswith("16")
    return dense(name, run, partial(reference.arithmetic, function), shapes, dtypes, kind, differentiable=not ties)


def with_scalar(name, dtype):
    run, function = ARITHMETIC[name]
    scalar = 0.3 if dtype in FLOATS else 3

    def expect(x):
        number = reference.cast(scalar, reference.accumulator(dtype) if function is np.divide else dtype)
        results = np.stack([reference.arithmetic(function, x, number), reference.arithmetic(function, number, x)])
        return reference.cast(results, x.dtype) if dtype in FLOATS else results

    def both_orders(x):
        return rk.concat([rk.reshape(y, (1, -1)) for y in (run(x, scalar), run(scalar, x))])

    return dense(f"{name}-scalar", both_orders, expect, [(37,)], [dtype], "positive")


def comparisons(dtypes, kind, shapes=((5, 19), (19,))):
    def expect(a, b):
        return [reference.compare(function, a, b) for function in COMPARISONS]

    return dense("compare", lambda a, b: [f(a, b) for f in COMPARISONS], expect, shapes, dtypes, kind, 0, False)


def where(shapes, dtype):
    def make(rng):
        return [arrays.values(rng, shape, d) for shape, d in zip(shapes, ("bool", dtype, dtype), strict=True)]

    smooth = dtype in FLOATS
    return Case(label("where", dtype, *shapes), make, rk.where, np.where, wrt=(1, 2) * smooth, smooth=smooth)


def exact_function(name, dtype, kind="normal", shape=(5, 19)):
    run, function = EXACT_FUNCTIONS[name]

    def expect(x):
        return reference.cast(function(reference.widen(x)), x.dtype)

    ties = name == "clip" and dtype.endswith("16")
    return dense(name, run, expect, [shape], [dtype], kind, differentiable=not ties)


def float_function(name, dtype, kind=None, shape=(5, 19)):
    kind = kind or ("positive" if name in ("sqrt", "log") or dtype not in FLOATS else "normal")
    expect = partial(reference.in_float64, FLOAT_FUNCTIONS[name])
    return dense(name, getattr(rk, name), expect, [shape], [dtype], kind, slack=0 if name == "sqrt" else 6)


def power(exponent, dtype):
    kind = "normal" if exponent in (0, 1, 2, 3) else "positive"
    expect = partial(reference.in_float64, lambda x: x**exponent)
    return dense(f"power={exponent}", lambda x: x**exponent, expect, [(5, 19)], [dtype], kind, slack=8)


def log_softmax(shape, dtype, axis):
    expect = partial(reference.in_float64, reference.log_softmax, axis=axis)
    return dense(f"log_softmax-axis={axis}", partial(rk.log_softmax, axis=axis), expect, [shape], [dtype], slack=16)


def softmax(shape, dtype, axis):
    expect = partial(reference.in_float64, lambda x: np.exp(reference.log_softmax(x, axis)))
    return dense(f"softmax-axis={axis}", partial(rk.softmax, axis=axis), expect, [shape], [dtype], slack=4)


def bitwise(dtypes):
    def each(a, b):
        return [a & b, a | b, ~a]

    return dense("bitwise", each, each, ((5, 19), (19,)), dtypes)


def reduction(name, shape, dtype="float32", kind=None, **options):
    rounds = name in ("sum", "mean")
    kind = kind or ("positive" if name == "mean" or (name == "sum" and dtype in FLOATS) else "normal")
    return dense(
        label(name, **options),
        partial(getattr(rk, name), **options),
        partial(getattr(reference, f"reduce_{name}"), **options),
        [shape],
        [dtype],
        kind,
        slack=32 if rounds else 0,
        differentiable=rounds or (name in ("max", "min") and dtype in ("float32", "float64")),
    )


def elementwise_cases():
    for name in ARITHMETIC:
        for dtype in NUMBERS:
            yield binary(name, dtypes=(dtype, dtype))
        for dtype, kind in product(FLOATS, ("special", "zeros")):
            yield binary(name, dtypes=(dtype, dtype), kind=kind)
        for dtypes in (("float16", "bfloat16"), ("float32", "float64"), ("int32", "float16"), ("uint8", "int8")):
            yield binary(name, dtypes=dtypes, kind="positive")
        for dtype in ("float16", "float32", "float64", "int16"):
            yield with_scalar(name, dtype)
    for name, shapes in product(("subtract", "divide", "maximum"), BROADCASTS):
        yield binary(name, shapes, ("float64", "float64"))
    for shapes in BROADCASTS:
        yield binary("multiply", shapes)
    for dtype in DTYPES:
        yield comparisons((dtype, dtype), "ties")
        yield where([(5, 19)] * 3, dtype)
    for dtypes in [(dtype, dtype) for dtype in DTYPES if dtype not in FLOATS] + [("bool", "int8"), ("uint8", "int8")]:
        yield bitwise(dtypes)
    for dtypes in (("int64", "int64"), ("uint64", "uint64"), ("uint32", "int32"), ("float16", "float64")):
        yield comparisons(dtypes, "normal")
    for dtype in FLOATS:
        yield comparisons((dtype, dtype), "special")
    yield where([(5, 1), (19,), ()], "float64")
    yield where([(), (0, 3), (3,)], "float64")


def function_cases():
    for name, dtype in product(EXACT_FUNCTIONS, (*FLOATS, "int8", "int64")):
        yield exact_function(name, dtype)
    for name, dtype in product(("negative", "abs", "square"), FLOATS):
        yield exact_function(name, dtype, "special")
    for name in FLOAT_FUNCTIONS:
        for dtype in (*FLOATS, "int32"):
            yield float_function(name, dtype)
        for dtype in FLOATS:
            yield float_function(name, dtype, "special")
        yield float_function(name, "float32", shape=(0, 3))
        yield float_function(name, "float32", shape=(100_003,))
    for exponent, dtype in product((0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7), ("float16", "float32", "float64")):
        yield power(exponent, dtype)
    for dtype, axis in product(FLOATS, (0, 1, -1)):
        yield log_softmax((4, 3, 19), dtype, axis)
        yield softmax((4, 3, 19), dtype, axis)


def reduction_cases():
    for name in REDUCTIONS:
        for dtype, axis in product(DTYPES, (None, 0)):
            yield reduction(name, (7, 37), dtype, axis=axis)
        for axis, keepdims in product(AXES[:4] if name == "argmax" else AXES, (False, True)):
            yield reduction(name, (4, 5, 19), "float64", axis=axis, keepdims=keepdims)
        for length in (1, 15, 16, 17, 64, 129, 300, 1025):
            yield reduction(name, (3, length), axis=1)
        for layout, axis in product(LAYOUTS[1:], (None, 1)):
            yield replace(reduction(name, (4, 5, 19), axis=axis), layout=layout)
        yield reduction(name, ())
        yield reduction(name, (0, 3), axis=1)
    for name, kind, axis in product(("max", "min", "argmax"), ("ties", "special"), (None, 0, 1)):
        yield reduction(name, (9, 70), kind=kind, axis=axis)
    for axis in (None, 0):
        yield reduction("sum", (0, 3), axis=axis)


def shape_cases():
    def rearrange(name, run, expect, *shapes, dtype="float64"):
        return dense(name, run, expect, shapes, [dtype] * len(shapes))

    for shape in ((60,), (5, -1), (1, 6, 1, 10)):
        reshape = rearrange(
            label("reshape", shape), lambda x, s=shape: rk.reshape(x, s), lambda x, s=shape: x.reshape(s), (3, 4, 5)
        )
        yield from (replace(reshape, layout=layout) for layout in (None, "columns", "transposed", "reversed"))
    for axes in (None, (0, 1, 2), (1, 2, 0), (-1, 0, 1)):
        name = label("transpose", axes=axes)
        yield rearrange(name, partial(rk.transpose, axes=axes), partial(np.transpose, axes=axes), (3, 4, 5))
    for dtype, (axis, shapes) in product(
        ("bool", "float16", "float64"),
        [(0, [(2, 3)]), (0, [(2, 3), (0, 3), (4, 3)]), (1, [(2, 1, 3), (2, 4, 3)]), (-1, [(2, 17), (2, 1), (2, 5)])],
    ):
        run, expect = (lambda *xs, a=axis: rk.concat(xs, a)), (lambda *xs, a=axis: np.concatenate(xs, a))
        yield rearrange(f"concat-axis={axis}", run, expect, *shapes, dtype=dtype)
    for axis, shapes in [(0, [()] * 2), (0, [(2, 3)]), (1, [(2, 17)] * 3), (-1, [(2, 3)] * 2), (0, [(0, 3)] * 2)]:
        run, expect = (lambda *xs, a=axis: rk.stack(xs, a)), (lambda *xs, a=axis: np.stack(xs, a))
        yield rearrange(f"stack-axis={axis}", run, expect, *shapes)
    keys = {
        "int": np.s_[-2],
        "ints": np.s_[1, 2, 3],
        "slices": np.s_[1:, ::2, -3:],
        "reversed": np.s_[::-1, 1, 4:0:-2],
        "ellipsis": np.s_[None, ..., 2],
        "nothing": np.s_[2:2],
        "ids": [2, -1, 0, 2],
    }
    for name, key in keys.items():
        yield rearrange(f"index-{name}", operator.itemgetter(key), operator.itemgetter(key), (3, 4, 5))


def layout_cases():
    for layout in LAYOUTS[1:]:
        yield replace(binary("multiply"), layout=layout)
        yield replace(binary("subtract", ((5, 19), (19,)), ("float16", "float64")), layout=layout)
        yield replace(float_function("tanh", "float32"), layout=layout)
        yield replace(where([(5, 19)] * 3, "float32"), layout=layout)
        yield replace(log_softmax((5, 19), "float32", -1), layout=layout)


def large_cases():
    yield binary("multiply", ((700, 1, 65), (700, 6, 65)))
    yield binary("add", ((5000, 65), (65,)))
    yield binary("divide", ((300_001,), ()))
    yield comparisons(("float32", "float32"), "ties", ((300_001,), ()))
    yield log_softmax((2000, 151), "float32", -1)
    yield log_softmax((500, 301), "float32", 0)
    for name, (shape, axis) in product(
        ("sum", "argmax"), [((500_003,), None), ((9001, 33), 0), ((9001, 33), 1), ((3, 100_001), 1), ((70, 70, 70), 1)]
    ):
        yield reduction(name, shape, kind="ties" if name == "argmax" else None, axis=axis)
    yield reduction("mean", (300_001,), "float16")
    yield reduction("max", (3000, 101), axis=0)


def cases():
    return [
        *elementwise_cases(),
        *function_cases(),
        *reduction_cases(),
        *shape_cases(),
        *layout_cases(),
        *large_cases(),
    ]
