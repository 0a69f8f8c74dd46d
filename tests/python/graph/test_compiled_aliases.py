"""A replay keeps the tape's check for overwritten values when its inputs come to share memory."""

import numpy as np
import pytest
from support import Compiled, raises

import rowkit as rk


def add_one(target):
    target += 1


def add_one_through_a_view(target):
    add_one(target[:1])


def descend(target):
    rk.optim.SGD(target, 1.0).step(rk.ones_like(target))


def gradient_around(write):
    """The gradient is `factor` as it was before the write."""
    weight = rk.ones((2,))

    def gradient(factor, target):
        _, pullback = rk.vjp(lambda: weight * factor, weight)
        write(target)
        return pullback(rk.ones((2,)))

    return gradient


def warmed_up(fn, make_arguments):
    step = Compiled(fn)
    for _ in range(3):
        step(*make_arguments())
    runs = step.runs
    step(*make_arguments())
    assert step.runs == runs
    return step


@pytest.mark.parametrize("write", [add_one, add_one_through_a_view, descend])
def test_two_inputs(write):
    step, shared = warmed_up(gradient_around(write), lambda: (rk.ones((2,)), rk.ones((2,)))), rk.ones((3,))
    with raises(RuntimeError, "overwritten"):
        step(shared[:2], shared[1::-1])


@pytest.mark.parametrize("write", [add_one, descend])
@pytest.mark.parametrize("captured", ["factor", "target"])
def test_an_input_and_a_captured_tensor(write, captured):
    gradient, shared = gradient_around(write), rk.ones((2,))
    fn = (lambda x: gradient(shared, x)) if captured == "factor" else (lambda x: gradient(x, shared))
    step = warmed_up(fn, lambda: (rk.ones((2,)),))
    with raises(RuntimeError, "overwritten"):
        step(shared[::-1])


def test_two_arrays_give_the_eager_gradient():
    step = warmed_up(gradient_around(add_one), lambda: (np.ones(2, "float32"), np.ones(2, "float32")))
    shared = np.array([3, 5], "float32")
    assert step(shared, shared[:]).tolist() == [3, 5]
