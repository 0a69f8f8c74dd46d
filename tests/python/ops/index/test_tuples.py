"""Each id of a tuple is bounded by its own axis."""

import numpy as np
import pytest
from support import Compiled, arrays, assert_holds, assert_same, raises, threads

import rowkit as rk

X = np.arange(1, 16, dtype="float32").reshape(3, 5)


def read(ids, **options):
    return rk.gather_nd(X, ids, **options)


def write(ids, **options):
    return rk.scatter_nd(X, ids, np.zeros(ids.shape[:-1], "float32"), **options)


both = pytest.mark.parametrize("op", [read, write])


@both
@pytest.mark.parametrize(
    ("ids", "phrases"),
    [
        ([[0, 0], [0, 5]], ["ids[1, 1] is 5,", "[0, 5)", "axis 1"]),
        ([[0, 4], [3, 0]], ["ids[1, 0] is 3,", "[0, 3)", "axis 0"]),
        ([[1, -1], [3, 0]], ["ids[0, 1] is -1,", "[0, 5)", "axis 1"]),
        ([[-1, 5], [0, 0]], ["ids[0, 0] is -1,", "[0, 3)", "axis 0"]),
        # Times the row's length of 5, this wraps around to 4.
        ([[0, 0], [2**64 // 5 + 1, 0]], [f"ids[1, 0] is {2**64 // 5 + 1},"]),
    ],
)
def test_an_id_may_not_spill_into_another_axis(op, ids, phrases):
    out = arrays.guarded(op(np.zeros((2, 2), "int64")).shape, "float32")
    with raises(IndexError, "_nd: ", *phrases):
        op(np.array(ids), out=out)
    assert (out.base == arrays.GUARD_BYTE).all()


def test_the_message_counts_batch_axes():
    with raises(IndexError, "ids[2, 0] is 5,", "[0, 5)", "axis 1"):
        read([[0], [4], [5]], batch_dims=1)


@pytest.mark.parametrize(
    ("bounds", "ids", "want"),
    [
        ("signed", [[-1, -1], [-3, -5], [1, -2]], [15, 1, 9]),
        ("skip", [[1, -1], [-1, 1], [0, 5], [1, 1]], [0, 0, 0, 7]),
        ("clip", [[1, -1], [-1, 1], [0, 5], [4, 4]], [6, 2, 5, 15]),
    ],
)
def test_bounds_apply_to_each_id(bounds, ids, want):
    assert_holds(read(ids, bounds=bounds), want)
    assert_holds(write(np.array(ids), bounds=bounds), np.where(np.isin(X, want), 0, X))


@both
def test_the_first_bad_id_of_many_is_reported_from_any_thread(op):
    ids = np.zeros((100_000, 2), "int32")
    ids[54_322:, 0], ids[54_321, 1] = 3, 5
    with threads(4), raises(IndexError, "ids[54321, 1] is 5,"):
        op(ids)


@pytest.mark.parametrize("bounds", ["raise", "signed", "clip"])
def test_an_empty_axis_has_no_valid_id(bounds):
    x = rk.zeros((3, 0))
    for bad_call in (
        lambda: rk.gather_nd(x, [[0, 0]], bounds=bounds),
        lambda: rk.gather_elements(x, [[0]], 1, bounds=bounds),
        lambda: rk.scatter_nd(x, [[0, 0]], [1], bounds=bounds),
        lambda: rk.scatter_elements(x, [[0]], [[1]], 1, bounds=bounds),
        lambda: rk.segment_reduce([1.0], [0], 0, bounds=bounds),
    ):
        with raises(IndexError, "is 0"):
            bad_call()


TUPLE_USERS = {
    "gather": lambda x, ids: rk.gather_nd(x, ids),
    "computed-ids": lambda x, ids: rk.gather_nd(x, ids * 1),
    "gradient": lambda x, ids: rk.value_and_grad(lambda: rk.square(rk.gather_nd(x, ids)).mean(), x)(),
    "scatter": lambda x, ids: rk.scatter_nd(x, ids, rk.gather_nd(x, ids), reduce="prod"),
}


@pytest.mark.parametrize("fn", TUPLE_USERS.values(), ids=TUPLE_USERS)
def test_a_compiled_function_serves_tuples_of_any_length(fn):
    step, x, rng = Compiled(fn), rk.normal((4, 4, 4), seed=0), np.random.default_rng(0)
    for shape in ((5, 2), (9, 2), (5, 1), (5, 3), (2, 0), (1, 2), (7, 1)):
        ids = rk.asarray(rng.integers(0, 4, shape))
        assert_same(step(x, ids), fn(x, ids))
    with raises(ValueError, "_nd", "4"):
        step(x, rk.zeros((5, 4), "int64"))
