"""`t[key]`, `t[key] = y` and the in-place operators."""

import operator

import numpy as np
import pytest
from support import assert_holds, assert_same, raises

import rowkit as rk

IN_PLACE = [operator.iadd, operator.isub, operator.imul, operator.itruediv]


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="float32").reshape(shape)


@pytest.mark.parametrize(
    "key",
    [1, np.int64(-1), np.s_[:], np.s_[::-1], np.s_[1:, 2], np.s_[..., None, 1::2], np.s_[-99:99], np.s_[:: 2**62], ()],
    ids=str,
)
def test_a_basic_subscript_is_a_view(key):
    array, want = counting(3, 4), counting(3, 4)
    view = rk.asarray(array)[key]
    assert_same(view, want[key])
    view *= -1
    want[key] *= -1
    assert_same(array, want)


@pytest.mark.parametrize("form", [list, np.array, rk.Tensor])
def test_ids_are_a_signed_gather_on_the_first_axis(form):
    array = counting(3, 2)
    got = rk.asarray(array)[form([[-1, 0], [1, -3]])]
    assert_same(got, array[[[-1, 0], [1, -3]],])
    assert not np.shares_memory(got.numpy(), array)
    with raises(IndexError, "-4"):
        rk.asarray(array)[form([0, -4])]


@pytest.mark.parametrize("key", [3, -4, (0, 4), (0, -5), 2**63 - 1, -(2**63), 2**64], ids=str)
def test_an_int_out_of_range_is_an_index_error(key):
    t = rk.zeros((3, 4))
    with raises(IndexError):
        t[key]
    with raises(IndexError):
        t[key] = 1
    assert not t.numpy().any()


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (1.0, TypeError),
        ("a", TypeError),
        (np.s_[1.5:], TypeError),
        (np.array([True, False, True]), TypeError),
        (np.s_[::0], ValueError),
        ((0, 0, 0), (IndexError, ValueError)),
        ((..., ...), (IndexError, ValueError)),
        ((None,) * 7, (IndexError, ValueError)),
    ],
    ids=str,
)
def test_a_bad_key_is_refused(key, error):
    with raises(error):
        rk.zeros((3, 4))[key]


@pytest.mark.parametrize("y", [7, 0.5, [1, 2], [[1], [2]], counting(2, 2), rk.ones((2,))], ids=str)
def test_assignment_broadcasts(y):
    t, want = rk.zeros((3, 4)), np.zeros((3, 4), "float32")
    t[1:, ::2] = y
    want[1:, ::2] = np.asarray(y)
    assert_same(t, want)


def test_assignment_of_the_wrong_shape_writes_nothing():
    t = rk.zeros((3, 4))
    with raises(ValueError):
        t[1:] = rk.ones((3, 4))
    assert not t.numpy().any()


def test_an_assigned_scalar_takes_the_dtype_of_the_tensor():
    t = rk.zeros((1,), "float64")
    t[0] = 0.1
    assert t.item() == 0.1


@pytest.mark.parametrize("key", [0, ..., None, [0]])
def test_elements_cannot_be_deleted(key):
    with raises(TypeError, "cannot be deleted"):
        del rk.zeros((2,))[key]


@pytest.mark.parametrize("size", [6, 300_000])
@pytest.mark.parametrize(("target", "source"), [np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[:, ::-1], np.s_[:, 2:3]], ids=str)
@pytest.mark.parametrize("write", ["assign", "add"])
def test_an_overlapping_source_is_read_first(size, target, source, write):
    t, want = rk.Tensor(counting(size)), counting(size)
    if write == "add":
        t[target] += t[source]
        want[target] += want[source].copy()
    else:
        t[target] = t[source]
        want[target] = want[source].copy()
    assert_same(t, want)


@pytest.mark.parametrize("update", IN_PLACE)
@pytest.mark.parametrize("y", [3, [1, 2, 4], counting(2, 1), rk.full((), 0.5)], ids=str)
def test_an_in_place_operator_keeps_the_object_and_its_memory(update, y):
    array = counting(2, 3)
    t = rk.asarray(array)
    assert update(t, y) is t
    assert_same(array, update(counting(2, 3), np.asarray(y, "float32")))


def test_a_parameter_stays_a_parameter():
    w = rk.Parameter([1.0], "w")
    w -= 0.25
    assert (type(w), w.name, w.item()) == (rk.Parameter, "w", 0.75)


def test_an_in_place_operator_keeps_a_narrower_float_dtype():
    t = rk.ones((2,), "float16")
    t += rk.ones((2,), "float32")
    assert_holds(t, [2, 2], "float16")


@pytest.mark.parametrize(
    ("update", "y"), [(operator.iadd, 0.5), (operator.imul, rk.ones((2,))), (operator.itruediv, 1)]
)
def test_an_integer_tensor_refuses_a_float_result(update, y):
    t = rk.ones((2,), "int32")
    with raises(TypeError):
        update(t, y)
    assert_holds(t, [1, 1], "int32")


@pytest.mark.parametrize("update", IN_PLACE)
def test_an_in_place_operator_cannot_grow_its_target(update):
    t = rk.full((1, 3), 5)
    with raises(ValueError):
        update(t, rk.full((2, 3), 2))
    assert_holds(t, [[5, 5, 5]])


def test_a_target_that_overlaps_itself_is_refused():
    memory = np.zeros(1, "float32")
    t = rk.asarray(np.lib.stride_tricks.as_strided(memory, (3,), (0,)))
    with raises(ValueError):
        t += 1
    assert memory[0] == 0
