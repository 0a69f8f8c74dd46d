"""Random shapes, strides and ids against the reference, eager and replayed."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import Compiled, arrays, assert_same, reference
from support.arrays import BOUNDS, DTYPES, FLOATS, INTEGERS, LAYOUTS, NUMBERS, WRITABLE_LAYOUTS
from support.cases.one_hots import one_hot_reference
from support.optimizers import RECIPES, states_of

import rowkit as rk

quick = settings(max_examples=120, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)

SIZES = st.sampled_from([2, 3, 1, 4, 5, 0, 17])


def shapes(min_rank, max_rank):
    return st.lists(SIZES, min_size=min_rank, max_size=max_rank).map(tuple)


class Draw:
    """Draws arrays in any layout. Hypothesis picks the structure, and a seed for the contents."""

    def __init__(self, data):
        self.draw = data.draw
        self.rng = np.random.default_rng(data.draw(st.integers(0, 255)))

    def one_of(self, choices):
        return self.draw(st.sampled_from(choices))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, min_rank, max_rank):
        return self.draw(shapes(min_rank, max_rank))

    def laid_out(self, array):
        return arrays.lay_out(array, self.one_of(LAYOUTS))

    def values(self, shape, dtype, kind="normal"):
        return self.laid_out(arrays.values(self.rng, shape, dtype, kind))

    def bounds(self, n):
        return self.one_of(BOUNDS) if n else "skip"

    def ids(self, shape, n, bounds):
        return self.laid_out(arrays.ids(self.rng, shape, n, bounds, self.one_of(INTEGERS)))


def check(draw, op, inputs, options, wrt=(), op_reference=None):
    """Checks the result, `out=` and the gradients of one call."""
    run = getattr(rk, op)
    with np.errstate(all="ignore"):
        want = (op_reference or getattr(reference, op))(*inputs, **options)
    assert_same(run(*inputs, **options), want)

    out = arrays.guarded(want.shape, want.dtype, draw.one_of(WRITABLE_LAYOUTS))
    run(*inputs, **options, out=out)
    assert_same(out, want)
    assert arrays.guards_intact(out)

    if wrt and want.dtype != bool:
        tensors = [rk.asarray(array) for array in inputs]
        dout = draw.values(want.shape, want.dtype)
        _, pullback = rk.vjp(lambda: run(*tensors, **options), [tensors[i] for i in wrt])
        assert_same(pullback(dout), getattr(reference, f"{op}_grads")(dout, *inputs, **options)[: len(wrt)])


@quick
@given(st.data())
def test_gather(data):
    draw = Draw(data)
    shape = draw.shape(1, 4)
    axis = draw.integer(-len(shape), len(shape) - 1)
    batch_dims = draw.integer(0, axis % len(shape))
    bounds = draw.bounds(shape[axis])
    ids = draw.ids(shape[:batch_dims] + draw.shape(0, 2), shape[axis], bounds)
    options = {"axis": axis, "batch_dims": batch_dims, "bounds": bounds}
    check(draw, "gather", [draw.values(shape, draw.one_of(DTYPES)), ids], options, wrt=[0])


@quick
@given(st.data())
def test_embedding_lookup(data):
    draw = Draw(data)
    table = draw.values(draw.shape(1, 3), draw.one_of(FLOATS))
    bounds = draw.one_of(["skip", "clip"]) if len(table) else "skip"
    offset = draw.draw(st.integers(-3, 3) | st.sampled_from([2**63 - 1, 2**63 - 3, -(2**63), -(2**63) + 2]))
    options = {"offset": offset, "bounds": bounds, "dtype": draw.one_of([None, *FLOATS])}
    check(draw, "embedding_lookup", [table, draw.ids(draw.shape(0, 3), len(table), bounds)], options, wrt=[0])


@quick
@given(st.data())
def test_index_add(data):
    draw = Draw(data)
    shape, dtype = draw.shape(1, 3), draw.one_of(DTYPES)
    axis = draw.integer(-len(shape), len(shape) - 1)
    bounds = draw.bounds(shape[axis])
    ids = draw.ids(draw.draw(shapes(0, 2) | st.tuples(st.integers(200, 1500))), shape[axis], bounds)
    inputs = [draw.values(shape, dtype), ids, draw.values(reference.gather_shape(shape, ids.shape, axis), dtype)]
    check(draw, "index_add", inputs, {"axis": axis, "bounds": bounds}, wrt=[0, 2])


def draw_places(draw, form, batch_dims=0):
    """The shape of a tensor, ids of one form for it, the shape that they read, and the options."""
    shape = draw.shape(1 + batch_dims, 3)
    if form == "_nd":
        depth = draw.integer(0, len(shape) - batch_dims)
        bounds, leading = draw.bounds(min(shape)), shape[:batch_dims] + draw.shape(0, 2)
        ids = arrays.id_tuples(draw.rng, (*leading, depth), shape[batch_dims:], bounds, draw.one_of(INTEGERS))
        return shape, draw.laid_out(ids), reference.gather_nd_shape(shape, ids.shape, batch_dims), {"bounds": bounds}
    axis = draw.integer(-len(shape), len(shape) - 1)
    options = {"axis": axis, "bounds": draw.bounds(shape[axis])}
    if form == "_elements":
        lengths = [n - draw.integer(0, min(n, 2)) for n in shape]
        lengths[axis] = draw.draw(SIZES)
        return shape, draw.ids(tuple(lengths), shape[axis], options["bounds"]), tuple(lengths), options
    ids = draw.ids(draw.shape(0, 2), shape[axis], options["bounds"])
    return shape, ids, reference.gather_shape(shape, ids.shape, axis), options


@quick
@given(st.data())
def test_gathers_by_element_and_by_tuple(data):
    draw = Draw(data)
    form, batch_dims = draw.one_of([("_elements", 0), ("_nd", 0), ("_elements", 1), ("_nd", 1), ("_nd", 2)])
    shape, ids, _, options = draw_places(draw, form, batch_dims)
    options |= {"batch_dims": batch_dims} if form == "_nd" else {}
    check(draw, f"gather{form}", [draw.values(shape, draw.one_of(DTYPES)), ids], options, wrt=[0])


@pytest.mark.parametrize("form", ["", "_elements", "_nd"])
@quick
@given(st.data())
def test_scatters(form, data):
    draw = Draw(data)
    shape, ids, y_shape, options = draw_places(draw, form)
    dtype, kind = draw.one_of(DTYPES), draw.one_of(["normal", "ties", "special"])
    options["reduce"] = draw.one_of(["set", "sum", "prod", "min", "max"])
    inputs = [draw.values(shape, dtype, kind), ids, draw.values(y_shape, dtype, kind)]
    with np.errstate(all="ignore"):
        check(draw, f"scatter{form}", inputs, options, wrt=[0, 2])


@quick
@given(st.data())
def test_segment_reduce(data):
    draw = Draw(data)
    reduce, count = draw.one_of(["sum", "mean", "min", "max"]), draw.draw(SIZES)
    bounds, dtype = draw.bounds(count), draw.one_of(FLOATS if reduce == "mean" else DTYPES)
    ids = draw.ids(draw.draw(shapes(0, 2) | st.tuples(st.integers(200, 900))), count, bounds)
    y = draw.values(ids.shape + draw.shape(0, 2), dtype, draw.one_of(["normal", "ties"]))
    check(draw, "segment_reduce", [y, ids], {"num_segments": count, "reduce": reduce, "bounds": bounds}, wrt=[0])


@quick
@given(st.sampled_from(DTYPES).filter(lambda name: name != "bfloat16").flatmap(lambda d: hnp.arrays(d, shapes(0, 2))))
def test_unique(x):
    for is_sorted in (True, False):
        options = {"return_inverse": True, "return_counts": True, "sorted": is_sorted}
        with np.errstate(invalid="ignore"):
            assert_same(rk.unique(x, **options), reference.unique(x, **options))


@quick
@given(st.data())
def test_steps(data):
    draw = Draw(data)
    recipe, dtype = RECIPES[draw.one_of(list(RECIPES))], draw.one_of(["float32", "float64"])
    start, options = arrays.values(draw.rng, draw.shape(1, 3), dtype), dict(recipe.options)
    if "l1" not in options:
        options |= {"weight_decay": draw.one_of([0.0, 0.3]), "decoupled_weight_decay": draw.one_of([False, True])}
    memory, grads = arrays.lay_out(start, draw.one_of(WRITABLE_LAYOUTS)), []
    optimizer = recipe([rk.Parameter(memory, copy=False)], **options)
    for count in draw.draw(st.lists(st.sampled_from([None, 0, 1, 7, 600]), min_size=1, max_size=3)):
        if count is None or not len(start):
            grads.append(draw.values(start.shape, dtype))
            optimizer.step(grads[-1:])
        else:
            ids, values = draw.ids((count,), len(start), "raise"), draw.values((count, *start.shape[1:]), dtype)
            grads.append(reference.Rows(ids, values, start.shape))
            optimizer.step([rk.RowTensor(*grads[-1])])
    assert_same([memory, *states_of(optimizer)], reference.train(recipe.name, start, grads, 0.1, **options))
    assert arrays.guards_intact(memory)


@quick
@given(st.data())
def test_embedding_bag(data):
    draw = Draw(data)
    table = draw.values((draw.draw(SIZES), draw.integer(0, 70)), draw.one_of(FLOATS))
    bounds, mode = draw.bounds(len(table)), draw.one_of(["sum", "mean", "sqrtn", "max"])
    if draw.one_of([True, False]):
        lengths = draw.draw(st.lists(st.integers(0, 5) | st.integers(250, 600), max_size=5))
        offsets = [draw.laid_out(np.cumsum([0, *lengths]).astype(draw.one_of(["int64", "int32", "uint16"])))]
        ids = draw.ids((sum(lengths),), len(table), bounds)
    else:
        offsets, ids = [], draw.ids(draw.shape(2, 2), len(table), bounds)
    options = {"mode": mode, "bounds": bounds, "padding_id": draw.one_of([None, 0, 1, -1])}
    if mode != "max" and draw.one_of([True, False]):
        options["weights"] = draw.values(ids.shape, draw.one_of([table.dtype.name, "float32"]))
    check(draw, "embedding_bag", [table, ids, *offsets], options, wrt=[0] if mode == "sum" else [])


@quick
@given(st.data())
def test_one_hot(data):
    draw = Draw(data)
    shape, depth = draw.shape(0, 3), draw.integer(0, 70)
    bounds = draw.bounds(depth)
    options = {"depth": depth, "axis": draw.integer(-len(shape) - 1, len(shape)), "bounds": bounds}
    options |= {"dtype": draw.one_of(NUMBERS), "on_value": draw.integer(0, 9), "off_value": draw.integer(0, 9)}
    check(draw, "one_hot", [draw.ids(shape, depth, bounds)], options, op_reference=one_hot_reference)


@quick
@given(st.sampled_from(INTEGERS).flatmap(lambda d: hnp.arrays(d, shapes(1, 2))), st.integers(1, 300), st.data())
def test_any_ids_give_the_reference_result_or_name_the_first_bad_one(ids, n, data):
    table, bounds = np.arange(n, dtype="float32"), data.draw(st.sampled_from(BOUNDS))
    try:
        want = reference.gather(table, ids, bounds=bounds)
    except IndexError as error:
        with pytest.raises(IndexError, match=f"is {error.args[0]},"):
            rk.gather(table, ids, bounds=bounds)
    else:
        assert_same(rk.gather(table, ids, bounds=bounds), want)


@quick
@given(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=4), st.data())
def test_broadcasting(broadcast, data):
    draw = Draw(data)
    dtype = draw.one_of(["float32", "float64", "int32"])
    a, b = (draw.values(shape, dtype, "ties") for shape in broadcast.input_shapes)
    dout = draw.values(broadcast.result_shape, dtype, "ties")
    tensors = rk.asarray(a), rk.asarray(b)
    result, pullback = rk.vjp(lambda x, y: x * y, tensors, *tensors)
    assert_same(result, a * b)
    for grad, x, other in zip(pullback(dout), (a, b), (b, a), strict=True):
        want = np.zeros(x.size, dtype)
        np.add.at(want, np.broadcast_to(np.arange(x.size).reshape(x.shape), dout.shape), dout * other)
        np.testing.assert_array_equal(grad.numpy(), want.reshape(x.shape), strict=True)


@quick
@given(st.data())
def test_reductions_do_not_depend_on_strides(data):
    draw = Draw(data)
    x = draw.values(draw.shape(1, 4), draw.one_of(FLOATS), "positive")
    axis = draw.draw(st.none() | hnp.valid_tuple_axes(x.ndim, min_size=1))
    keepdims = draw.one_of([False, True])
    got = rk.sum(x, axis, keepdims=keepdims)
    assert_same(got, rk.sum(x.copy(), axis, keepdims=keepdims))
    with np.errstate(all="ignore"):
        assert_same(got, reference.reduce_sum(x, axis, keepdims=keepdims), slack=32)


@quick
@given(st.data())
def test_basic_indexing_reads_and_writes_as_numpy_does(data):
    draw = Draw(data)
    x = draw.values(draw.shape(0, 4), draw.one_of(DTYPES))
    key = draw.draw(hnp.basic_indices(x.shape, allow_newaxis=True))
    assert_same(rk.asarray(x)[key], x[key])

    tensor, y = rk.Tensor(x), draw.values(np.shape(x[key]), x.dtype)
    tensor[key] = y
    x[key] = y
    assert_same(tensor, x)


@quick
@given(st.data())
def test_one_graph_serves_inputs_of_any_size_and_layout(data):
    def fn(table, bias, ids, offsets, weights):
        def loss():
            pooled = rk.embedding_bag(table, ids, offsets, mode="mean", weights=weights, bounds="skip") + bias
            spread = rk.index_add(rk.tanh(table), ids, rk.embedding_lookup(table, ids, bounds="clip"), bounds="skip")
            return rk.sum(rk.softplus(pooled) * rk.mean(spread, 0)) + rk.sum(rk.max(spread, 1))

        return rk.value_and_grad(loss, [table, bias, weights])()

    draw, step = Draw(data), Compiled(fn)
    for _ in range(3):
        rows, width, count = draw.integer(1, 6), draw.integer(1, 20), draw.draw(SIZES)
        inputs = [
            draw.values((rows, width), "float32"),
            draw.values((draw.one_of([width, 1]),), "float32"),
            arrays.ids(draw.rng, (count,), rows, "skip"),
            arrays.offsets(draw.rng, count, draw.integer(1, 5)),
            draw.values((count,), "float32", "positive"),
        ]
        tensors = [rk.asarray(array) for array in inputs]
        assert_same(step(*tensors), fn(*tensors))
    assert step.runs == 1
