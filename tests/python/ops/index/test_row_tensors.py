"""RowTensor on worked examples, and its checks."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_holds, assert_rows, raises

import rowkit as rk


@pytest.fixture
def rows():
    return rk.RowTensor(np.array([2, 0, 2], "int16"), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], [4, 2])


def test_attributes(rows):
    assert (rows.dense_shape, rows.dtype, rows.device) == ((4, 2), rk.float32, "cpu")
    assert_rows(rows, [2, 0, 2], [[1, 2], [3, 4], [5, 6]])
    assert "RowTensor" in repr(rows)


def test_duplicates_add_up(rows):
    assert_holds(rows.to_dense(), [[3, 4], [0, 0], [6, 8], [0, 0]])


def test_coalesce_gives_ascending_unique_int64_indices(rows):
    merged = rows.coalesce()
    assert_rows(merged, [0, 2], [[3, 4], [6, 8]])
    assert (merged.indices.dtype, merged.dense_shape) == (rk.int64, (4, 2))
    assert_rows(rows, [2, 0, 2], [[1, 2], [3, 4], [5, 6]])


def test_coalesce_keeps_a_row_that_sums_to_zero():
    assert_rows(rk.RowTensor([1, 1], [1.0, -1.0], (3,)).coalesce(), [1], [0])


def test_a_coalesced_tensor_whose_indices_are_rewritten_is_merged_and_checked_again():
    merged = rk.RowTensor([0, 1], [1.0, 2.0], (3,)).coalesce()
    merged.indices[0] = 1
    assert_rows(merged.coalesce(), [1], [3])
    merged.indices[0] = 3
    with raises(IndexError):
        merged.to_dense()


def test_rows_plus_rows_are_concatenated(rows):
    other = rk.RowTensor([3], [[7.0, 8.0]], (4, 2))
    assert_rows(rows + other, [2, 0, 2, 3], [[1, 2], [3, 4], [5, 6], [7, 8]])


def test_indices_of_any_two_dtypes_concatenate():
    a, b = (rk.RowTensor(np.array([1], dtype), [1.0], (2,)) for dtype in ("uint64", "int8"))
    assert_holds((a + b).to_dense(), [0, 2])


@pytest.mark.parametrize("form", [np.asarray, rk.asarray])
def test_rows_plus_a_tensor_is_a_new_tensor(rows, form):
    dense = np.ones((4, 2), "float32")
    assert_holds(rows + form(dense), [[4, 5], [1, 1], [7, 9], [1, 1]])
    assert_holds(form(dense) + rows, [[4, 5], [1, 1], [7, 9], [1, 1]])
    assert (dense == 1).all()


def test_scaling_keeps_the_indices(rows):
    assert_rows(rows * 2, [2, 0, 2], [[2, 4], [6, 8], [10, 12]])
    assert_rows(2 * rows, [2, 0, 2], [[2, 4], [6, 8], [10, 12]])
    assert_rows(rows / rk.Tensor(-0.5), [2, 0, 2], [[-2, -4], [-6, -8], [-10, -12]])
    assert_rows(-rows, [2, 0, 2], [[-1, -2], [-3, -4], [-5, -6]])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"])
def test_a_clone_is_independent(rows, clone):
    cloned = clone(rows)
    rows.values[0] = 0
    assert_rows(cloned, [2, 0, 2], [[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    ("indices", "values_shape", "dense_shape"),
    [
        ([0, 1], (3, 2), (4, 2)),
        ([0, 1], (2, 3), (4, 2)),
        ([0, 1], (2,), (4, 2)),
        ([0, 1], (2, 2), (4,)),
        ([0, 1], (2,), ()),
        ([0, 1], (2, 2), (-4, 2)),
        ([[0, 1]], (1, 2), (4, 2)),
        (0, (2,), (4, 2)),
    ],
    ids=str,
)
def test_shapes_are_checked_when_it_is_made(indices, values_shape, dense_shape):
    with raises(ValueError):
        rk.RowTensor(indices, rk.ones(values_shape), dense_shape)


def test_indices_must_be_integers():
    with raises(TypeError):
        rk.RowTensor(np.array([0.0]), [[1.0]], (2, 1))


@pytest.mark.parametrize("bad", [4, -1, -(2**63)])
@pytest.mark.parametrize("use", [lambda r: r.to_dense(), lambda r: r.coalesce(), lambda r: r + rk.ones((4, 2))])
def test_indices_are_checked_when_they_are_used(bad, use):
    rows = rk.RowTensor([0, bad], rk.ones((2, 2)), (4, 2))
    with raises(IndexError, f"[1] is {bad},", "[0, 4)"):
        use(rows)


@pytest.mark.parametrize(
    ("other", "error"),
    [
        (rk.ones((5, 2)), ValueError),
        (rk.ones((4, 1)), ValueError),
        (rk.ones((4, 2), "float64"), TypeError),
        (rk.RowTensor([0], rk.ones((1, 2)), (5, 2)), ValueError),
        ("text", TypeError),
    ],
    ids=["more-rows", "narrower", "dtype", "rows-of-another-shape", "text"],
)
def test_an_addend_must_match(rows, other, error):
    with raises(error):
        rows + other


def test_a_factor_must_be_a_scalar(rows):
    with raises((TypeError, ValueError)):
        rows * rk.ones((3, 2))
