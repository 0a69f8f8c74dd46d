"""Every way in which rowkit uses ids, behind one signature, for the properties that must hold for them all.

These are the uses below, and those of each module in `support.cases` that has a function `uses`.
"""

import numpy as np
import pytest

import rowkit as rk
from support import reference
from support.cases import collect
from support.cases.use import Use, backward, op_uses
from support.optimizers import RECIPES

REDUCES = ("set", "sum", "prod", "min", "max")


def transposed(x):
    return rk.transpose(x) if isinstance(x, rk.Tensor) else x.T


def read_uses():
    yield from op_uses("gather", "gather", lambda x, ids, y: {"x": x, "ids": ids})
    yield from op_uses("gather sparse", "gather", lambda x, ids, y: {"x": x, "ids": ids}, sparse_grad=True)
    yield from op_uses("gather scalars", "gather", lambda x, ids, y: {"x": x[:, -1], "ids": ids})
    yield from op_uses("gather last axis", "gather", lambda x, ids, y: {"x": transposed(x), "ids": ids}, axis=1)
    yield from op_uses("gather_elements", "gather_elements", lambda x, ids, y: {"x": x, "ids": ids[:, None]})
    yield from op_uses("gather_nd", "gather_nd", lambda x, ids, y: {"x": x, "ids": ids[:, None]})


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
CHECKED_USES = dict([*read_uses(), *embedding_uses(), *write_uses(), *subscript_uses(), *row_uses(), *collect("uses")])
USES = CHECKED_USES | {"unique": unique_use(True), "unique unsorted": unique_use(False)}


def every(uses):
    return pytest.mark.parametrize("use", uses.values(), ids=uses)
