"""Reading and setting an optimizer's options, resuming with them, and their extreme values."""

import itertools

import numpy as np
import pytest
from support import Compiled, assert_same, raises
from support.optimizers import RECIPES, every_recipe, snapshot, states_of

import rowkit as rk
from rowkit.optim import FTRL, SGD, Adagrad, Adam, ProximalAdagrad

OTHER_OPTIONS = {
    "sgd": {"weight_decay": 0.25},
    "momentum": {"momentum": 0.5, "weight_decay": 0.25},
    "adagrad": {"eps": 0.5, "weight_decay": 0.25},
    "rowwise": {"eps": 0.5},
    "adam": {"betas": (0.5, 0.6), "eps": 0.5, "weight_decay": 0.25},
    "amsgrad": {"betas": (0.5, 0.6), "eps": 0.5},
    "ftrl": {"l1": 0.01, "l2": 3.0, "lr_power": -1.0},
    "proximal": {"l1": 0.01, "l2": 3.0},
}
GRAD = rk.normal((4, 16), seed=1)


def table():
    return rk.Parameter(rk.normal((4, 16), seed=0, dtype="bfloat16"))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("is_loaded", [False, True], ids=["set", "loaded"])
def test_a_compiled_step_follows_options_that_are_set_or_loaded(name, is_loaded, tmp_path):
    options, ours, theirs = OTHER_OPTIONS[name] | {"seed": 5}, table(), table()
    changed, made_so = RECIPES[name](ours), RECIPES[name](theirs, **options)
    step = Compiled(changed.step)
    for _ in range(3):
        step(rk.RowTensor(np.zeros(0, int), rk.zeros((0, 16)), (4, 16)))
        made_so.step(None)
    runs = step.runs
    if is_loaded:
        rk.save(tmp_path / "state", made_so.state_dict())
        changed.load_state_dict(rk.load(tmp_path / "state"))
    else:
        for option, value in options.items():
            setattr(changed, option, value)
    for optimizer_step in (step, made_so.step) * 2:
        optimizer_step(rk.RowTensor(np.arange(4), GRAD, (4, 16)))
    assert_same(snapshot([ours], changed), snapshot([theirs], made_so))
    assert {option: getattr(changed, option) for option in options} == options
    assert step.runs == runs


@pytest.mark.parametrize(
    ("kind", "name", "value", "error"),
    [
        (SGD, "learning_rate", 0.5, AttributeError),
        (SGD, "eps", 0.5, AttributeError),
        (SGD, "momentum", 0.5, ValueError),
        (SGD, "decoupled_weight_decay", True, AttributeError),
        (Adagrad, "rowwise", True, AttributeError),
        (Adagrad, "initial_accumulator", 1.0, AttributeError),
        (Adagrad, "eps", -1.0, ValueError),
        (Adam, "amsgrad", True, AttributeError),
        (Adam, "beta1", 0.5, AttributeError),
        (Adam, "betas", (0.5, 1.0), ValueError),
        (Adam, "lr", 1e39, ValueError),
        (FTRL, "weight_decay", 0.5, AttributeError),
        (FTRL, "lr", 1e-50, ValueError),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(kind, name, value, error):
    optimizer = kind(table(), 0.1)
    before = snapshot([], optimizer)
    with raises(error):
        setattr(optimizer, name, value)
    assert_same(snapshot([], optimizer), before)


def test_a_subclass_may_have_attributes_of_its_own():
    class Logging(SGD):
        pass

    optimizer = Logging(table(), 0.1)
    optimizer.history = [0.1]
    assert optimizer.history == [optimizer.lr]


def test_rules_with_the_same_states_are_told_apart():
    with raises(ValueError, "rule is adagrad"):
        ProximalAdagrad(table(), 0.1).load_state_dict(Adagrad(table(), 0.1).state_dict())
    with raises(ValueError, "rule is amsgrad"):
        Adam(table()).load_state_dict(Adam(table(), amsgrad=True).state_dict())
    with raises(ValueError, "momentum"):
        SGD(table(), 0.1).load_state_dict(SGD(table(), 0.1, momentum=0.9).state_dict())


EXTREMES = {
    SGD: {"lr": [0, 3e38], "momentum": [0, 3e38]},
    Adagrad: {"lr": [0, 0.1], "eps": [0, 1e-50, 1e-42], "rowwise": [False, True]},
    Adam: {"lr": [0, 0.1, 3e38], "eps": [0, 1e-50], "betas": [(0, 0), (0.9, 0), (0.9, 0.999)]},
    FTRL: {"lr": [1e-37, 0.1], "lr_power": [0, -1e-50, -0.3, -0.5, -1, -100], "initial_accumulator": [0, 10]},
    ProximalAdagrad: {"lr": [0, 0.1, 3e38], "l1": [0, 1], "l2": [0, 1], "initial_accumulator": [0, 1e-30]},
}


@pytest.mark.parametrize("kind", EXTREMES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_zero_gradients_give_no_nan(kind, dtype):
    """FTRL's weights follow from its state, so they become 0; the others' stay."""
    for values in itertools.product(*EXTREMES[kind].values()):
        options, w = dict(zip(EXTREMES[kind], values, strict=True)), rk.Parameter(rk.ones((2, 19), dtype))
        optimizer, zeros = kind(w, **options), rk.zeros((2, 19), dtype)
        optimizer.step(zeros)
        optimizer.step(rk.RowTensor([1, 1], zeros, (2, 19)))
        shrinks = kind is ProximalAdagrad and options["initial_accumulator"] and (options["l1"] or options["l2"])
        assert shrinks or w.tolist() == [[kind is not FTRL] * 19] * 2, options
        assert all(np.isfinite(x.astype("float64").numpy()).all() for x in [w, *states_of(optimizer)]), options


@every_recipe
def test_a_gradient_whose_square_underflows_leaves_the_weight_finite(recipe):
    options = {"SGD": {}, "Adam": {"eps": 0}, "Adagrad": {"eps": 0}}.get(
        recipe.name, {"initial_accumulator": 0, "l1": 0, "l2": 0}
    )
    w = rk.Parameter([[1.0]])
    optimizer = recipe(w, **options)
    for value in (1e-30, 0.0, 0.0):
        optimizer.step([[value]])
    assert w.item() == (recipe.name != "FTRL")


@every_recipe
def test_a_nan_gradient_still_shows(recipe):
    w = rk.Parameter([[1.0]])
    recipe(w, **({"eps": 0} if recipe.name.startswith("Ada") else {})).step([[np.nan]])
    assert np.isnan(w.item())


def test_clipping_zeros_to_a_norm_of_zero():
    (clipped,), norm = rk.optim.clip_by_global_norm([rk.zeros(2)], 0)
    assert (clipped.tolist(), norm.item()) == ([0, 0], 0)
