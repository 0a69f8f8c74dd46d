"""Gradients where a tensor's memory is also NumPy's, or another tensor's."""

import copy
import math
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_holds, assert_rows, assert_same, grad, raises, scratch_bytes

import rowkit as rk
import rowkit.mindspore as ms

both_modes = pytest.mark.parametrize("mode", [lambda fn: fn, rk.jit], ids=["eager", "compiled"])


@pytest.fixture
def x():
    return rk.Parameter([1.0, 2.0, 3.0])


def dense(gradient):
    return gradient.to_dense() if isinstance(gradient, rk.RowTensor) else gradient


# Conversions

IMPLICIT = {
    "dot": lambda t: np.dot(t, np.ones(3)),
    "ufunc": np.exp,
    "reduction": np.add.reduce,
    "function": lambda t: np.concatenate([np.ones(1), t]),
    "asarray": np.asarray,
    "array-of-list": lambda t: np.array([t[0], t[1]]),
    "in-place": lambda t: operator.iadd(np.ones(3), t),
    "assignment": lambda t: operator.setitem(np.ones(3), ..., t),
    "element": lambda t: operator.setitem(np.ones(3), 0, t[0]),
    "bfloat16": lambda t: np.asarray(t.astype("bfloat16")),
    "buffer": memoryview,
    "pickle": pickle.dumps,
    "math-in-a-test": lambda t: math.isnan(math.exp(t[0])),
    "dlpack": np.from_dlpack,
    "math": lambda t: math.exp(t[0]) + float(1),
    "scalar": lambda t: np.float32(t[0]),
    "out": lambda t: rk.gather(t, [0], out=np.ones(1, "float32")),
    "out-of-list": lambda t: rk.gather([t[0]], [0], out=np.ones(1, "float32")),
}


@both_modes
@pytest.mark.parametrize("convert", IMPLICIT.values(), ids=IMPLICIT)
def test_an_implicit_conversion_that_would_lose_a_gradient_is_refused(x, convert, mode):
    def fn(through):
        convert(through(x * 2))
        return rk.sum(x)

    with pytest.raises((RuntimeError, BufferError, ValueError)) as caught:
        mode(rk.value_and_grad(fn, x))(lambda t: t)
    # NumPy wraps the error of a single element in one of its own.
    assert "stop_gradient" in f"{caught.value} {caught.value.__cause__}"
    assert_holds(mode(rk.value_and_grad(fn, x))(rk.stop_gradient)[1], [1, 1, 1])


def test_explicit_conversions_stay_allowed_and_give_constants(x):
    def fn():
        y = x * 2
        assert (y.tolist(), y[0].item(), float(y[1]), int(y[2])) == ([2, 4, 6], 2, 4, 6)
        assert (f"{y[0]:.1f}", "%.1f" % y[0], np.shape(y)) == ("2.0", "2.0", (3,))  # noqa: UP031
        assert "2." in repr(y)
        assert np.isfinite(y).all()
        return rk.sum(x * x.numpy()) + rk.sum(x[1:].numpy()[:1]) + rk.sum(y.numpy())

    assert_holds(grad(fn, x), [1, 2, 3])


def test_tests_and_positions_have_no_gradient_to_lose(x):
    def fn():
        y = x * 2
        assert (math.isnan(y[0]), math.isfinite(y[0]), math.isclose(y[0], y[1])) == (False, True, False)
        assert (np.argmax(y), np.argsort(-y).tolist(), np.count_nonzero(y)) == (2, [2, 1, 0], 3)
        assert (np.allclose([2, 4, 6], y), np.array_equal(x, y), np.any(y)) == (True, False, True)
        return rk.sum(y + np.ones_like(y))

    assert_holds(grad(fn, x), [2, 2, 2])


QUANTIZED_READS = {
    "lookup": lambda table: rk.embedding_lookup(table, [0]),
    "bag": lambda table: rk.embedding_bag(table, [[0]]),
    "dequantize": lambda table: table.dequantize(),
}


@both_modes
@pytest.mark.parametrize("read", QUANTIZED_READS.values(), ids=QUANTIZED_READS)
def test_a_gradient_that_reaches_a_quantised_table_is_refused(read, mode):
    table = rk.Parameter([[0.0, 2.25, 15.0]])
    with raises(RuntimeError, "quantised", "stop_gradient"):
        mode(lambda: grad(lambda: rk.sum(read(rk.quantize(table, 4))), table))()

    def straight_through():
        return rk.sum(rk.square(table + rk.stop_gradient(read(rk.quantize(table, 4)) - table)))

    step = mode(lambda: grad(straight_through, table))
    for _ in range(4):
        assert_holds(step(), [[0, 4, 30]])
    assert_holds(grad(lambda: rk.sum(table * read(rk.quantize(rk.stop_gradient(table), 4))), table), [[0, 2, 15]])


def on_another_thread(fn):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(fn).result()


def test_a_gradient_that_reaches_another_thread_s_result_is_refused(x):
    for fn in (
        lambda: on_another_thread(lambda: rk.sum(rk.gather(x, [0]) * 2)),
        lambda: rk.sum(x + on_another_thread((x * 2).sum)),
        lambda: rk.sum(on_another_thread(lambda: operator.iadd(rk.zeros(3), x))),
    ):
        with raises(RuntimeError, "another thread", "stop_gradient"):
            grad(fn, x)


def test_another_thread_may_compute_constants_and_metrics(x):
    grad(lambda: rk.sum(x), x)
    earlier = x * 10

    def fn():
        assert (on_another_thread(x.sum) * 2).item() == 12
        best, frozen = on_another_thread(lambda: (rk.argmax(x), rk.stop_gradient(x) * 2))
        return rk.sum(x * (frozen + on_another_thread(earlier.copy))) + rk.gather(x, best)

    assert_holds(grad(fn, x), [12, 24, 37])


def test_a_copy_of_a_mindspore_tensor_keeps_its_gradient_and_a_pickle_is_refused():
    x = ms.Tensor([1.0, 2.0])
    assert ms.grad(lambda x: (copy.deepcopy(x * 2) + copy.copy(x)).sum())(x).tolist() == [3, 3]
    with raises(RuntimeError, "pickle", "stop_gradient"):
        ms.grad(lambda x: pickle.loads(pickle.dumps(x)).sum())(x)


def test_a_tensor_that_was_written_on_the_tape_can_be_read_explicitly(x):
    def fn():
        total = rk.zeros(3)
        total += x
        return rk.sum(total * total.numpy())

    assert_holds(grad(fn, x), [1, 2, 3])


def test_rowkit_s_own_conversions_keep_the_gradient(x):
    assert_holds(grad(lambda: rk.sum(rk.from_dlpack(x) + copy.copy(x) + np.ones(3, "float32") * x), x), [3, 3, 3])


def test_an_outer_tape_counts_too(x):
    other = rk.Tensor(1.0)
    with raises(RuntimeError, "stop_gradient"):
        grad(lambda: grad(lambda: other * np.exp(x)[0], other), x)


def test_the_mindspore_front_refuses_and_allows_the_same():
    value = ms.Tensor([1.0, 2.0])
    with raises(RuntimeError, "stop_gradient"):
        ms.grad(lambda t: ms.Tensor(np.exp(t)).sum())(value)
    assert_holds(ms.grad(lambda t: (t * ms.Tensor(t.asnumpy()) + value).sum())(value), [1, 2])


# Views made beforehand

VIEWS = {
    "slice": lambda t: t[1:],
    "reshape": lambda t: t.reshape((1, 3)),
    "transpose": rk.transpose,
    "numpy": lambda t: t.numpy()[::-1],
    "dlpack": lambda t: rk.asarray(np.from_dlpack(t)),
    "parameter": lambda t: rk.Parameter(t[:2], copy=False),
}
every_view = pytest.mark.parametrize("view_of", VIEWS.values(), ids=VIEWS)


@both_modes
@every_view
def test_a_view_made_beforehand_never_loses_its_gradient(x, view_of, mode):
    view = view_of(x)
    with raises(RuntimeError, "shares memory"):
        mode(rk.value_and_grad(lambda: rk.sum(rk.reshape(view, -1)[:2]) + rk.sum(x), x))()
    view = rk.asarray(view)
    with raises(RuntimeError, "shares memory"):
        mode(rk.value_and_grad(lambda: rk.sum(x), view))()
    with raises(RuntimeError, "share memory"):
        mode(rk.value_and_grad(lambda: rk.sum(view), [x, view]))()


@every_view
def test_stop_gradient_made_beforehand_still_stops(x, view_of):
    view = view_of(rk.stop_gradient(x))
    assert_holds(grad(lambda: rk.sum(view) + rk.sum(x), x), [1, 1, 1])


def test_a_view_that_no_gradient_reaches_is_harmless(x):
    view = x[1:]
    _, gradient = rk.value_and_grad(lambda: (rk.sum(x * (view[0] > 0)), view * 2), x, has_aux=True)()
    assert_holds(gradient, [1, 1, 1])


@pytest.mark.parametrize(
    "keys", [np.s_[:2, 2:], np.s_[::2, 1::2], (np.s_[:, :2], np.s_[:, 2:]), np.s_[1::-1, 2:]], ids=str
)
@pytest.mark.parametrize("make", [rk.ones, np.ones])
def test_parts_of_one_buffer_that_share_no_element_are_independent(keys, make):
    buffer = make((4, 4), "float32")
    first, second = (rk.asarray(buffer[key]) for key in keys)
    assert dense(grad(lambda: rk.sum(first * second), first)).numpy().all()
    assert dense(grad(lambda: rk.sum(first * buffer[keys[1]]), first)).numpy().all()


def test_the_alias_of_one_among_many_tensors_is_found():
    buffer = np.ones(60, "float32")
    parts = [rk.asarray(buffer[start : start + 2]) for start in range(57, -1, -3)]
    for place in range(60):
        step = rk.value_and_grad(rk.sum, parts)
        if place % 3 == 2:
            step(buffer[place : place + 1])
        else:
            with raises(RuntimeError, "shares memory"):
                step(buffer[place : place + 1])


def test_an_array_under_a_tensor_that_was_written_on_the_tape_is_refused(x):
    def fn():
        array = np.zeros(3, "float32")
        rk.asarray(array).copy_from(x)
        return rk.sum(array)

    with raises(RuntimeError, "shares memory"):
        grad(fn, x)


@pytest.mark.parametrize("view_of", [VIEWS["slice"], VIEWS["numpy"]])
def test_a_replay_refuses_a_view_that_the_recording_did_not_have(x, view_of):
    step = rk.jit(rk.value_and_grad(lambda y: rk.sum(x) * rk.sum(y), x))
    for _ in range(3):
        assert_holds(step(rk.ones(2))[1], [2, 2, 2])
    with raises(RuntimeError, "shares memory"):
        step(view_of(x))


def test_a_replay_refuses_an_input_of_which_it_has_captured_a_view(x):
    view = x[1:]
    step = rk.jit(lambda w: grad(lambda: rk.sum(w) + rk.sum(view), w))
    for _ in range(3):
        step(rk.Parameter([0.0, 0.0, 0.0]))
    with raises(RuntimeError, "shares memory"):
        step(x)


# Buffers that are refilled

IDS, OFFSETS, WEIGHTS = np.array([0, 2, 2]), np.array([0, 1, 3]), np.array([1, 5, -2], "float32")
USES = {
    "lookup": (IDS, rk.embedding_lookup),
    "gather": (IDS, rk.gather),
    "gather_elements": (IDS, rk.gather_elements),
    "gather_nd": (IDS[:, None], rk.gather_nd),
    "bag-ids": (IDS, lambda t, ids: rk.embedding_bag(t, ids, OFFSETS, mode="mean")),
    "bag-offsets": (OFFSETS, lambda t, offsets: rk.embedding_bag(t, IDS, offsets, mode="mean")),
    "bag-weights": (WEIGHTS, lambda t, weights: rk.embedding_bag(t, IDS, OFFSETS, weights=weights)),
    "bag-table": (WEIGHTS, lambda t, table: rk.embedding_bag(table, IDS, OFFSETS, weights=t)),
    "index_add": (IDS, lambda t, ids: rk.index_add(rk.zeros(3), ids, t)),
    "scatter-x": (WEIGHTS, lambda t, base: rk.scatter(base, IDS, t, reduce="prod")),
    "scatter-y": (WEIGHTS, lambda t, y: rk.scatter(t, IDS, y, reduce="max")),
    "segments": (IDS, lambda t, ids: rk.segment_reduce(t, ids, 3, reduce="max")),
    "coalesce": (IDS, lambda t, ids: rk.RowTensor(ids, t, (3,)).coalesce().to_dense()),
    "multiply": (WEIGHTS, operator.mul),
    "divide": (WEIGHTS, operator.truediv),
    "maximum": (WEIGHTS, rk.maximum),
    "where": (WEIGHTS > 0, lambda t, mask: rk.where(mask, t, 0)),
}
HOLDERS = {
    "array": (np.array, lambda array: array),
    "tensor": (rk.Tensor, rk.Tensor.numpy),
    "dlpack": (rk.Tensor, np.from_dlpack),
}


@pytest.mark.parametrize("when", ["function", "pullback"])
@pytest.mark.parametrize(("make", "expose"), HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize(("values", "use"), USES.values(), ids=USES)
def test_a_buffer_may_be_refilled_before_the_backward_pass(x, values, use, make, expose, when):
    def loss(operand):
        result = use(x, operand)
        return rk.sum(result * rk.Tensor([1.0, 10.0, 100.0])[: len(result)])

    def fn():
        result = loss(buffer)
        if when == "function":
            expose(buffer)[...] = 0
        return result

    buffer = make(values)
    _, pullback = rk.vjp(fn, x)
    expose(buffer)[...] = 0
    assert_same(dense(pullback(1.0)), dense(grad(loss, x, values)).numpy())


@pytest.mark.parametrize("op", [rk.exp, rk.square, rk.max, lambda t: rk.segment_reduce(t, [0] * 3, 1, reduce="max")])
def test_the_argument_and_the_result_may_be_overwritten_before_the_pullback(x, op):
    want = grad(lambda: rk.sum(op(x)), x).numpy()
    out, pullback = rk.vjp(op, x, x)
    x.numpy()[...] = out.numpy()[...] = 0
    assert_same(pullback(rk.ones_like(out)), want)


@both_modes
@pytest.mark.parametrize("by_an_op", [False, True])
def test_one_buffer_of_ids_serves_several_lookups(x, mode, by_an_op):
    ids = np.zeros(1, "int64")

    def fn(batches):
        total = 0
        for row in range(2):
            if by_an_op:
                rk.gather(batches, [row], out=ids)
            else:
                ids[0] = row
            total = total + rk.sum(rk.embedding_lookup(x, ids))
        return total

    step = mode(rk.value_and_grad(fn, x))
    for batches in ([0, 0], [0, 0], [0, 0], [0, 1]) if by_an_op else ([0, 1],) * 4:
        assert_rows(step(np.array(batches))[1], batches, [1, 1])


def test_a_gradient_of_a_gradient_flows_through_a_snapshot():
    x = rk.asarray(np.array([1, 2], "float32"))
    assert_holds(grad(lambda: rk.sum(grad(lambda: rk.sum(x * x * x), x)), x), [6, 12])


def test_a_large_table_is_checked_and_never_copied(x):
    table = np.ones((2**16, 4), "float32")
    rk.empty_cache()
    before = rk.memory_stats()["peak_bytes"]
    _, pullback = rk.vjp(lambda: rk.sum(rk.embedding_bag(table, IDS, OFFSETS, weights=x)), x)
    table[1] = 7
    assert_holds(pullback(1.0), [4, 4, 4])
    assert rk.memory_stats()["peak_bytes"] - before < table.nbytes // 8
    table[2] = 7
    with raises(RuntimeError, "overwritten"):
        pullback(1.0)


READERS_OF_ROWS = {
    "first of gather_dot": lambda table, x: rk.gather_dot(table, [0, 2, 5], x, [0, 1, 2]),
    "second of gather_dot": lambda table, x: rk.gather_dot(x, [0, 1, 2], table, [-1, 2, 5], bounds="skip"),
    "both of gather_dot": lambda table, x: rk.gather_dot(table, [0, 5], table, [4, 2]),
    "weights of aggregate": lambda table, x: rk.aggregate(
        table, rk.Edges([0, 2, 5], [0, 1, 1], len(table), 2), weights=x[:, 0]
    ),
    "weights of features": lambda table, x: rk.embedding_features(
        [x, table], [[[0, 1]], [[2, 5]]], modes=["sum", "sum"], weights=[None, x[:1, :2]]
    ),
    "maximum of features": lambda table, x: rk.embedding_features(
        [x, table], [[[0, 1]], [[2, 5]]], modes=["max", "max"]
    ),
}


@pytest.mark.parametrize("name", READERS_OF_ROWS)
@pytest.mark.parametrize("is_mapped", [False, True])
def test_no_op_that_reads_some_rows_has_the_whole_table_copied(name, is_mapped, tmp_path):
    array = np.arange(2**18, dtype="float32").reshape(-1, 4)
    rk.save(tmp_path / "x", {"table": array})
    table, x = (
        rk.load(tmp_path / "x", mmap=True)["table"] if is_mapped else rk.asarray(array),
        rk.normal((3, 4), seed=0),
    )

    def begin(table):
        return rk.vjp(lambda: READERS_OF_ROWS[name](table, x).sum(), table if "both" in name else x)[1]

    expected = begin(table.copy())(1.0)
    assert scratch_bytes(lambda: begin(table)(1.0)) < array.nbytes // 8
    pullback = begin(table)
    array[1] = 7
    assert_same(pullback(1.0), expected)
    if not is_mapped:
        array[2] = 7
        with raises(RuntimeError, "overwritten"):
            pullback(1.0)


@both_modes
def test_a_gradient_of_a_gradient_reads_shared_memory_as_it_was_before_an_update(mode):
    memory = np.ones(3, "float32")
    w = rk.asarray(memory)
    optimizer = rk.optim.SGD(w, 0.125)

    def slope_then_update():
        slope = grad(lambda: rk.sum(w**3), w)
        optimizer.step(rk.ones(3))
        return rk.sum(slope)

    curvature = mode(lambda: grad(slope_then_update, w))
    for _ in range(4):
        before = memory.copy()
        assert_same(curvature(), 6 * before)


def test_snapshots_add_nothing_to_a_graph(x):
    def explained(make):
        step = rk.jit(rk.value_and_grad(lambda ids, w: rk.sum(rk.embedding_bag(x, ids, [0, 3], weights=w)), x))
        for ids in (IDS, IDS, IDS, IDS * 0):
            gradient = step(make(ids), make(WEIGHTS))[1]
        assert_rows(gradient, [0], [4])
        return step.explain()

    assert explained(np.array) == explained(rk.Tensor)
    assert "op by op" not in explained(np.array)


def test_a_slice_is_an_alias_only_if_it_has_an_element_in_common():
    memory = np.arange(12.0)
    w = rk.asarray(memory[0:12:5])
    for start, step in [(1, 3), (2, 2), (1, 2), (3, 4), (4, 2)]:
        other = memory[start::step][:3]
        if np.shares_memory(memory[0:12:5], other):
            with raises(RuntimeError, "shares memory"):
                rk.vjp(lambda other=other: w * other, w)[1](np.ones(3))
        else:
            assert_same(rk.vjp(lambda other=other: w * other, w)[1](np.ones(3)), other)
