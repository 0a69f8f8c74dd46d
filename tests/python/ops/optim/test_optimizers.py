"""SGD and Adagrad: their arguments, which rows they touch, and their checks."""

import numpy as np
import pytest
from support import arrays, assert_holds, assert_same, grad, raises, reference

import rowkit as rk
from rowkit.optim import SGD, Adagrad

both = pytest.mark.parametrize("optimizer", [SGD, Adagrad])


def expected(optimizer, start, grads):
    return reference.train(optimizer.__name__, start, grads, 0.1)[0]


def test_sgd_by_hand():
    w = rk.Parameter([1.0, 2.0, 3.0])
    SGD([w], 0.5).step([rk.RowTensor([2, 0, 2], [1.0, 4.0, 3.0], (3,))])
    assert_holds(w, [-1, 2, 1])


def test_adagrad_sums_duplicates_before_it_squares_them():
    w = rk.Parameter([0.0, 0.0])
    optimizer = Adagrad([w], 1.0, eps=3.0, initial_accumulator=9.0)
    optimizer.step([rk.RowTensor([0, 0], [1.0, 3.0], (2,))])
    assert_holds(w, [-4 / (5 + 3), 0])
    optimizer.step([rk.Tensor([12.0, 4.0])])
    assert_holds(w, [-0.5 - 12 / (13 + 3), -4 / (5 + 3)])


def test_the_default_eps_of_adagrad():
    w = rk.Parameter(np.zeros(2))
    Adagrad([w], 1.0).step([np.array([1e-10, 0])])
    assert_holds(w, [-0.5, 0], "float64")


@both
@pytest.mark.parametrize("form", [lambda t: t, lambda t: [t], lambda t: (t,), lambda t: {"w": t}])
def test_params_take_the_forms_of_wrt(optimizer, form):
    w = rk.Parameter([3.0])
    optimizer(form(w), 0.5).step(grad(lambda: rk.sum(w), form(w)))
    assert_holds(w, [2.5])


def test_gradients_in_a_dict_are_matched_by_name():
    params = {"a": rk.Parameter([0.0]), "b": rk.Parameter([0.0])}
    SGD(params, 1.0).step({"b": rk.Tensor([2.0]), "a": rk.Tensor([1.0])})
    assert (params["a"].item(), params["b"].item()) == (-1, -2)


@both
def test_none_leaves_a_parameter_and_its_state_alone(optimizer):
    a, b, g = rk.Parameter([1.0]), rk.Parameter([1.0]), np.array([0.3], "float32")
    opt = optimizer([a, b], 0.1)
    opt.step([None, g])
    assert_holds(a, [1])
    opt.step([g, g])
    assert_same([a, b], [expected(optimizer, np.ones(1, "float32"), [g] * n) for n in (1, 2)])


@both
def test_absent_rows_keep_every_bit(optimizer):
    w = rk.Parameter([[-0.0], [1.0], [np.inf]])
    options = {"eps": 0.0} if optimizer is Adagrad else {}
    optimizer([w], 1.0, **options).step([rk.RowTensor([1], [[1.0]], (3, 1))])
    assert_holds(w, [[-0.0], [0], [np.inf]])


def test_an_unreached_parameter_can_be_stepped():
    params = [rk.Parameter([1.0]), rk.Parameter([[1.0]]), rk.Parameter(1.0)]
    Adagrad(params, 1.0).step(grad(lambda: rk.sum(params[0]), params))
    assert [w.item() for w in params] == [0, 1, 1]


@both
def test_lr_can_be_read_and_set(optimizer):
    w = rk.Parameter([0.0])
    opt = optimizer([w], 0.1)
    assert opt.lr == 0.1
    opt.lr = 0.25
    opt.step([rk.ones((1,))])
    assert (opt.lr, w.item()) == (0.25, -0.25)


@both
@pytest.mark.parametrize("layout", arrays.WRITABLE_LAYOUTS)
@pytest.mark.parametrize("sparse", [True, False])
def test_shared_memory_is_updated_in_place_whatever_its_strides(optimizer, layout, sparse):
    rng = np.random.default_rng(0)
    start, g = arrays.values(rng, (6, 19)), arrays.values(rng, (6, 19))
    memory, ids = arrays.lay_out(start, layout), np.array([5, 0, 5, 2, 2, 2])
    optimizer([rk.Parameter(memory, copy=False)], 0.1).step([rk.RowTensor(ids, g, g.shape) if sparse else g])
    assert_same(memory, expected(optimizer, start, [reference.Rows(ids, g, g.shape) if sparse else g]))
    assert arrays.guards_intact(memory)


def test_a_gradient_that_overlaps_its_parameter_is_read_first():
    w = rk.Parameter([[1.0], [10.0], [100.0]])
    SGD([w], 1.0).step([rk.RowTensor([1, 2, 0], w, (3, 1))])
    assert_holds(w, [[-99], [9], [90]])
    SGD([w], 1.0).step([w[::-1]])
    assert_holds(w, [[-189], [0], [189]])


@both
def test_a_step_does_not_change_its_gradients(optimizer):
    dense, rows = rk.full((2,), 3), rk.RowTensor([1, 0, 1], [1.0, 2.0, 3.0], (2,))
    optimizer([rk.Parameter([0.0, 0.0]), rk.Parameter([0.0, 0.0])], 0.1).step([dense, rows])
    assert (dense.tolist(), rows.indices.tolist(), rows.values.tolist()) == ([3, 3], [1, 0, 1], [1, 2, 3])


BAD_GRADIENTS = {
    "row-20": (rk.RowTensor([0, 20], rk.ones((2, 2)), (10, 2)), IndexError),
    "negative-row": (rk.RowTensor([-1], rk.ones((1, 2)), (10, 2)), IndexError),
    "dense-shape": (rk.RowTensor([0], rk.ones((1, 2)), (11, 2)), ValueError),
    "row-width": (rk.RowTensor([0], rk.ones((1, 3)), (10, 3)), ValueError),
    "row-dtype": (rk.RowTensor([0], rk.ones((1, 2), "int32"), (10, 2)), TypeError),
    "shape": (rk.ones((2, 10)), ValueError),
    "broadcast": (rk.ones((2,)), ValueError),
    "dtype": (rk.ones((10, 2), "float64"), TypeError),
    "type": ("text", TypeError),
}


@both
@pytest.mark.parametrize(("bad", "error"), BAD_GRADIENTS.values(), ids=BAD_GRADIENTS)
def test_every_gradient_is_checked_before_anything_is_written(optimizer, bad, error):
    start, good = np.ones((10, 2), "float32"), np.full((10, 2), 0.3, "float32")
    params = [rk.Parameter(start), rk.Parameter(start)]
    opt = optimizer(params, 0.1)
    with raises(error):
        opt.step([good, bad])
    assert_same(params, [start, start])
    opt.step([good, good])
    assert_same(params, [expected(optimizer, start, [good])] * 2)


@both
def test_a_read_only_parameter_stops_the_whole_step(optimizer):
    frozen, w = np.ones(2, "float32"), rk.Parameter([1.0, 1.0])
    frozen.flags.writeable = False
    with raises(ValueError, "read-only"):
        optimizer([w, rk.Parameter(frozen, copy=False)], 0.1).step([rk.ones((2,))] * 2)
    assert w.tolist() == frozen.tolist() == [1, 1]


@both
def test_there_must_be_one_gradient_for_each_parameter(optimizer):
    a, b, g = rk.Parameter([1.0]), rk.Parameter([1.0]), rk.ones((1,))
    for params, grads in (([a, b], [g]), ([a], [g, g]), ({"a": a, "b": b}, {"a": g}), ({"a": a}, {"a": g, "c": g})):
        with raises(ValueError):
            optimizer(params, 0.1).step(grads)
    assert a.item() == b.item() == 1


@both
@pytest.mark.parametrize(
    "params", [None, [np.ones(2, "float32")], [rk.Parameter([1, 2])]], ids=["none", "array", "int"]
)
def test_params_must_be_float_tensors(optimizer, params):
    with raises(TypeError):
        optimizer(params, 0.1)


@pytest.mark.parametrize(
    "options", [{"lr": -1.0}, {"lr": np.nan}, {"eps": -1.0}, {"initial_accumulator": -1.0}], ids=str
)
def test_senseless_options_are_refused(options):
    with raises(ValueError, *options):
        Adagrad([rk.Parameter([1.0])], **{"lr": 0.1} | options)


@both
def test_training_fits_a_table(optimizer):
    table, targets, rng = rk.Parameter(rk.zeros((20, 4))), rk.normal((20, 4), seed=0), np.random.default_rng(0)
    opt = optimizer([table], 0.2 if optimizer is SGD else 1.0)
    loss = rk.value_and_grad(lambda ids: rk.sum(rk.square(rk.embedding_lookup(table, ids) - targets[ids])), [table])
    for _ in range(300):
        opt.step(loss(rng.integers(0, 20, 8))[1])
    np.testing.assert_allclose(table.numpy(), targets.numpy(), atol=1e-3)
