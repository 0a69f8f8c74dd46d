"""The segment functions at extreme values."""

import numpy as np
import pytest
from support import assert_holds, grad, raises

import rowkit as rk

INF = float("inf")


def test_add_is_sum():
    assert_holds(rk.segment_reduce([1.0, 2.0], [1, 1], 2, reduce="add"), [0, 3])


def test_logsumexp_neither_overflows_nor_makes_nan_of_infinities():
    y, ids = rk.Tensor([1000, 1000, -INF, -INF, INF, 1, -1000, -INF]), [0, 0, 1, 1, 2, 2, 4, 4]
    assert_holds(rk.segment_reduce(y, ids, 5, reduce="logsumexp"), [1000 + np.log(2), -INF, INF, 0, -1000])
    dy = grad(lambda: rk.segment_reduce(y, ids, 5, reduce="logsumexp").sum(), y).numpy()
    np.testing.assert_allclose(dy[[0, 1, 2, 3, 6, 7]], [0.5, 0.5, 0, 0, 1, 0], atol=1e-4)


def test_std_keeps_small_differences_between_large_values_and_has_a_gradient_of_zero_at_none():
    y, ids = rk.Tensor([1e6, 1e6 + 2, 7, 3, 3]), [0, 0, 1, 2, 2]
    assert_holds(rk.segment_reduce(y, ids, 4, reduce="std"), [1, 0, 0, 0])
    assert_holds(grad(lambda: rk.segment_reduce(y, ids, 4, reduce="std").sum(), y), [-0.5, 0.5, 0, 0, 0])


def test_softmax_takes_large_scores_and_masks():
    assert_holds(rk.segment_softmax([1e4, 1e4, -INF, -1e4], [0, 0, 0, 1], 2), [0.5, 0.5, 0, 1])


@pytest.mark.parametrize("reduce", [None, "logsumexp", "std"])
def test_a_skipped_element_has_no_effect_whatever_its_value(reduce):
    def total(y, ids):
        if reduce:
            return rk.segment_reduce(y, ids, 1, reduce=reduce, bounds="skip").sum()
        return rk.square(rk.segment_softmax(y, ids, 1, bounds="skip")).sum()

    y, kept = rk.Tensor([1, np.nan, INF, 2]), rk.Tensor([1.0, 2.0])
    (value, dy), (expected, dkept) = (
        rk.value_and_grad(total, y)(y, [0, -1, 5, 0]),
        rk.value_and_grad(total, kept)(kept, [0, 0]),
    )
    assert value.item() == expected.item()
    assert dy.tolist() == [dkept[0].item(), 0, 0, dkept[1].item()]


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda: rk.segment_softmax([1, 2], [0, 0], 1), TypeError, "segment_softmax: y must be floats"),
        (lambda: rk.segment_softmax([1.0, 2.0], [0, 1], 1), IndexError, "segment_softmax: ids[1] is 1"),
        (lambda: rk.segment_argmin([1.0], [0, 0], 1), ValueError, "segment_argmin: y has shape (1,)"),
        (lambda: rk.segment_reduce([1], [0], 1, reduce="logsumexp"), TypeError, '"logsumexp" needs floats'),
        (lambda: rk.segment_reduce([1.0], [3], 1, reduce="std"), IndexError, "segment_reduce: ids[0] is 3"),
        (lambda: rk.segment_softmax_backward([1.0], [1.0, 2.0], [0, 0], 1), ValueError, "dout has shape (1,)"),
    ],
)
def test_bad_arguments_are_named(call, error, phrase):
    with raises(error, phrase):
        call()


@pytest.mark.parametrize("mode", ["std", "logsumexp"])
def test_a_formulas_second_derivatives_match_differences(mode):
    segments, rng = [0, 2, 0, -1, 2, 2, 3], np.random.default_rng(0)
    y, direction = rng.normal(size=(2, 7, 3))

    def gradient(y):
        loss = lambda: rk.sin(rk.segment_reduce(y, segments, 5, reduce=mode, bounds="skip")).sum()  # noqa: E731
        return rk.value_and_grad(loss, y)()[1]

    at = rk.Tensor(y)
    got = rk.value_and_grad(lambda: (gradient(at) * direction).sum(), at)()[1]
    above, below = (gradient(rk.Tensor(y + step * direction)).numpy() for step in (1e-6, -1e-6))
    np.testing.assert_allclose(got.numpy(), (above - below) / 2e-6, atol=1e-7)
