"""`clip_by_global_norm`: its forms, its extremes and its checks."""

import numpy as np
import pytest
from support import Compiled, assert_holds, assert_same, grad, raises

import rowkit as rk
from rowkit.optim import clip_by_global_norm


def test_a_row_listed_twice_counts_as_its_sum():
    clipped, norm = clip_by_global_norm([rk.RowTensor([1, 1], [3.0, 4.0], (2,))], 3.5)
    assert_holds(norm, 7)
    assert_holds(clipped[0].to_dense(), [0, 3.5])
    assert_holds(clip_by_global_norm([rk.RowTensor([1, 0, 1], [9.0, 2.0, -9.0], (2,))], 1)[1], 2)


@pytest.mark.parametrize(
    "read",
    [
        lambda table, ids: rk.gather(table, ids, sparse_grad=True),
        rk.embedding_lookup,
        lambda table, ids: rk.embedding_bag(table, ids[:, None]),
    ],
    ids=["gather", "lookup", "bag"],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_row_that_is_read_twice_counts_as_its_sum_within_a_call_and_across_calls(read, dtype):
    table = rk.zeros((2, 1), dtype)

    def norm(ids, more_ids):
        rows = grad(lambda: rk.sum(read(table, ids)) + 4 * rk.sum(read(table, more_ids)), table)
        return clip_by_global_norm(rows, 1)[1]

    step = Compiled(norm)
    assert [step(rk.Tensor([row] * 3), rk.Tensor([1])).item() for row in (1, 0, 1)] == [7, 5, 7]
    assert step.runs == 1


def test_the_same_row_of_two_gradients_counts_apart():
    assert_holds(clip_by_global_norm([rk.RowTensor([1], [value], (2,)) for value in (3.0, 4.0)], 1)[1], 5)


def test_gradients_come_back_in_their_form_and_the_given_ones_are_unchanged():
    dense, rows = rk.Tensor([3.0]), rk.RowTensor([1], [4.0], (2,))
    clipped, _ = clip_by_global_norm({"a": dense, "b": None, "c": rows}, 2.5)
    assert (list(clipped), clipped["b"], type(clipped["c"])) == (["a", "b", "c"], None, rk.RowTensor)
    assert (clipped["a"].tolist(), clipped["c"].to_dense().tolist()) == ([1.5], [0, 2])
    assert clip_by_global_norm([None, dense], 1.5)[0][1].tolist() == [1.5]
    assert clip_by_global_norm(dense, 1.5)[0].tolist() == [1.5]
    assert clip_by_global_norm([dense.numpy()], 1.5)[0][0].tolist() == [1.5]
    assert (dense.tolist(), rows.values.tolist()) == ([3], [4])


@pytest.mark.parametrize("grads", [(), (None,), {}], ids=str)
def test_no_gradients_have_a_norm_of_zero(grads):
    clipped, norm = clip_by_global_norm(grads, 1)
    assert clipped == grads
    assert_holds(norm, 0)


@pytest.mark.parametrize("max_norm", [5, 5.1, np.inf, rk.Tensor(6.0), np.float32(6)], ids=str)
def test_gradients_within_the_limit_keep_their_bits(max_norm):
    assert_holds(clip_by_global_norm(rk.Tensor([3.0, -0.0, -4.0]), max_norm)[0], [3, -0.0, -4])


def test_zero_gradients_with_a_limit_of_zero_stay_zero():
    assert_same(clip_by_global_norm(rk.zeros(2), 0), [np.zeros(2, "float32"), np.float32(0)])


@pytest.mark.parametrize(("dtype", "unit"), [("float16", 2.0**13), ("float32", 2.0**100), ("float32", 2.0**-100)])
def test_squares_neither_overflow_nor_vanish(dtype, unit):
    rows = rk.RowTensor([0, 1, 1], np.array([6 * unit, 4 * unit, 4 * unit], dtype), (2,))
    clipped, norm = clip_by_global_norm(rows, 5 * unit)
    assert_holds(norm, 10 * unit)
    assert_holds(clipped.to_dense(), [3 * unit, 4 * unit], dtype)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_the_norm_shows_a_gradient_that_is_not_finite(value):
    assert_holds(clip_by_global_norm([rk.ones(2), rk.RowTensor([0], [value], (1,))], 1)[1], value)


@pytest.mark.parametrize(
    ("grad", "max_norm", "error", "phrases"),
    [
        (rk.ones(2), -1, ValueError, ["max_norm", "-1"]),
        (rk.ones(2), np.nan, ValueError, ["max_norm", "nan"]),
        (rk.ones(2), rk.ones(2), ValueError, ["max_norm"]),
        (rk.ones(2), "1", TypeError, []),
        (rk.ones(2), None, TypeError, []),
        ("text", 1, TypeError, []),
        (rk.ones(2, "int32"), 1, TypeError, ["clip_by_global_norm", "int32"]),
        (rk.RowTensor([0, 20], [1.0, 1.0], (10,)), 1, IndexError, ["clip_by_global_norm", "[1] is 20", "[0, 10)"]),
    ],
)
def test_a_bad_argument(grad, max_norm, error, phrases):
    with raises(error, *phrases):
        clip_by_global_norm([rk.ones(1), grad], max_norm)


def test_a_replay_decides_anew_whether_to_clip():
    def clip(ids, values, max_norm):
        return clip_by_global_norm([rk.RowTensor(ids, values, (5, 3)), values], max_norm)

    step, rng, verdicts = Compiled(clip), np.random.default_rng(0), set()
    for count, max_norm in ((4, 100), (4, 1), (0, 1), (600, 100), (1, 100)):
        arguments = rng.integers(0, 5, count), rk.normal((count, 3), seed=count), rk.Tensor(float(max_norm))
        got = step(*arguments)
        assert_same(got, clip(*arguments))
        verdicts.add(got[1].item() > max_norm)
    assert (step.runs, verdicts) == (1, {False, True})
