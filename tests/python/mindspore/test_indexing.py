"""GatherD, GatherNd, the scatters, the segment reductions and Unique."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, ops

pytestmark = pytest.mark.usefixtures("mode")

TABLE = np.array([[8, -3], [1, 6], [-4, 2]], np.float32)
# Powers of two, so that the order of products and quotients does not show.
UPDATES = np.array([[2, -4], [0.5, 8], [4, 1]], np.float32)
COMBINE = {
    "Update": lambda old, new: new,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
}
SEGMENTS = {"Sum": np.sum, "Min": np.min, "Max": np.max}


def ids(*values):
    return Tensor(np.array(values, np.int32))


def check(tensor, expected):
    assert type(tensor) is Tensor
    assert_array_equal(tensor.asnumpy(), expected, strict=True)


def scattered(kind, table, places, updates):
    result = table.copy()
    for place, update in zip(places, updates, strict=True):
        result[place] = COMBINE[kind](result[place], update)
    return result


@pytest.mark.parametrize("gather", [ops.GatherD(), ops.gather_d, Tensor.gather_elements, Tensor.gather])
def test_gather_d_equals_take_along_axis(cell, target, gather):
    index = np.array([[1, -2, 1], [0, 0, -1], [1, 0, 0]])
    check(cell(gather)(Tensor(TABLE), -1, Tensor(index)), np.take_along_axis(TABLE, index, -1))


@pytest.mark.parametrize("gather", [ops.GatherNd(), ops.gather_nd, Tensor.gather_nd])
def test_gather_nd_takes_elements_or_rows(cell, gather):
    net = cell(gather)
    check(net(Tensor(TABLE), ids([2, 0], [0, 1])), TABLE[[2, 0], [0, 1]])
    check(net(Tensor(TABLE), ids([2], [0], [2])), TABLE[[2, 0, 2]])


@pytest.mark.parametrize(
    "gather", [lambda x, index: ops.GatherD()(x, 0, index), ops.GatherNd()], ids=["GatherD", "GatherNd"]
)
@pytest.mark.parametrize("bad", [3, -4])
def test_gather_d_and_gather_nd_refuse_a_bad_id_on_every_target(cell, target, gather, bad):
    net = cell(gather)
    net(Tensor(TABLE), ids([0, 1]))
    with pytest.raises(RuntimeError, match=str(bad)) as caught:
        net(Tensor(TABLE), ids([bad, 1]))
    assert isinstance(caught.value, IndexError)


def test_gather_nd_does_not_wrap_negatives(cell):
    with pytest.raises(RuntimeError, match="-1"):
        cell(ops.GatherNd())(Tensor(TABLE), ids([-1, 0]))


def test_gradients_of_gather_d_and_gather_nd_count_each_read():
    by_element = ms.grad(lambda x: ops.gather_d(x, 0, ids([2, 0], [-1, 1])))(Tensor(TABLE))
    check(by_element, np.array([[0, 1], [0, 1], [2, 0]], np.float32))
    by_tuple = ms.grad(lambda x: ops.gather_nd(x, ids([1, 0], [2, 1], [1, 0])))(Tensor(TABLE))
    check(by_tuple, np.array([[0, 0], [2, 0], [0, 1]], np.float32))


@pytest.mark.parametrize("kind", COMBINE)
def test_scatters_write_in_place_and_in_order_and_return_a_snapshot(cell, kind):
    x, net = Parameter(TABLE), cell(getattr(ops, f"Scatter{kind}")())
    first = net(x, ids(2, 0, 2), Tensor(UPDATES))
    second = net(x, ids([1, 2]), Tensor(UPDATES[None, :2]))
    once = scattered(kind, TABLE, [2, 0, 2], UPDATES)
    check(first, once)
    check(second, scattered(kind, once, [1, 2], UPDATES[:2]))
    check(x.value(), second.asnumpy())


@pytest.mark.parametrize("kind", sorted(COMBINE.keys() - {"Sub"}))
def test_scatter_functions_write_in_place(cell, kind):
    x = Parameter(TABLE)
    cell(getattr(ops, f"scatter_{kind.lower()}"))(x, ids(2, 0, 2), Tensor(UPDATES))
    check(x.value(), scattered(kind, TABLE, [2, 0, 2], UPDATES))


@pytest.mark.parametrize("kind", sorted(COMBINE.keys() - {"Update"}))
def test_scatter_methods_take_tuples_and_leave_the_tensor_alone(cell, kind):
    x, places = Parameter(TABLE), [(2, 1), (0, 0), (2, 1)]
    result = cell(getattr(Tensor, f"scatter_{kind.lower()}"))(x, ids(*places), Tensor(UPDATES[:, 0]))
    check(result, scattered(kind, TABLE, places, UPDATES[:, 0]))
    check(x.value(), TABLE)


@pytest.mark.parametrize("kind", COMBINE)
@pytest.mark.parametrize("bad", [3, -1])
def test_a_scatter_with_a_bad_id_writes_nothing_on_the_cpu_target_and_skips_it_elsewhere(cell, target, kind, bad):
    x, net = Parameter(TABLE), cell(getattr(ops, f"Scatter{kind}")())
    if target == "CPU":
        with pytest.raises(RuntimeError, match=str(bad)):
            net(x, ids(0, bad, 2), Tensor(UPDATES))
        check(x.value(), TABLE)
    else:
        check(net(x, ids(0, bad, 2), Tensor(UPDATES)), scattered(kind, TABLE, [0, 2], UPDATES[::2]))


def test_scatter_div_rounds_integers_towards_zero(cell):
    check(cell(ops.ScatterDiv())(Parameter(ids(7, -7, 9)), ids(0, 1), ids(2, 2)), np.array([3, -3, 9], np.int32))


def test_scatter_update_gives_no_gradient_to_what_it_overwrites():
    def write(x, updates):
        return ops.ScatterUpdate()(x * 1, ids(1, 1), updates)

    by_x, by_updates = ms.grad(write, (0, 1))(Tensor([1.0, 2.0]), Tensor([3.0, 4.0]))
    assert (by_x.tolist(), by_updates.tolist()) == ([1, 0], [0, 1])


def test_scatter_mul_is_differentiated_at_the_values_before_the_write():
    x = Parameter([3.0, 5.0])
    by_updates, (by_x,) = ms.grad(lambda updates: ops.ScatterMul()(x, ids(1), updates), 0, [x])(Tensor([2.0]))
    assert (by_updates.tolist(), by_x.tolist(), x.tolist()) == ([5], [1, 2], [3, 10])


@pytest.mark.parametrize("kind", SEGMENTS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_segments_drop_negative_ids_and_fill_empty_ones(cell, target, kind, dtype):
    x, segments = np.array([[8, -3], [1, 6], [-4, 2], [5, 5]], dtype), np.array([2, 0, 2, -1])
    limits = np.iinfo(dtype) if dtype is np.int32 else np.finfo(dtype)
    empty = {"Sum": 0, "Min": limits.max, "Max": limits.min}[kind]
    expected = np.array([SEGMENTS[kind](x[segments == at], 0, initial=empty) for at in range(3)], dtype)
    for op in (getattr(ops, f"UnsortedSegment{kind}")(), getattr(ops, f"unsorted_segment_{kind.lower()}")):
        check(cell(op)(Tensor(x), Tensor(segments), 3), expected)


@pytest.mark.parametrize("kind", SEGMENTS)
def test_a_segment_id_that_is_too_large_is_an_error_on_the_cpu_target_alone(cell, target, kind):
    net = cell(getattr(ops, f"UnsortedSegment{kind}")())
    check(net(Tensor(TABLE), ids(1, 0, -1), 2), TABLE[[1, 0]])
    if target == "CPU":
        with pytest.raises(RuntimeError, match="7"):
            net(Tensor(TABLE), ids(1, 0, 7), 2)
    else:
        check(net(Tensor(TABLE), ids(1, 0, 7), 2), TABLE[[1, 0]])


@pytest.mark.parametrize(("kind", "expected"), [("Sum", [1, 1, 0, 1]), ("Min", [1, 0, 0, 1]), ("Max", [0, 1, 0, 1])])
def test_gradients_of_segments(kind, expected):
    op = getattr(ops, f"UnsortedSegment{kind}")()
    assert ms.grad(op)(Tensor([1.0, 2.0, 3.0, 4.0]), ids(0, 0, -1, 2), 3).tolist() == expected


@pytest.mark.parametrize(("dtype", "positions"), [(np.int64, np.int64), (np.int8, np.int32), (np.float32, np.int32)])
def test_the_order_of_unique_follows_the_target(cell, target, dtype, positions):
    net = cell(ops.Unique())
    for x in ([5, 1, 5, 9, 1, 0], [4, 2, 4]):
        order = list(dict.fromkeys(x)) if target == "CPU" else sorted(set(x))
        values, inverse = net(Tensor(np.array(x, dtype)))
        check(values, np.array(order, dtype))
        check(inverse, np.array([order.index(value) for value in x], positions))


def test_the_unique_function_takes_any_rank(cell):
    values, inverse = cell(ops.unique)(ids([7, 3], [3, 8]))
    assert (values.tolist(), inverse.tolist()) == ([7, 3, 8], [[0, 1], [1, 2]])


@pytest.mark.parametrize(
    ("op", "arguments", "error"),
    [
        (ops.GatherD(), (Tensor(TABLE), 0, Tensor(TABLE)), TypeError),
        (ops.GatherD(), (Tensor(TABLE), 0, ids(0)), ValueError),
        (ops.GatherD(), (Tensor(TABLE), 2, ids([0, 0])), ValueError),
        (ops.GatherNd(), (Tensor(TABLE), [[0, 0]]), TypeError),
        (ops.GatherNd(), (Tensor(TABLE), ids([0, 0, 0])), ValueError),
        (ops.ScatterAdd(), (Parameter(TABLE), Tensor([0.0]), Tensor(TABLE[:1])), TypeError),
        (ops.ScatterAdd(), (Parameter(ids(1)), ids(0), Tensor([1.0])), TypeError),
        (ops.ScatterAdd(), (Parameter(TABLE), ids(0), Tensor(TABLE)), ValueError),
        (ops.ScatterDiv(), (Parameter(TABLE), ids(0), Tensor(TABLE)), ValueError),
        (ops.UnsortedSegmentSum(), (Tensor(TABLE), Tensor(TABLE), 2), TypeError),
        (ops.UnsortedSegmentSum(), (Tensor(TABLE), ids(0, 1), 2), ValueError),
        (ops.UnsortedSegmentSum(), (Tensor(TABLE), ids(0, 0, 0), 0), ValueError),
        (ops.Unique(), (ids([1]),), ValueError),
    ],
)
def test_bad_arguments(cell, op, arguments, error):
    with pytest.raises(error):
        cell(op)(*arguments)
