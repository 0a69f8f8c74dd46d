"""`value_and_grad` and `vjp`: their arguments, what flows, and when a gradient is a RowTensor."""

import numpy as np
import pytest
from support import assert_holds, assert_rows, assert_same, grad, raises

import rowkit as rk


@pytest.fixture
def x():
    return rk.Tensor([1.0, 2.0, 3.0])


@pytest.fixture
def table():
    return rk.Parameter([[1.0], [2.0], [3.0], [4.0]])


def test_wrt_may_be_an_argument_or_come_from_a_closure(x):
    w = rk.Parameter([4.0, 5.0, 6.0])
    value, (dx, dw) = rk.value_and_grad(lambda a, scale: rk.sum(a * w) * scale, [x, w])(x, 2)
    assert_holds(value, 64)
    assert_holds(dx, [8, 10, 12])
    assert_holds(dw, [2, 4, 6])


@pytest.mark.parametrize("form", [list, tuple])
def test_a_sequence_gives_a_tuple(x, form):
    grads = grad(lambda: rk.sum(x), form([x]))
    assert (type(grads), len(grads)) == (tuple, 1)
    assert grad(lambda: rk.sum(x), form()) == ()


def test_a_dict_gives_a_dict(x):
    y = rk.Tensor(5.0)
    grads = grad(lambda: rk.sum(x * y), {"y": y, "x": x})
    assert [(name, g.tolist()) for name, g in grads.items()] == [("y", 6), ("x", [5, 5, 5])]


def test_a_tensor_listed_twice_gets_its_gradient_twice(x):
    assert [g.tolist() for g in grad(lambda: rk.sum(x * x), [x, x])] == [[2, 4, 6]] * 2


@pytest.mark.parametrize(
    "wrt",
    [0, None, "x", np.ones(3, "float32"), [1.0], [np.ones(3)], {"w": 1.0}, rk.RowTensor([0], [1.0], (2,))],
    ids=["int", "none", "str", "array", "numbers", "arrays", "dict", "rows"],
)
def test_anything_else_is_not_a_wrt(x, wrt):
    with raises(TypeError):
        grad(lambda: rk.sum(x), wrt)
    with raises(TypeError):
        rk.vjp(lambda: x, wrt)


def test_aux_comes_back_untouched(x):
    (value, aux), dx = rk.value_and_grad(lambda: (rk.sum(x), {"double": x * 2, "n": 3}), x, has_aux=True)()
    assert (value.item(), aux["double"].tolist(), aux["n"], dx.tolist()) == (6, [2, 4, 6], 3, [1, 1, 1])


def test_the_result_must_have_one_element(x):
    value, dx = rk.value_and_grad(lambda: rk.sum(x, keepdims=True).reshape((1, 1)), x)()
    assert (value.tolist(), dx.tolist()) == ([[6]], [1, 1, 1])
    for bad in (lambda: x * 2, lambda: x[:0]):
        with raises(ValueError):
            grad(bad, x)
    with raises(TypeError):
        grad(lambda: None, x)


def test_the_function_can_be_called_again_and_sees_new_values(x):
    differentiate = rk.value_and_grad(lambda: rk.sum(x * x), x)
    first = differentiate()[1]
    x += 1
    assert_holds(differentiate()[1], [4, 6, 8])
    assert_holds(first, [2, 4, 6])


def test_an_error_in_the_function_leaves_no_state_behind(x):
    with raises(IndexError):
        grad(lambda: rk.sum(rk.gather(x * x, [3])), x)
    with raises(ZeroDivisionError):
        grad(lambda: rk.sum(x * x) * (1 / 0), x)
    assert_holds(grad(lambda: rk.sum(x), x), [1, 1, 1])


def test_a_pullback_can_be_called_many_times(x):
    out, pullback = rk.vjp(lambda a: a * a, x, x)
    assert_holds(out, [1, 4, 9])
    assert_holds(pullback([1, 0, 0]), [2, 0, 0])
    assert_holds(pullback(np.array([0, 1, 1], "float32")), [0, 4, 6])


def test_two_pullbacks_are_independent(x):
    _, first = rk.vjp(lambda: x * 2, x)
    _, second = rk.vjp(lambda: x * 3, x)
    assert (first(x).tolist(), second(x).tolist()) == ([2, 4, 6], [3, 6, 9])


def test_dout_must_have_the_shape_of_the_result(x):
    _, pullback = rk.vjp(lambda: x * 2, x)
    with raises(ValueError):
        pullback(rk.ones((2,)))


def test_a_pullback_does_not_write_to_dout(x):
    dout = rk.ones((3,))
    assert_holds(rk.vjp(lambda: x + x + rk.gather(x, [0, 0, 0]), x)[1](dout), [5, 2, 2])
    assert_holds(dout, [1, 1, 1])


def test_each_gradient_can_be_written_without_changing_another(x):
    y = x.copy()
    dx, dy = grad(lambda: rk.sum(x + y), [x, y])
    dx *= 2
    assert (dx.tolist(), dy.tolist()) == ([2, 2, 2], [1, 1, 1])


def test_the_result_may_be_wrt_itself():
    x = rk.Tensor(3.0)
    assert_holds(grad(lambda: x, x), 1)


def test_a_value_used_many_times_gathers_every_contribution(x):
    def fn():
        y = x
        for _ in range(20):
            y = y + y
        return rk.sum(y)

    assert_holds(grad(fn, x), [2**20] * 3)


def test_a_long_chain_does_not_exhaust_the_stack():
    x = rk.Tensor(0.0)

    def fn():
        y = x
        for _ in range(50_000):
            y = y + 1
        return y

    assert_holds(grad(fn, x), 1)


def test_control_flow_follows_values(x):
    assert_holds(grad(lambda: rk.sum(x * (2 if rk.max(x) > 2 else 5)), x), [2, 2, 2])


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint16"])
def test_integer_data_has_gradients(dtype):
    x = rk.Tensor([1, 2, 3], dtype)
    assert_holds(grad(lambda: rk.sum(rk.gather(x * x + 2 * x, [2, 2, 0])), x), [4, 0, 16], dtype)


def test_a_gradient_has_the_dtype_of_its_tensor():
    a, b = rk.Tensor([2.0], "float16"), rk.Tensor([3.0], "float64")
    da, db = grad(lambda: rk.sum(a * b), [a, b])
    assert_holds(da, [3], "float16")
    assert_holds(db, [2], "float64")


BLOCKED = {
    "stop_gradient": rk.stop_gradient,
    "comparison": lambda x: (x > 0).astype("float32"),
    "argmax": lambda x: rk.argmax(x).astype("float32"),
    "one_hot": lambda x: rk.one_hot(x.astype("int64"), 4),
    "one_hot-value": lambda x: rk.one_hot([0], 2, x[0], x[1]),
    "ids": lambda x: rk.gather([1.0, 2.0, 3.0, 4.0], x.astype("int64")),
    "numpy": lambda x: rk.asarray(x.numpy()),
}


@pytest.mark.parametrize("block", BLOCKED.values(), ids=BLOCKED)
def test_nothing_flows_through(x, block):
    assert_holds(grad(lambda: rk.sum(x) + rk.sum(block(x)), x), [1, 1, 1])


def test_stop_gradient_keeps_the_value(x):
    value, dx = rk.value_and_grad(lambda: rk.sum(x * rk.stop_gradient(x)), x)()
    assert (value.item(), dx.tolist()) == (14, [1, 2, 3])


@pytest.mark.parametrize("same", [rk.asarray, rk.Tensor, lambda x: x.to("cpu"), lambda x: x.astype("float32")])
def test_a_gradient_flows_through_conversions(x, same):
    assert_holds(grad(lambda: rk.sum(same(x) * 2), x), [2, 2, 2])


def test_ties_go_to_the_first_position():
    x, y = rk.Tensor([[1.0, 5.0, 5.0], [5.0, 5.0, 0.0]]), rk.full((2, 3), 5)
    assert grad(lambda: rk.max(x), x).tolist() == [[0, 1, 0], [0, 0, 0]]
    assert grad(lambda: rk.max(x, (1, 0)), x).tolist() == [[0, 1, 0], [0, 0, 0]]
    assert grad(lambda: rk.sum(rk.max(x, 0)), x).tolist() == [[0, 1, 1], [1, 0, 0]]
    assert grad(lambda: rk.sum(rk.max(x, 1)), x).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert [g.sum().item() for g in grad(lambda: rk.sum(rk.maximum(x, y)), [x, y])] == [4, 2]
    assert [g.sum().item() for g in grad(lambda: rk.sum(rk.minimum(y, x)), [x, y])] == [2, 4]
    bag = grad(lambda: rk.sum(rk.embedding_bag(x, [[1, 0, 1]], mode="max")), x)
    assert bag.to_dense().tolist() == [[0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    ("function", "at", "want"),
    [
        (rk.softplus, [-200.0, 200.0], [0, 1]),
        (rk.sigmoid, [-200.0, 200.0], [0, 0]),
        (rk.tanh, [-200.0, 200.0], [0, 0]),
        (rk.abs, [-2.0, 0.0], [-1, 0]),
        (lambda x: x**0, [0.0, 2.0], [0, 0]),
        (lambda x: x**1, [0.0, 2.0], [1, 1]),
        (lambda x: x**2, [0.0, -2.0], [0, -4]),
        (lambda x: rk.log_softmax(x)[0], [0.0, -np.inf], [0, 0]),
    ],
    ids=["softplus", "sigmoid", "tanh", "abs", "power-0", "power-1", "power-2", "log_softmax"],
)
def test_gradients_stay_finite_at_the_edges(function, at, want):
    x = rk.Tensor(at)
    assert grad(lambda: rk.sum(function(x)), x).tolist() == want


def test_clip_passes_the_gradient_to_the_limit_that_binds(x):
    low, high = rk.Tensor(1.5), rk.Tensor(2.5)
    grads = grad(lambda: rk.sum(rk.clip(x, low, high) * [1, 10, 100]), [x, low, high])
    assert [g.tolist() for g in grads] == [[0, 10, 0], 1, 100]


def test_a_gradient_flows_through_a_row_tensor(x):
    def fn():
        rows = rk.RowTensor([1, 0, 1], x, (2,))
        return rk.sum(((rows * 2 + rows).coalesce().to_dense() + (rows + rk.zeros((2,)))) * [1, 10])

    assert_holds(grad(fn, x), [40, 4, 40])


def test_sparse_reads_are_concatenated_in_forward_order(table):
    def fn():
        first = rk.embedding_lookup(table, [3, 1, 3])
        second = rk.embedding_bag(table, [[2, 0, 2]])
        third = rk.gather(table, [9, 1], bounds="skip", sparse_grad=True)
        return rk.sum(third) * 100 + rk.sum(first) + rk.sum(second) * 10

    rows = grad(fn, table)
    assert_rows(rows, [3, 1, 3, 0, 2, 1], [[1], [1], [1], [10], [20], [100]])
    assert rows.dense_shape == (4, 1)


def test_many_reads_with_ids_of_different_dtypes_stay_sparse(table):
    dtypes = ["int8", "uint64", "int32", "uint8"] * 10

    def fn():
        return sum(rk.sum(rk.embedding_lookup(table, np.array([i % 4], dtype))) for i, dtype in enumerate(dtypes))

    assert_rows(grad(fn, table), [0, 1, 2, 3] * 10, [[1]] * 40)


def test_a_read_that_the_result_does_not_use_adds_nothing(table):
    def fn():
        return rk.sum(rk.embedding_lookup(table, [1])), rk.embedding_lookup(table, [2])

    assert_rows(rk.value_and_grad(fn, table, has_aux=True)()[1], [1], [[1]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sparse_values_are_in_the_accumulator_type(dtype):
    table = rk.ones((2, 1), dtype)
    assert_rows(grad(lambda: rk.sum(rk.embedding_bag(table, [[1] * 2049])), table), [1], [[2049]], "float32")
    both = grad(lambda: rk.sum(rk.embedding_lookup(table, [1, 1])) + rk.sum(table), table)
    assert_holds(both, [[1], [3]], dtype)


def test_a_sparse_gradient_does_not_alias_the_ids(table):
    ids = np.array([1, 2])
    rows = grad(lambda: rk.sum(rk.embedding_lookup(table, ids)), table)
    ids[:] = 0
    assert rows.indices.tolist() == [1, 2]


@pytest.mark.parametrize("dense_first", [True, False])
def test_a_table_also_read_densely_gets_a_dense_gradient(table, dense_first):
    reads = [lambda: rk.sum(table * 10), lambda: rk.sum(rk.embedding_lookup(table, [1, 1]))]
    first, second = reads if dense_first else reads[::-1]
    assert_holds(grad(lambda: first() + second(), table), [[10], [12], [10], [10]])


@pytest.mark.parametrize(
    "compute", [lambda t: t * 1, lambda t: t.copy(), lambda t: t[:3], lambda t: rk.reshape(t, (4, 1, 1))]
)
def test_a_computed_table_gives_a_dense_gradient(table, compute):
    assert_holds(grad(lambda: rk.sum(rk.embedding_lookup(compute(table), [1, 1])), table), [[0], [2], [0], [0]])


def test_a_plain_gather_and_a_subscript_give_dense_gradients(table):
    assert_holds(grad(lambda: rk.sum(rk.gather(table, [1])), table), [[0], [1], [0], [0]])
    assert_holds(grad(lambda: rk.sum(table[[-1, 3]]), table), [[0], [0], [0], [2]])


def test_a_tensor_that_nothing_reaches_gets_an_empty_row_tensor(x, table):
    scalar = rk.Tensor(2.0, "float64")
    dtable, dscalar = grad(lambda: rk.sum(x), [table, scalar])
    assert_rows(dtable, [], np.zeros((0, 1)))
    assert dtable.dense_shape == (4, 1)
    assert_holds(dscalar, 0, "float64")
    assert_rows(grad(lambda: rk.sum(rk.stop_gradient(x)), x), [], [])


def test_a_whole_model_matches_its_gradient_by_hand():
    rng = np.random.default_rng(0)
    words, contexts = rng.standard_normal((2, 30, 8))
    center, others, signs = rng.integers(0, 30, 20), rng.integers(0, 30, (20, 4)), np.array([1.0, -1, -1, -1])
    tables = [rk.Parameter(words), rk.Parameter(contexts)]

    def loss():
        scores = rk.sum(rk.embedding_lookup(tables[0], center[:, None]) * rk.embedding_lookup(tables[1], others), -1)
        return rk.mean(rk.softplus(-scores * signs))

    dscores = -signs / (1 + np.exp(signs * np.einsum("bd,bkd->bk", words[center], contexts[others]))) / others.size
    dwords, dcontexts = np.zeros((2, 30, 8))
    np.add.at(dwords, center, np.einsum("bk,bkd->bd", dscores, contexts[others]))
    np.add.at(dcontexts, others, dscores[..., None] * words[center, None])
    assert_same([rows.to_dense() for rows in grad(loss, tables)], [dwords, dcontexts], slack=16)


def test_gradients_flow_through_a_list_of_tensors():
    w = rk.Parameter([1.0, 2.0])
    assert_holds(grad(lambda: rk.mean([rk.sum(w * w), rk.sum(w)]), w), [1.5, 2.5])
    assert_holds(grad(lambda: rk.sum(rk.Tensor([[w[1], 3], w]) * [[1, 2], [4, 8]]), w), [4, 9])


def test_a_second_derivative_goes_through_broadcasting(x):
    matrix = rk.Tensor([[1.0, 2.0, 0.0], [1.0, -1.0, 2.0]])

    def slope():  # 3 x^2 (2, 7, 8)
        return grad(lambda: rk.sum((matrix * x) ** 3), x)

    assert slope().tolist() == [6, 84, 216]
    assert grad(lambda: rk.sum(slope() * [1.0, 10.0, 100.0]), x).tolist() == [12, 840, 14400]


def test_a_second_derivative_goes_through_a_sum(x):
    def slope():  # 3 sum(x)^2 in every place
        return grad(lambda: rk.sum(x) ** 3, x)

    assert slope().tolist() == [108] * 3
    assert grad(lambda: rk.sum(slope() * [1.0, 10.0, 100.0]), x).tolist() == [36 * 111] * 3
