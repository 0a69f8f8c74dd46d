"""Every way in which rowkit uses ids, behind one signature, for the properties that must hold for them all.

A use takes a table `x` of shape (rows, width), 1-D `ids` of its rows, and `y` with a row for each id.
It may write to `x`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import rowkit as rk
from support import reference
from support.optimizers import RECIPES

DIFFERENTIABLE = ("x", "table", "y", "weights")
REDUCES = ("set", "sum", "prod", "min", "max")


@dataclass(frozen=True)
class Use:
    run: Callable  # tensors -> rowkit's result
    expect: Callable  # arrays -> the right result
    bounds: tuple[str, ...] = ()  # the values that `bounds=` may have, if there is such an option
    vjp: Callable | None = None  # for a backward pass: tensors -> the forward result and the pullback

    def options(self, bounds):
        """`bounds=`, where the use has it."""
        return {"bounds": bounds} if bounds in self.bounds else {}


def signs(rng, *shape, dtype="float32"):
    """Data whose sums and products are exact, however many terms they have."""
    return (rng.integers(0, 2, shape, "int8") * 2 - 1).astype(dtype)


def inputs(ids, rows=10, width=3, dtype="float32"):
    rng = np.random.default_rng(len(ids))
    return (
        signs(rng, rows, width, dtype=dtype) * rng.integers(1, 9, (rows, 1)).astype(dtype),
        ids,
        signs(rng, len(ids), width, dtype=dtype),
    )


def tensors(arrays, device="cpu"):
    return [rk.Tensor(array, device=device) for array in arrays]


def op_uses(label, op, arguments, is_quantized=False, **fixed):
    """An op's forward call, its call in place if it has one, and its backward pass with its own result as `dout`."""

    def given(*inputs):
        named = arguments(*inputs)
        if is_quantized and not isinstance(named["table"], rk.QuantizedTable):
            named["table"] = rk.quantize(named["table"])
        return named

    def given_to_reference(*inputs):
        named = arguments(*inputs)
        return named | {"table": rk.quantize(named["table"]).dequantize().numpy()} if is_quantized else named

    def run(*inputs, **options):
        return getattr(rk, op)(**given(*inputs), **fixed, **options)

    def run_in_place(*inputs, **options):
        named = given(*inputs)
        return getattr(rk, op)(**named, **fixed, **options, out=named["x"])

    def expect(*inputs, **options):
        return getattr(reference, op)(**given_to_reference(*inputs), **fixed, **options)

    def vjp(*inputs, **options):
        named = given(*inputs)
        wrt = [named[key] for key in DIFFERENTIABLE if isinstance(named.get(key), rk.Tensor)]
        return rk.vjp(lambda: getattr(rk, op)(**named, **fixed, **options), wrt)

    def expect_grads(*inputs, **options):
        named, dout = given_to_reference(*inputs), expect(*inputs, **options)
        return getattr(reference, f"{op}_grads")(dout, **named, **fixed, **options)[is_quantized:]

    bounds, keys = ("raise", "signed", "skip", "clip"), arguments(*inputs(np.arange(2))).keys()
    yield label, Use(run, expect, bounds)
    if {"x", "y"} <= keys:
        yield f"{label} in place", Use(run_in_place, expect, bounds)
    if any(key in keys for key in DIFFERENTIABLE if not (is_quantized and key == "table")):
        yield f"{label} backward", backward(vjp, expect_grads, bounds)


def backward(vjp, expect, bounds=()):
    def run(*inputs, **options):
        out, pullback = vjp(*inputs, **options)
        return pullback(out)

    return Use(run, expect, bounds, vjp)


def transposed(x):
    return rk.transpose(x) if isinstance(x, rk.Tensor) else x.T


def read_uses():
    yield from op_uses("gather", "gather", lambda x, ids, y: {"x": x, "ids": ids})
    yield from op_uses("gather sparse", "gather", lambda x, ids, y: {"x": x, "ids": ids}, sparse_grad=True)
    yield from op_uses("gather scalars", "gather", lambda x, ids, y: {"x": x[:, -1], "ids": ids})
    yield from op_uses("gather last axis", "gather", lambda x, ids, y: {"x": transposed(x), "ids": ids}, axis=1)
    yield from op_uses("gather_elements", "gather_elements", lambda x, ids, y: {"x": x, "ids": ids[:, None]})
    yield from op_uses("gather_nd", "gather_nd", lambda x, ids, y: {"x": x, "ids": ids[:, None]})
    yield from op_uses("one_hot", "one_hot", lambda x, ids, y: {"ids": ids, "depth": len(x)})


def embedding_uses():
    def uneven_bags(x, ids, y):
        return {"table": x, "ids": ids, "offsets": np.array([0, 0, 1, len(ids), len(ids)])}

    def weighted_bags(x, ids, y):
        return {"table": x, "ids": ids[:, None], "weights": y[:, :1]}

    for prefix, is_quantized in (("", False), ("quantized ", True)):
        yield from op_uses(
            f"{prefix}lookup", "embedding_lookup", lambda x, ids, y: {"table": x, "ids": ids}, is_quantized
        )
        yield from op_uses(f"{prefix}bag weighted", "embedding_bag", weighted_bags, is_quantized)
        yield from op_uses(f"{prefix}bag padded", "embedding_bag", uneven_bags, is_quantized, padding_id=1)
        for mode in ("mean", "max"):
            yield from op_uses(f"{prefix}bag {mode}", "embedding_bag", uneven_bags, is_quantized, mode=mode)


def write_uses():
    def rows(x, ids, y):
        return {"x": x, "ids": ids, "y": y}

    def elements(x, ids, y):
        return {"x": x, "ids": ids[:, None], "y": y[:, :1]}

    def tuples(x, ids, y):
        return {"x": x, "ids": ids[:, None], "y": y}

    def segments(x, ids, y):
        return {"y": y, "ids": ids, "num_segments": len(x)}

    yield from op_uses("index_add", "index_add", rows)
    yield from op_uses("index_add scalars", "index_add", lambda x, ids, y: rows(x[:, -1], ids, y[:, -1]))
    yield from op_uses(
        "index_add last axis", "index_add", lambda x, ids, y: rows(transposed(x), ids, transposed(y)), axis=1
    )
    for reduce in ("set", "prod", "min"):
        yield from op_uses(f"scatter {reduce}", "scatter", rows, reduce=reduce)
    yield from op_uses("scatter_elements sum", "scatter_elements", elements, reduce="sum")
    yield from op_uses("scatter_nd max", "scatter_nd", tuples, reduce="max")
    for reduce in ("sum", "mean", "max"):
        yield from op_uses(f"segment_reduce {reduce}", "segment_reduce", segments, reduce=reduce)


def subscript_uses():
    def assign(x, ids, y):
        x[ids] = y
        return x

    def expect_assignment(x, ids, y):
        return reference.scatter(x, ids, y, bounds="signed")

    yield "subscript", Use(lambda x, ids, y: x[ids], lambda x, ids, y: x[ids])
    yield (
        "subscript backward",
        backward(
            lambda x, ids, y: rk.vjp(lambda: x[ids], [x]),
            lambda x, ids, y: reference.gather_grads(x[ids], x, ids, bounds="signed"),
        ),
    )
    yield "assignment", Use(assign, expect_assignment)
    yield (
        "assignment backward",
        backward(
            lambda x, ids, y: rk.vjp(lambda: assign(x.copy(), ids, y), [x, y]),
            lambda x, ids, y: reference.scatter_grads(expect_assignment(x, ids, y), x, ids, y, bounds="signed"),
        ),
    )


def row_use(run, expect):
    """`run` and `expect` take `x`, and a row tensor of its shape."""
    return Use(
        lambda x, ids, y: run(x, rk.RowTensor(ids, y, x.shape)),
        lambda x, ids, y: expect(x, reference.Rows(ids.astype("int64"), y, x.shape)),
    )


def step_use(recipe):
    def run(x, rows):
        optimizer = recipe(x)
        optimizer.step(rows)
        return x

    return row_use(run, lambda x, rows: reference.train(recipe.name, x, [rows], 0.1, **recipe.options)[0])


def row_uses():
    yield "coalesce", row_use(lambda x, rows: rows.coalesce(), lambda x, rows: reference.coalesce(rows))
    yield "to_dense", row_use(lambda x, rows: rows.to_dense(), lambda x, rows: reference.to_dense(rows))
    yield "rows plus tensor", row_use(lambda x, rows: rows + x, lambda x, rows: reference.index_add(x, *rows[:2]))
    yield (
        "clipping",
        row_use(
            lambda x, rows: rk.optim.clip_by_global_norm([rows], 1),
            lambda x, rows: reference.clip_by_global_norm([rows], 1),
        ),
    )
    for name, recipe in RECIPES.items():
        yield f"step {name}", step_use(recipe)


def unique_use(is_sorted):
    options = {"return_inverse": True, "return_counts": True, "sorted": is_sorted}
    return Use(lambda x, ids, y: rk.unique(ids, **options), lambda x, ids, y: reference.unique(ids, **options))


# To `unique` no id is bad.
CHECKED_USES = dict([*read_uses(), *embedding_uses(), *write_uses(), *subscript_uses(), *row_uses()])
USES = CHECKED_USES | {"unique": unique_use(True), "unique unsorted": unique_use(False)}


def every(uses):
    return pytest.mark.parametrize("use", uses.values(), ids=uses)
