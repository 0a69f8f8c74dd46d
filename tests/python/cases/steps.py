"""Cases of optimizer steps."""

from dataclasses import replace
from itertools import product

import arrays
import numpy as np
import reference
from arrays import LAYOUTS, WIDTHS

import rowkit as rk
from cases.case import Case, label

OPTIMIZERS = {"sgd": rk.optim.SGD, "adagrad": rk.optim.Adagrad}
LR = 0.1


def steps(name, shape, count, data="float32", id_dtype="int64", kind="normal", pattern=None, **options):
    """Two steps, so that the state matters: on `count` rows each, or on dense gradients if that is None."""

    def gradient(rng):
        if count is None:
            return [arrays.values(rng, shape, data, kind)]
        if pattern:
            ids = arrays.patterned_ids(rng, pattern, count, shape[0])
        else:
            ids = arrays.ids(rng, (count,), shape[0], dtype=id_dtype)
        return [ids, arrays.values(rng, (count, *shape[1:]), data, kind)]

    def gradients(rows, parts):
        return parts if count is None else [rows(*parts[:2], shape), rows(*parts[2:], shape)]

    def run(start, *parts):
        w = rk.Parameter(start)
        optimizer = OPTIMIZERS[name]([w], LR, **options)
        for grad in gradients(rk.RowTensor, parts):
            optimizer.step([grad])
        return w

    return Case(
        label(name, data, shape, id_dtype, "dense" if count is None else count, kind, pattern, **options),
        lambda rng: [arrays.values(rng, shape, data), *gradient(rng), *gradient(rng)],
        run,
        lambda start, *parts: getattr(reference, name)(start, gradients(reference.Rows, parts), LR, **options),
    )


def bag_step(name, shape, ids_shape):
    """Forward, backward and update, with a loss whose gradient is exact."""

    def make(rng):
        ids = arrays.zipf_ids(rng, np.prod(ids_shape), shape[0]).reshape(ids_shape)
        return arrays.values(rng, shape), ids, arrays.values(rng, (ids_shape[0], shape[1]))

    def run(start, ids, dout):
        table = rk.Parameter(start)
        _, grads = rk.value_and_grad(lambda: rk.sum(rk.embedding_bag(table, ids) * dout), [table])()
        OPTIMIZERS[name]([table], LR).step(grads)
        return table

    def expect(start, ids, dout):
        return getattr(reference, name)(start, reference.embedding_bag_grads(dout, start, ids), LR)

    return Case(label(name, "bag-step", shape, ids_shape), make, run, expect)


def cases():
    for name in OPTIMIZERS:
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
