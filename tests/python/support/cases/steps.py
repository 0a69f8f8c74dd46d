"""Cases of optimizer steps, and of clipping."""

from dataclasses import replace
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import FLOATS, LAYOUTS, WIDTHS
from support.cases.case import Case, label
from support.optimizers import RECIPES, states_of

LR = 0.1
HALVES = ("float16", "bfloat16")


def draw_gradient(rng, shape, count, data="float32", id_dtype="int64", kind="normal", pattern=None):
    """The indices and values of `count` rows, or a dense gradient if that is None."""
    if count is None:
        return [arrays.values(rng, shape, data, kind)]
    if pattern:
        ids = arrays.patterned_ids(rng, pattern, count, shape[0])
    else:
        ids = arrays.ids(rng, (count,), shape[0], dtype=id_dtype)
    return [ids, arrays.values(rng, (count, *shape[1:]), data, kind)]


def steps(recipe, shape, count, data="float32", id_dtype="int64", kind="normal", pattern=None, grads=None, **changes):
    """Two steps, so that the state matters. The result is the parameter and its states.

    `grads` is the gradients' dtype. How 16-bit parameters are rounded is checked in test_rounding.py.
    """
    name, options = RECIPES[recipe].name, RECIPES[recipe].options | changes

    def make(rng):
        parts = [draw_gradient(rng, shape, count, grads or data, id_dtype, kind, pattern) for _ in range(2)]
        return [arrays.values(rng, shape, data), *parts[0], *parts[1]]

    def gradients(rows, parts):
        return parts if count is None else [rows(*parts[:2], shape), rows(*parts[2:], shape)]

    def run(start, *parts):
        w = rk.Parameter(start)
        optimizer = getattr(rk.optim, name)([w], LR, **options)
        for grad in gradients(rk.RowTensor, parts):
            optimizer.step([grad])
        return w, *states_of(optimizer)

    def expect(start, *parts):
        return reference.train(name, start, gradients(reference.Rows, parts), LR, **options)

    return Case(
        label(recipe, data, shape, id_dtype, "dense" if count is None else count, kind, pattern, grads, **changes),
        make,
        run,
        None if data in HALVES else expect,
    )


def bag_step(recipe, shape, ids_shape, max_norm=None):
    """Forward, backward, perhaps clipping, and update, with a loss whose gradient is exact."""
    name, options = RECIPES[recipe]

    def make(rng):
        ids = arrays.zipf_ids(rng, np.prod(ids_shape), shape[0]).reshape(ids_shape)
        return arrays.values(rng, shape), ids, arrays.values(rng, (ids_shape[0], shape[1]))

    def run(start, ids, dout):
        table = rk.Parameter(start)
        _, grads = rk.value_and_grad(lambda: rk.sum(rk.embedding_bag(table, ids) * dout), [table])()
        RECIPES[recipe]([table], LR).step(rk.optim.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads)
        return table

    def expect(start, ids, dout):
        grads = reference.embedding_bag_grads(dout, start, ids)
        grads = reference.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads
        return reference.train(name, start, grads, LR, **options)[0]

    return Case(label(recipe, "bag-step", shape, ids_shape, max_norm), make, run, expect)


def plain_cases():
    """SGD and Adagrad without options have kernels of their own."""
    for name in ("sgd", "adagrad"):
        for width, dtype in product(WIDTHS, ("float32", "float64")):
            yield steps(name, (30, width), 25, dtype)
        for shape, dtype in product(((), (37,), (5, 19), (0, 3)), ("float32", "float64")):
            yield steps(name, shape, None, dtype)
        for count, width in product((256, 257, 513), (1, 17)):
            yield steps(name, (5, width), count, pattern="equal")
        for kind in ("zeros", "special", "subnormal"):
            yield steps(name, (30, 19), 25, kind=kind)
        for layout, count in product(LAYOUTS[1:], (25, None)):
            yield replace(steps(name, (30, 19), count), layout=layout)
        yield steps(name, (30,), 25)
        yield steps(name, (30, 2, 3), 25, id_dtype="uint8")
        yield steps(name, (30, 3), 0)
        yield steps(name, (5000, 33), 15_000, pattern="zipf")
        yield steps(name, (3001, 129), None)
        yield bag_step(name, (20, 5), (6, 3))
        yield bag_step(name, (5000, 64), (600, 32))
    for dtype, count in product(("float32", "float64"), (25, None)):
        yield steps("adagrad", (30, 19), count, dtype, eps=0.01, initial_accumulator=0.1)


def rule_cases():
    for name in ("momentum", "rowwise", "adam", "amsgrad", "ftrl", "proximal"):
        for dtype, count in product(("float32", "float64"), (25, None)):
            yield steps(name, (30, 19), count, dtype)
        for shape in ((30,), (30, 1), (30, 16), (30, 2, 3), (30, 129), (30, 0)):
            yield steps(name, shape, 25)
        for shape in ((), (37,), (0, 3), (2, 4097)):
            yield steps(name, shape, None)
        for count in (256, 257):
            yield steps(name, (5, 17), count, pattern="equal")
        for kind in ("zeros", "special", "subnormal"):
            yield steps(name, (30, 19), 25, kind=kind)
        for layout, count in (("columns", 25), ("transposed", None), ("unaligned", 25)):
            yield replace(steps(name, (30, 19), count), layout=layout)
        yield steps(name, (30, 3), 0)
        yield steps(name, (2000, 33), 4000, id_dtype="int32", pattern="zipf")
        yield steps(name, (401, 129), None)
        yield bag_step(name, (20, 5), (6, 3), max_norm=1.5)
    yield steps("adam", (3, 20_001), 4)
    yield steps("rowwise", (3, 20_001), 4)


def option_cases():
    for name, decoupled, count in product(("sgd", "momentum", "adagrad", "rowwise", "adam"), (False, True), (25, None)):
        yield steps(name, (30, 19), count, weight_decay=0.3, decoupled_weight_decay=decoupled)
    for dtype in ("float32", "float64"):
        yield steps("adam", (30, 19), 25, dtype, betas=(0.5, 0.7), eps=0.01, weight_decay=0.3)
        yield steps("adam", (30, 19), 25, dtype, betas=(0.0, 0.0))
        yield steps("rowwise", (30, 19), 25, dtype, eps=0.01, initial_accumulator=0.1, weight_decay=0.3)
    for name, l1, l2 in product(("ftrl", "proximal"), (0.0, 2.0), (0.0, 0.7)):
        yield steps(name, (30, 19), 25, l1=l1, l2=l2, initial_accumulator=0.3)
    for dtype, power in product(("float32", "float64"), (0.0, -1.0, -0.3, -1.5)):
        # A general power is off by a few ulp, and the difference of two of them is then divided by `lr`.
        yield replace(steps("ftrl", (30, 19), 25, dtype, lr_power=power), slack=0 if power in (0, -1) else 1000)


def half_cases():
    for name, dtype in product(RECIPES, HALVES):
        yield steps(name, (30, 19), 25, dtype)
        yield steps(name, (30, 19), None, dtype, grads="float32")
    for dtype in HALVES:
        yield steps("sgd", (30, 129), 25, dtype, kind="special")
        yield steps("adam", (5, 17), 600, dtype, pattern="equal", weight_decay=0.3)
        yield steps("adam", (2000, 33), 4000, dtype, pattern="zipf", grads="float32")
        yield steps("sgd", (3, 20_001), 4, dtype)
        yield steps("sgd", (401, 129), None, dtype)
    yield steps("adam", (30, 19), 25, "float16", grads="bfloat16")


def clipping(parts, max_norm, kind="normal", pattern=None):
    """`parts` has the shape, the number of rows (None if it is dense) and the dtype of each gradient."""

    def make(rng):
        return [a for part in parts for a in draw_gradient(rng, *part, kind=kind, pattern=pattern)]

    def gradients(rows, inputs):
        rest = iter(inputs)
        return [next(rest) if count is None else rows(next(rest), next(rest), shape) for shape, count, _ in parts]

    return Case(
        label("clip_by_global_norm", *(label(*part) for part in parts), kind, pattern, max_norm=max_norm),
        make,
        lambda *inputs: rk.optim.clip_by_global_norm(gradients(rk.RowTensor, inputs), max_norm),
        lambda *inputs: reference.clip_by_global_norm(gradients(reference.Rows, inputs), max_norm),
        # Squares are summed in float64, in an order that only a float64 norm can show.
        slack=4 if any(dtype == "float64" for *_, dtype in parts) else 0,
    )


def clipping_cases():
    for dtype, count, max_norm in product(FLOATS, (25, None), (0.7, 1000)):
        yield clipping([((9, 19), count, dtype)], max_norm)
    for dtype, max_norm in product(FLOATS, (0, 3)):
        yield clipping([((9, 5), 25, "float32"), ((), None, dtype), ((40,), 7, dtype)], max_norm)
    for kind in ("zeros", "subnormal", "special"):
        yield clipping([((9, 19), 25, "float32"), ((7,), None, "float32")], 1, kind)
    for layout in LAYOUTS[1:]:
        yield replace(clipping([((9, 19), 25, "float32"), ((7, 3), None, "float16")], 1), layout=layout)
    for count in (256, 257):
        yield clipping([((5, 17), count, "float32")], 1, pattern="equal")
    yield clipping([((5, 3), 0, "float32"), ((0, 3), None, "float32"), ((5, 0), 4, "float32")], 1)
    yield clipping([((3000, 33), 6000, "float32"), ((401, 129), None, "float32")], 1, pattern="zipf")


def cases():
    return [*plain_cases(), *rule_cases(), *option_cases(), *half_cases(), *clipping_cases()]
