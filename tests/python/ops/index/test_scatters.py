"""Worked examples of the gathers by element and by tuple, the scatters, segments, `unique` and assignment by ids."""

import numpy as np
import pytest
from support import arrays, assert_holds, assert_same, grad, raises

import rowkit as rk

NAN = float("nan")


def test_gathers_by_element_and_by_tuple():
    x = rk.Tensor([[1.0, 2.0], [3.0, 4.0]])
    assert_holds(rk.gather_elements(x, [[0, 0], [1, 0]], 1), [[1, 1], [4, 3]])
    assert_holds(rk.gather_elements(x, [[1], [0], [1]]), [[3], [1], [3]])
    assert_holds(rk.gather_nd(x, [[0, 1], [1, 0]]), [2, 3])
    assert_holds(rk.gather_nd(x, [[1], [0]]), [[3, 4], [1, 2]])
    assert_holds(rk.gather_nd(x, [[1], [0]], batch_dims=1), [2, 3])


@pytest.mark.parametrize(
    ("reduce", "want", "dx", "dy"),
    [
        ("set", [2, 7, 5], [0, 10, 0], [0, 100, 0, 1]),
        ("sum", [11, 7, 10], [1, 10, 100], [1, 100, 1, 1]),
        ("prod", [48, 7, 25], [12, 10, 500], [24, 500, 16, 24]),
        ("min", [2, 7, 5], [0, 10, 100], [1, 0, 0, 0]),
        ("max", [4, 7, 5], [1, 10, 100], [0, 0, 0, 0]),
    ],
)
@pytest.mark.parametrize("op", [rk.scatter, rk.scatter_elements, rk.scatter_nd])
def test_each_reduce_by_hand(op, reduce, want, dx, dy):
    x, y, ids = rk.Tensor([4.0, 7.0, 5.0]), rk.Tensor([2.0, 5.0, 3.0, 2.0]), np.array([0, 2, 0, 0])
    out, pullback = rk.vjp(lambda: op(x, ids[:, None] if op is rk.scatter_nd else ids, y, reduce=reduce), [x, y])
    assert_same([out, pullback([1, 10, 100])], [np.array(values, "float32") for values in (want, dx, dy)])


def test_the_gradient_of_a_product_with_zeros_is_finite():
    x, y = rk.Tensor([2.0, 2.0]), rk.Tensor([0.0, 3.0, 0.0, 0.0])
    dx, dy = grad(lambda: rk.scatter(x, [0, 0, 1, 1], y, reduce="prod").sum(), [x, y])
    assert (dx.tolist(), dy.tolist()) == ([0, 0], [6, 0, 0, 0])


@pytest.mark.parametrize("reduce", ["min", "max"])
def test_extremes_propagate_nan_and_keep_the_first_zero(reduce):
    ids, y = [0, 1, 1, 2, 3], [1, NAN, 1, 0.0, -0.0]
    assert_holds(rk.scatter([NAN, 1, -0.0, 0.0], ids, y, reduce=reduce), [NAN, NAN, -0.0, 0.0])
    assert_holds(rk.segment_reduce([1, NAN, 2, -0.0, 0.0], [0, 0, 0, 1, 1], 2, reduce=reduce), [NAN, -0.0])


@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_a_set_keeps_the_bits_of_every_nan(dtype):
    raw = f"u{np.dtype(dtype).itemsize}"
    y = (np.full((3, 19), np.inf, dtype).view(raw) + np.arange(1, 20, dtype=raw)).view(dtype)
    assert (rk.scatter(np.zeros_like(y), [2, 1, 0], y).numpy().view(raw) == y.view(raw)).all()


@pytest.mark.parametrize(("reduce", "filled"), [("sum", -6), ("mean", -3), ("min", -4), ("max", -2)])
def test_empty_segments_are_zero_and_take_no_part(reduce, filled):
    for out in (None, rk.full((5,), NAN)):
        got = rk.segment_reduce([-2.0, 9.0, -4.0], [3, 5, 3], 5, reduce=reduce, bounds="skip", out=out)
        assert_holds(got, [0, 0, 0, filled, 0])


def test_a_float32_sum_does_not_stick_at_2_to_the_24():
    """The ones of the first run are lost beside 2^24, and those of the ten later runs are not."""
    y, ids, x = np.ones(11 * 256, "float32"), np.zeros(11 * 256, "int32"), rk.zeros(1)
    y[0], want = 2**24, np.float32(2**24 + 2560)
    assert_holds(rk.scatter(x, ids, y, reduce="sum"), [want])
    assert_holds(rk.scatter_elements(x, ids, y, reduce="sum"), [want])
    assert_holds(rk.scatter_nd(x, ids[:, None], y, reduce="sum"), [want])
    assert_holds(rk.segment_reduce(y, ids, 1), [want])
    assert_holds(rk.segment_reduce(y, ids, 1, reduce="mean"), [want / len(y)])
    assert_holds(rk.vjp(lambda: rk.gather_nd(x, ids[:, None]), x)[1](y), [want])


def test_a_16_bit_product_is_rounded_once():
    x, y = np.array([300], "float16"), np.array([1024, 1 / 1024], "float16")
    assert_holds(rk.scatter(x, [0, 0], y, reduce="prod"), [300], "float16")


def test_an_op_into_its_own_input_reads_first():
    for op, want in (
        (lambda x: rk.gather_elements(x, [2, 0, 1], out=x), [30, 10, 20]),
        (lambda x: rk.gather_nd(x, [[2], [0], [1]], out=x), [30, 10, 20]),
        (lambda x: rk.scatter(x, [2, 0, 1], x, out=x), [20, 30, 10]),
        (lambda x: rk.scatter_elements(x, [2, 0, 1], x, reduce="prod", out=x), [200, 600, 300]),
        (lambda x: rk.scatter_nd(x, [[2], [0], [1]], x, reduce="max", out=x), [20, 30, 30]),
        (lambda x: rk.segment_reduce(x, [2, 0, 2], 3, out=x), [20, 0, 40]),
        (lambda x: x.__setitem__([2, 0, 1], x), [20, 30, 10]),
    ):
        x = rk.Tensor([10, 20, 30])
        op(x)
        assert x.tolist() == want


def test_a_scatter_into_its_own_ids_reads_first():
    ids = rk.Tensor([2, 0, 1])
    assert rk.scatter(ids, ids, [7, 8, 9], out=ids).tolist() == [8, 9, 7]


@pytest.mark.parametrize("reduce", ["set", "sum", "prod", "min", "max"])
def test_a_scatter_in_place_has_the_same_gradient_or_refuses(reduce):
    """Only a set and a sum can do without the values that the write destroys."""
    x, y = rk.Tensor([4.0, 1.0]), rk.Tensor([2.0, 3.0])

    def loss(is_in_place):
        t = x * 2
        return (rk.scatter(t, [1, 1], y, reduce=reduce, out=t if is_in_place else None) * [1, 10]).sum()

    try:
        assert_same(grad(loss, [x, y], True), grad(loss, [x, y], False))
    except RuntimeError:
        assert reduce not in ("set", "sum")


def test_unique_by_hand():
    x = [[3, 1, 3], [2, 1, 3]]
    assert rk.unique(x).tolist() == [1, 2, 3]
    for is_sorted, want in (
        (True, [[1, 2, 3], [[2, 0, 2], [1, 0, 2]], [2, 1, 3]]),
        (False, [[3, 1, 2], [[0, 1, 0], [2, 1, 0]], [3, 2, 1]]),
    ):
        assert [t.tolist() for t in rk.unique(x, return_inverse=True, return_counts=True, sorted=is_sorted)] == want


@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_all_nans_are_one_value_and_so_are_the_zeros(dtype):
    x = np.array([NAN, -0.0, -NAN, 0.0, np.inf, -np.inf, np.inf], dtype)
    x.view(f"u{x.itemsize}")[-1] += 1
    values, counts = rk.unique(x, return_counts=True)
    assert_holds(values, [-np.inf, -0.0, np.inf, NAN], dtype)
    assert counts.tolist() == [1, 2, 1, 3]


def test_nothing_flows_through_unique():
    x = rk.Tensor([3.0, 1.0, 3.0])
    assert_holds(grad(lambda: rk.unique(x).sum() + x.sum(), x), [1, 1, 1])


def test_the_results_of_unique_share_no_memory():
    x = np.array([1, 2, 3])
    results = [x, *(t.numpy() for t in rk.unique(x, return_inverse=True, return_counts=True))]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(results) for b in results[:i])


@pytest.mark.parametrize("form", [list, np.array, rk.Tensor])
@pytest.mark.parametrize("y", [7, 0.5, [1, 2], [[1], [2], [3]], np.arange(6, dtype="float32").reshape(3, 2)], ids=str)
def test_assignment_by_ids_is_numpys(form, y):
    memory, want = np.zeros((4, 5), "float32"), np.zeros((4, 5), "float32")
    rk.asarray(memory)[:, 1:3][form([-1, 0, 3])] = y
    want[:, 1:3][[-1, 0, 3]] = y
    assert_same(memory, want)


def test_an_operator_on_ids_reads_and_then_assigns():
    t = rk.Tensor([1, 2, 3])
    t[[0, 0, -1]] += 10
    assert t.tolist() == [11, 2, 13]


@pytest.mark.parametrize(
    ("ids", "y", "error", "phrase"),
    [
        ([0, 3], 1, IndexError, "ids[1] is 3"),
        ([0, -4], 1, IndexError, "ids[1] is -4"),
        ([0, 1], [1, 2, 3], ValueError, "(3,)"),
        ([0], [[1, 2], [3, 4]], ValueError, "(2, 2)"),
        ([0.0], 1, TypeError, ""),
        (np.array([True, False, True]), 1, TypeError, "bool"),
        ([0], None, TypeError, ""),
    ],
    ids=str,
)
def test_a_bad_assignment_by_ids_writes_nothing(ids, y, error, phrase):
    t = rk.zeros((3, 2))
    with raises(error, phrase):
        t[ids] = y
    assert not t.numpy().any()


def test_assignment_by_ids_respects_a_read_only_array():
    frozen = np.zeros(3, "float32")
    frozen.flags.writeable = False
    with raises(ValueError, "read-only"):
        rk.asarray(frozen)[[0]] = 1
    assert not frozen.any()


@pytest.mark.parametrize("count", [1, 1000, 70_000])
def test_no_id_names_a_slot_of_an_empty_vector(count):
    with raises(IndexError, "ids[0] is 0, outside [0, 0)"):
        rk.index_add(rk.zeros(0), np.zeros(count, "int32"), rk.ones(count))
