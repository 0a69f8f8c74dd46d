"""Writes and options that must have the effect that they have in MindSpore."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowkit.mindspore import Parameter, Tensor, ops

TABLE = np.arange(8, dtype=np.float32).reshape(4, 2)


def set_item(target, key, value):
    target[key] = value


@pytest.mark.parametrize(
    ("write", "changed"),
    [
        (lambda table: set_item(table[1], 0, 9), [2]),
        (lambda table: set_item(table[1:][1:], Tensor([1]), 9), [6, 7]),
        (lambda table: set_item(table.reshape(-1), 5, 9), [5]),
        (lambda table: ops.assign(table[0], 9), [0, 1]),
        (lambda table: ops.scatter_update(table[2:], Tensor([0]), Tensor([[9.0, 9.0]])), [4, 5]),
    ],
)
def test_a_write_to_a_slice_or_a_reshape_reaches_the_parameter(mode, cell, write, changed):
    table, want = Parameter(Tensor(TABLE)), TABLE.copy()
    want.flat[changed] = 9
    net = cell(lambda: write(table))
    for _ in range(4):
        table.set_data(Tensor(TABLE))
        net()
        assert_array_equal(table.asnumpy(), want)


def test_such_a_write_keeps_the_later_updates_of_other_elements():
    table = Parameter(Tensor(TABLE))
    row = table[0]
    table.set_data(-1)
    row[0] = 9
    pickle.loads(pickle.dumps(row))[1] = 5
    row.copy()[1] = 5
    assert (row.asnumpy().tolist(), table.asnumpy()[0].tolist()) == ([9, 1], [9, -1])


def test_integers_are_not_divided_by_zero(mode, cell):
    table = Parameter(Tensor(np.array([8, 8], np.int32)))
    net = cell(lambda divisors: ops.ScatterDiv()(table, Tensor([0]), divisors))
    for _ in range(3):
        net(Tensor(np.array([2], np.int32)))
    with pytest.raises(ValueError, match="divided"):
        net(Tensor(np.array([0], np.int32)))
    assert table.asnumpy().tolist() == [1, 8]


def test_a_primitive_that_is_set_to_the_cpu_gives_its_results_on_any_target(mode, cell, target):
    unique, gather = ops.Unique().set_device("CPU"), ops.Gather().add_prim_attr("primitive_target", "CPU")
    assert cell(unique)(Tensor([5, 1, 5]))[0].asnumpy().tolist() == [5, 1]
    assert cell(gather)(Tensor(TABLE), Tensor([-1]), 0).asnumpy().tolist() == [[6, 7]]
    with pytest.raises(IndexError):
        cell(ops.ScatterAdd().set_device("CPU"))(Parameter(Tensor(TABLE)), Tensor([4]), Tensor(TABLE[:1]))
    with pytest.raises(IndexError):
        cell(ops.UnsortedSegmentSum().set_device("CPU"))(Tensor(TABLE), Tensor([0, 0, 0, 4]), 2)
