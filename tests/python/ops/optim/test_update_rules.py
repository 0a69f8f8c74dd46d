"""What holds for every optimizer, and each rule by hand."""

import numpy as np
import pytest
from support import Compiled, arrays, assert_holds, assert_same, raises, reference
from support.optimizers import RECIPES, every_recipe, snapshot, states_of
from support.training import Trainer, batch

import rowkit as rk
from rowkit.optim import FTRL, SGD, Adagrad, Adam, ProximalAdagrad


def after(optimizer, start, grads, lr, **options):
    w = rk.Parameter(start)
    opt = optimizer(w, lr, **options)
    for grad in grads:
        opt.step(grad if isinstance(grad, rk.RowTensor) else rk.Tensor(grad))
    return w


def test_momentum_by_hand():
    assert_holds(after(SGD, [0.0], [[4.0], [1.0]], 0.5, momentum=0.25), [-2 - 1])


def test_both_kinds_of_weight_decay_by_hand():
    options = {"weight_decay": 0.5, "eps": 0.0}
    assert_holds(after(Adagrad, [8.0], [[-2.0]], 0.5, **options), [8 - 0.5])
    assert_holds(after(Adagrad, [8.0], [[-2.0]], 0.5, **options, decoupled_weight_decay=True), [6 + 0.5])


def test_a_row_listed_twice_decays_once():
    rows = rk.RowTensor([0, 0], [0.0, 0.0], (2,))
    for decoupled in (False, True):
        assert_holds(after(SGD, [8.0, 8.0], [rows], 0.5, weight_decay=0.5, decoupled_weight_decay=decoupled), [6, 8])


def test_rowwise_adagrad_by_hand():
    assert_holds(after(Adagrad, [[0.0, 0.0]], [[[1.0, 7.0]]], 5.0, rowwise=True, eps=0.0), [[-1, -7]])


def test_adam_adds_eps_after_the_bias_correction():
    assert_holds(after(Adam, [0.0], [[3.0]], 1.0, betas=(0.5, 0.75), eps=1.0), [-0.75])


def test_amsgrad_divides_by_the_largest_second_moment():
    assert_holds(after(Adam, [0.0], [[4.0], [1.0]], 1.0, betas=(0, 0), eps=0, amsgrad=True), [-1.25])
    optimizer = Adam({"w": rk.ones(1)}, amsgrad=True)
    assert optimizer.amsgrad
    assert optimizer.state_dict()["rule"].item() == 5
    assert list(optimizer.state_dict())[-1] == "w.max_second_moment"


def test_the_functional_update_gives_an_optimizers_bits_and_counts_its_steps():
    ours, theirs, states = rk.ones(3), rk.ones(3), [[rk.zeros(3)] for _ in range(3)]
    optimizer, step = Adam(theirs, 0.1, betas=(0.9, 0.5), amsgrad=True), rk.zeros((), "int64")
    for grad in (rk.Tensor([4.0, 1.0, 2.0]), rk.RowTensor([0, 0], [0.25, 0.5], (3,))):
        rk.optim.update("amsgrad", [ours], [grad], states, lr=0.1, beta2=0.5, step=step)
        optimizer.step(grad)
    assert ours.tolist() == theirs.tolist()
    assert step.item() == 2


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"rule": "lion"}, ValueError, "amsgrad"),
        ({"params": [[1.0]]}, TypeError, "params"),
        ({"params": rk.ones((1, 1))}, TypeError, "params"),
        ({"grads": rk.ones((1, 1))}, TypeError, "grads"),
        ({"states": [rk.ones((1, 1))]}, TypeError, "states"),
        ({"states": []}, ValueError, "states"),
        ({"states": [[]]}, ValueError, "states"),
        ({"states": [[rk.ones(1)] for _ in range(9)]}, ValueError, "states"),
        ({"beta1": 0.5}, ValueError, "beta1"),
        ({"rate": 0.5}, TypeError, "rate"),
    ],
)
def test_the_functional_update_refuses_bad_arguments(changes, error, words):
    w = rk.ones(1)
    arguments = {"rule": "adagrad", "params": [w], "grads": [rk.ones(1)], "states": [[rk.ones(1)]], "lr": 1.0}
    with raises(error, words):
        rk.optim.update(**arguments | changes)
    assert w.tolist() == [1]


def test_the_default_lr_of_adam():
    assert Adam([rk.Parameter([0.0])]).lr == 1e-3


def test_ftrl_by_hand():
    """The root goes from 3 to 5, so z is g - 4 * w."""
    w = after(FTRL, [1.0, -1.0, 2.5], [[4.0, 4.0, 4.0]], 0.5, l1=2.0, l2=1.0, initial_accumulator=9.0)
    assert_holds(w, [0, -6 / 12, 4 / 12])


def test_proximal_adagrad_by_hand():
    """The rate is 1, so q is w - g."""
    w = after(ProximalAdagrad, [1.0, 7.0, -3.0], [[2.0, 2.0, 2.0]], 4.0, l1=1.5, l2=1.0, initial_accumulator=12.0)
    assert_holds(w, [0, 1.75, -1.75])


@every_recipe
def test_many_steps_on_several_parameters_match_the_reference(recipe):
    """Each step counts for every parameter, also for one that it gives no gradient."""
    rng = np.random.default_rng(0)

    def draw(start):
        values = arrays.values(rng, start.shape, start.dtype)
        return [None, values, reference.Rows(rng.integers(0, len(start), len(start)), values, start.shape)]

    starts = [arrays.values(rng, (7, 5)), arrays.values(rng, (4,), "float64")]
    history = [[draw(start)[rng.integers(3)] for start in starts] for _ in range(40)]
    params = [rk.Parameter(start) for start in starts]
    optimizer = recipe(params)
    for grads in history:
        optimizer.step([rk.RowTensor(*grad) if isinstance(grad, reference.Rows) else grad for grad in grads])
    for place, start in enumerate(starts):
        want = reference.train(recipe.name, start, [grads[place] for grads in history], 0.1, **recipe.options)
        assert_same([params[place], states_of(optimizer)[place::2]], want)


@every_recipe
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("decoupled", [False, True])
def test_absent_rows_and_their_state_are_not_touched(recipe, dtype, decoupled):
    options = {} if "l1" in recipe.options else {"weight_decay": 0.3, "decoupled_weight_decay": decoupled}
    w = rk.Parameter(rk.normal((3, 5), seed=0, dtype=dtype))
    optimizer = recipe([w], **options)
    optimizer.step([rk.ones((3, 5))])
    before = [w.copy(), *states_of(optimizer)]
    optimizer.step([rk.RowTensor([1], rk.ones((1, 5)), (3, 5))])
    for got, old in zip([w, *states_of(optimizer)], before, strict=True):
        assert_same(got[::2], old[::2])
        assert got[1].tolist() != old[1].tolist()


def rows(ids, dtype="float32", shape=(10, 2)):
    return rk.RowTensor(ids, rk.ones((len(ids), *shape[1:]), dtype), shape)


BAD_GRADIENTS = {
    "row-20": (rows([0, 20]), IndexError, ["[1] is 20", "[0, 10)"]),
    "last-of-many": (rows([0] * 40_000 + [-1]), IndexError, ["[40000] is -1"]),
    "least-int64": (rows([-(2**63)]), IndexError, [-(2**63)]),
    "above-int64": (rows(np.array([2**63 + 1], "uint64")), IndexError, [2**63 + 1]),
    "dense-shape": (rows([0], shape=(11, 2)), ValueError, ["(11, 2)", "(10, 2)"]),
    "shape": (rk.ones((2,)), ValueError, ["(2,)", "(10, 2)"]),
    "row-dtype": (rows([0], "int32"), TypeError, ["int32"]),
    "dtype": (rk.ones((10, 2), "float64"), TypeError, ["float64"]),
}


@every_recipe
@pytest.mark.parametrize(("bad", "error", "phrases"), BAD_GRADIENTS.values(), ids=BAD_GRADIENTS)
def test_a_step_with_any_bad_gradient_changes_nothing(recipe, bad, error, phrases):
    params = [rk.Parameter(rk.ones((10, 2), dtype)) for dtype in ("float32", "bfloat16", "float32")]
    optimizer, good = recipe(params), [rk.ones((10, 2)), rows([3, 3]), rows([1])]
    optimizer.step(good)
    before = snapshot(params, optimizer)
    for place in range(3):
        with raises(error, *phrases):
            optimizer.step([*good[:place], bad, *good[place + 1 :]])
        assert_same(snapshot(params, optimizer), before)


@every_recipe
@pytest.mark.parametrize("is_sparse", [True, False], ids=["rows", "dense"])
@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_every_rule_reads_a_gradient_that_overlaps_a_parameter_first(recipe, is_sparse, wrap):
    """Each parameter is its own gradient, or the other's, in reverse order."""

    def trained(read):
        params = [rk.Parameter(rk.normal((10, 2), seed=seed)) for seed in range(2)]
        optimizer, backwards = recipe(params), np.arange(10)[::-1]
        step = wrap(optimizer.step)
        for sources in (params, params[::-1]):
            step([rk.RowTensor(backwards, read(w), w.shape) if is_sparse else read(w[::-1]) for w in sources])
        return snapshot(params, optimizer)

    assert_same(trained(lambda w: w), trained(rk.Tensor.copy))


def test_a_float32_parameter_takes_no_16_bit_gradient():
    with raises(TypeError, "float32", "float16"):
        Adam([rk.Parameter([1.0])]).step([rk.ones(1, "float16")])


@every_recipe
def test_a_replay_with_a_bad_gradient_changes_nothing(recipe):
    params = [rk.Parameter(rk.ones((10, 2))) for _ in range(2)]
    optimizer = recipe(params)
    step = Compiled(optimizer.step)
    step([rk.ones((10, 2)), rows([3])])
    before = snapshot(params, optimizer)
    for bad, error in ((rows([3, 10]), IndexError), (rows([3], shape=(10, 3)), ValueError)):
        with raises(error):
            step([rk.ones((10, 2)), bad])
        assert_same(snapshot(params, optimizer), before)
    assert step.runs == 1


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_whole_step_replays_on_batches_of_any_length_and_follows_lr(name, dtype):
    eager, compiled = Trainer(name, dtype), Trainer(name, dtype)
    step = Compiled(compiled.step)
    for size in (1, 8, 0, 3000, 17):
        eager.optimizer.lr = compiled.optimizer.lr = 0.1 / (1 + size % 3)
        assert_same([step(*batch(size)), compiled.state()], [eager.step(*batch(size)), eager.state()])
    assert step.runs == 1, step.step.explain()


@pytest.mark.parametrize(
    ("optimizer", "options", "phrase"),
    [
        (SGD, {"momentum": -0.1}, "momentum"),
        (SGD, {"momentum": np.nan}, "momentum"),
        (SGD, {"weight_decay": -1.0}, "weight_decay"),
        (SGD, {"lr": np.inf}, "lr"),
        (SGD, {"lr": [0.1, 0.2]}, "lr"),
        (Adam, {"betas": (1.0, 0.9)}, "beta1"),
        (Adam, {"betas": (0.9, -0.1)}, "beta2"),
        (Adam, {"betas": (0.9,)}, "betas"),
        (Adam, {"eps": -1.0}, "eps"),
        (FTRL, {"lr": 0.0}, "lr"),
        (FTRL, {"l1": -1.0}, "l1"),
        (FTRL, {"lr_power": 0.5}, "lr_power"),
        (FTRL, {"initial_accumulator": np.nan}, "initial_accumulator"),
        (ProximalAdagrad, {"l2": -1.0}, "l2"),
        (ProximalAdagrad, {"initial_accumulator": -1.0}, "initial_accumulator"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_senseless_option_is_refused(optimizer, options, phrase):
    with raises(ValueError, phrase):
        optimizer([rk.Parameter([1.0])], **{"lr": 0.1} | options)


@pytest.mark.parametrize("options", [{"lr": "0.1"}, {"lr": None}, {"seed": 0.5}, {"nesterov": True}], ids=str)
@every_recipe
def test_an_option_of_the_wrong_type_is_refused(recipe, options):
    with raises(TypeError):
        recipe([rk.Parameter([1.0])], **options)


@every_recipe
def test_a_bad_lr_leaves_the_old_one(recipe):
    optimizer = recipe([rk.Parameter([1.0])])
    for lr in (-1.0, np.nan, [0.1]):
        with raises(ValueError, "lr"):
            optimizer.lr = lr
    assert optimizer.lr == 0.1


def test_a_parameter_may_not_be_listed_twice():
    with raises(ValueError, "twice"):
        Adam([rk.Parameter([1.0])] * 2)


@every_recipe
def test_a_step_spoils_a_backward_pass_that_needs_the_old_values(recipe):
    w = rk.Parameter([1.0, 2.0])
    out, pullback = rk.vjp(lambda: w * w, w)
    recipe(w).step(rk.RowTensor([0], [1.0], (2,)))
    with raises(RuntimeError, "overwritten"):
        pullback(out)


def test_a_compiled_step_may_set_lr_from_an_input():
    w = rk.Parameter([0.0])
    optimizer = SGD(w, 8.0)

    def update(lr):
        optimizer.lr = lr
        optimizer.step(rk.ones(1))

    step = Compiled(update)
    step(rk.Tensor(1.0))
    step(rk.Tensor(2.0))
    with raises(ValueError, "lr", "-2"):
        step(rk.Tensor(-2.0))
    assert (w.item(), optimizer.lr, step.runs) == (-3, 2, 1)
