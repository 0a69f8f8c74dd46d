"""Gradients of functions that write in place."""

import numpy as np
import pytest
from support import assert_holds, assert_rows, grad, raises

import rowkit as rk


@pytest.fixture
def x():
    return rk.Tensor([1.0, 2.0, 3.0])


def test_the_gradient_is_for_the_value_on_entry(x):
    def fn(a):
        a *= 2
        a += 1
        return rk.sum(a * a)

    assert_holds(grad(fn, x, x), [12, 20, 28])
    assert_holds(x, [3, 5, 7])


def test_reads_before_and_after_a_write_both_count(x):
    def fn(a):
        before = rk.sum(a)
        a /= 4
        return before + rk.sum(a)

    assert_holds(grad(fn, x, x), [1.25] * 3)


@pytest.mark.parametrize("use", ["result", "target"])
def test_an_add_in_place_is_differentiable(x, use):
    y = rk.Tensor([10.0, 20.0])

    def fn():
        result = rk.index_add(x, [2, 2], y, out=x)
        return rk.sum((result if use == "result" else x) * [1, 2, 3])

    assert [g.tolist() for g in grad(fn, [x, y])] == [[1, 2, 3], [3, 3]]
    assert_holds(x, [1, 2, 33])


def test_out_takes_the_gradient_of_what_is_written_to_it(x):
    out = rk.ones((2,))

    def fn():
        rk.gather(x, [2, 2], out=out)
        return rk.sum(out)

    dx, dout = grad(fn, [x, out])
    assert_holds(dx, [0, 0, 2])
    assert (dout + rk.zeros((2,))).tolist() == [0, 0]


def test_a_gather_into_its_own_input(x):
    assert_holds(grad(lambda: rk.sum(rk.gather(x, [2, 2, 0], out=x) * [1, 10, 100]), x), [100, 0, 11])


def test_a_fresh_tensor_can_accumulate(x):
    def fn():
        total = rk.zeros((2, 3))
        total += x
        total -= x * x
        return rk.sum(total)

    assert_holds(grad(fn, x), [-2, -6, -10])


def test_copy_from_replaces_the_gradient(x):
    def fn():
        y = x * 100
        y.copy_from(x * 2)
        return rk.sum(y)

    assert_holds(grad(fn, x), [2, 2, 2])


def test_assignment_is_differentiable(x):
    value = rk.Tensor(5.0)

    def fn():
        y = x * 2
        y[1:] = value
        return rk.sum(y * [1, 10, 100])

    assert [g.tolist() for g in grad(fn, [x, value])] == [[2, 0, 0], 110]


@pytest.mark.parametrize("view_of", [lambda t: t[1:], lambda t: t.reshape((3, 1)), rk.stop_gradient])
def test_a_write_through_a_view_is_refused_by_the_backward_pass(x, view_of):
    def fn():
        y = x * 2
        view = view_of(y)
        view *= 3
        return rk.sum(y)

    _, pullback = rk.vjp(fn, x)
    with raises(RuntimeError):
        pullback(rk.Tensor(1.0))


def right_or_refused(fn, wrt, want):
    """For writes that the design lets the backward pass either follow or refuse."""
    try:
        got = grad(fn, wrt)
    except RuntimeError:
        return
    assert got.tolist() == want


def test_a_view_taken_before_a_write_is_never_silently_stale(x):
    def fn():
        y = x * 2
        view = y[1:]
        y *= 3
        return rk.sum(view)

    right_or_refused(fn, x, [0, 6, 6])


def test_a_gradient_written_through_a_view_of_a_plain_tensor_is_never_silently_lost(x):
    def fn():
        buffer = rk.zeros((2, 3))
        row = buffer[0]
        row += x
        return rk.sum(buffer) + rk.sum(x)

    right_or_refused(fn, x, [2, 2, 2])


def test_squaring_in_place_is_never_silently_wrong(x):
    def fn():
        y = x * 1
        y *= y
        return rk.sum(y)

    right_or_refused(fn, x, [2, 4, 6])


WRITES = {
    "operator": lambda t: t.__iadd__(1),
    "assignment": lambda t: t.__setitem__(0, 9),
    "view": lambda t: t[1:].__imul__(2),
    "copy_from": lambda t: t.copy_from(rk.zeros((3,))),
    "out": lambda t: rk.index_add(t, [0], [1], out=t),
    "optimizer": lambda t: rk.optim.SGD([t], 1.0).step([rk.ones((3,))]),
}
every_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


@every_write
def test_destroying_a_needed_value_inside_the_function_is_refused(x, write):
    factor = rk.Parameter([4.0, 5.0, 6.0])

    def fn():
        result = rk.sum(x * factor)
        write(factor)
        return result

    with raises(RuntimeError):
        grad(fn, x)


@every_write
def test_destroying_a_needed_value_before_the_pullback_is_refused(write):
    x = rk.Parameter([1.0, 2.0, 3.0])
    _, pullback = rk.vjp(lambda: rk.square(x), x)
    write(x)
    with raises(RuntimeError):
        pullback(rk.ones((3,)))


@every_write
def test_a_value_that_is_not_needed_may_be_destroyed(write):
    x, other = rk.Parameter([1.0, 2.0, 3.0]), rk.Parameter([4.0, 5.0, 6.0])
    _, pullback = rk.vjp(lambda: x * 2 + other, x)
    write(x)
    write(other)
    assert_holds(pullback(rk.ones((3,))), [2, 2, 2])


def test_a_write_by_a_replay_counts_too(x):
    bump = rk.jit(lambda t: t.__iadd__(1))
    bump(x)
    _, pullback = rk.vjp(lambda: x * x, x)
    bump(x)
    with raises(RuntimeError):
        pullback(rk.ones((3,)))


def test_a_failed_write_destroys_nothing(x):
    _, pullback = rk.vjp(lambda: x * x, x)
    with raises(IndexError):
        rk.index_add(x, [3], [1], out=x)
    assert_holds(pullback(rk.ones((3,))), [2, 4, 6])


@pytest.mark.parametrize(
    "read",
    [
        lambda t: rk.embedding_lookup(t, [1]),
        lambda t: rk.gather(t, [1], sparse_grad=True),
        lambda t: rk.embedding_bag(t, [[1, 1]], mode="mean"),
        lambda t: rk.embedding_bag(t, [[1]], weights=[[1.0]]),
    ],
    ids=["lookup", "gather", "bag", "weighted-bag"],
)
def test_a_lookup_does_not_need_the_values_of_its_table(read):
    table = rk.ones((3, 2))
    _, pullback = rk.vjp(lambda: read(table), table)
    table *= np.nan
    assert_rows(pullback(rk.ones((1, 2))), [1], [[1, 1]])


def test_rewritten_ids_never_give_a_wrong_gradient(x):
    ids = rk.Tensor([0])

    def fn():
        result = rk.sum(rk.gather(x, ids))
        ids[0] = 2
        return result

    right_or_refused(fn, x, [1, 0, 0])
