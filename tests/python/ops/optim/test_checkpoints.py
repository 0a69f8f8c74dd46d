"""Snapshots of an optimizer, and going on from them."""

import pickle

import numpy as np
import pytest
from support import Compiled, assert_same, digest, raises, run_script
from support.optimizers import RECIPES, every_recipe, snapshot
from support.training import Trainer, batch

import rowkit as rk
from rowkit.optim import Adagrad, Adam

GRAD = rk.RowTensor([2, 0, 2], rk.normal((3, 2), seed=0), (4, 2))


def stepped(recipe=Adam, lr=0.1, **options):
    w = rk.Parameter(rk.ones((4, 2)))
    optimizer = recipe([w], lr, **options)
    optimizer.step([GRAD])
    return w, optimizer


def test_a_restored_run_in_a_new_process_gives_the_bits_of_one_that_never_stopped(tmp_path):
    saved, want = {}, []
    for key in [(name, dtype) for name in RECIPES for dtype in ("float32", "bfloat16")]:
        trainer = Trainer(*key, seed=7)
        for size in (5, 9, 2, 6, 11):
            if size == 6:
                trainer.optimizer.lr = 0.03
                saved[key] = pickle.dumps((trainer.params, trainer.optimizer.state_dict()))
            trainer.step(*batch(size))
        want += [digest(trainer.state())] * 2
    (tmp_path / "saved").write_bytes(pickle.dumps(saved))
    script = f"""
        import pathlib, pickle
        import rowkit as rk
        from support import digest
        from support.training import Trainer, batch

        for key, saved in pickle.loads(pathlib.Path({str(tmp_path / "saved")!r}).read_bytes()).items():
            for is_compiled in (False, True):
                trainer, (params, state) = Trainer(*key), pickle.loads(saved)
                step = rk.jit(trainer.step) if is_compiled else trainer.step
                for name, param in trainer.params.items():
                    param.copy_from(params[name])
                trainer.optimizer.load_state_dict(state)
                step(*batch(6))
                step(*batch(11))
                print(digest(trainer.state()))
    """
    assert run_script(script).split() == want


@pytest.mark.parametrize("name", RECIPES)
def test_a_step_that_is_already_compiled_follows_a_load(name):
    source, target = Trainer(name, "float16", seed=7), Trainer(name, "float16")
    source.optimizer.lr = 0.03
    step = Compiled(target.step)
    step(*batch(3))
    for size in (5, 9):
        source.step(*batch(size))
    for key, param in target.params.items():
        param.copy_from(source.params[key])
    target.optimizer.load_state_dict(source.optimizer.state_dict())
    assert_same([step(*batch(4)), target.state()], [source.step(*batch(4)), source.state()])
    assert step.runs == 1


@every_recipe
def test_a_snapshot_shares_no_memory_with_the_optimizer(recipe):
    w, optimizer = stepped(recipe)
    state = optimizer.state_dict()
    assert all(isinstance(key, str) and isinstance(value, rk.Tensor) for key, value in state.items())
    frozen = [value.copy() for value in state.values()]
    for _ in range(2):
        optimizer.lr = 0.5
        optimizer.step([GRAD])
        assert_same(list(state.values()), frozen)
        optimizer.load_state_dict(state)
        assert_same(snapshot([w], optimizer)[1:], frozen)


def test_a_snapshot_holds_the_counters_and_names_the_states():
    params = {"table": rk.Parameter(rk.ones((4, 2), "bfloat16")), "bias": rk.Parameter(rk.ones(2, "float64"))}
    optimizer = Adagrad(params, 0.1, rowwise=True, seed=5)
    for _ in range(3):
        optimizer.step({"table": GRAD, "bias": None})
    state = optimizer.state_dict()
    assert [state.pop(key).item() for key in ("version", "rule", "step", "seed", "lr")] == [2, 1, 3, 5, 0.1]
    options = {"eps": 1e-10, "weight_decay": 0, "decoupled_weight_decay": False, "initial_accumulator": 0}
    assert {name: state.pop(f"option/{name}").item() for name in options} == options
    assert {key: (value.shape, str(value.dtype)) for key, value in state.items()} == {
        "table.row_accumulator": ((4,), "float32"),
        "bias.row_accumulator": ((2,), "float64"),
    }


def test_a_snapshot_may_be_arrays_in_any_order():
    (w, source), (_, target) = stepped(seed=2**64 - 1), stepped(lr=0.7)
    source.step([GRAD])
    target.load_state_dict({key: value.numpy() for key, value in reversed(source.state_dict().items())})
    assert_same(snapshot([w], target), snapshot([w], source))


def without(state, key):
    return {name: value for name, value in state.items() if name != key}


SPOILED = {
    "no-version": (lambda state: without(state, "version"), ValueError, "version"),
    "later-version": (lambda state: state | {"version": rk.Tensor(3)}, ValueError, "version"),
    "later-layout": (lambda state: {"version": rk.Tensor(3), "rule": "adam"}, ValueError, "a newer rowkit"),
    "a-models-tensors": (lambda state: {"table": rk.ones((4, 2))}, ValueError, "has no 'version'"),
    "missing": (lambda state: without(state, "0.second_moment"), ValueError, "0.second_moment"),
    "extra": (lambda state: state | {"1.first_moment": rk.ones((4, 2))}, ValueError, "1.first_moment"),
    "shape": (lambda state: state | {"0.second_moment": rk.ones((2,))}, ValueError, "0.second_moment"),
    "dtype": (lambda state: state | {"0.second_moment": rk.ones((4, 2), "float16")}, TypeError, "float16"),
    "type": (lambda state: state | {"0.second_moment": None}, TypeError, ""),
    "rows": (lambda state: state | {"0.second_moment": GRAD}, TypeError, ""),
    "negative-step": (lambda state: state | {"step": rk.Tensor(-1)}, ValueError, "step"),
    "nan-lr": (lambda state: state | {"lr": np.float64("nan")}, ValueError, "lr"),
    "another-rule": (lambda state: stepped(Adagrad)[1].state_dict(), ValueError, "rule is adagrad"),
    "no-rule": (lambda state: without(state, "rule"), ValueError, "rule"),
    "bad-option": (lambda state: state | {"option/beta2": np.float64(1)}, ValueError, "beta2"),
    "decoupled": (lambda state: stepped(decoupled_weight_decay=True)[1].state_dict(), ValueError, "decoupled"),
    "not-a-dict": (lambda state: list(state.values()), TypeError, ""),
}


@pytest.mark.parametrize(("spoil", "error", "phrase"), SPOILED.values(), ids=SPOILED)
def test_a_snapshot_that_does_not_fit_changes_nothing(spoil, error, phrase):
    (_, source), (w, target) = stepped(lr=0.7, seed=3), stepped()
    source.step([GRAD])
    before = snapshot([w], target)
    with raises(error, phrase):
        target.load_state_dict(spoil(source.state_dict()))
    assert_same(snapshot([w], target), before)
