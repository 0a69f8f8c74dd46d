import copy
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, ParameterTuple, RowTensor, Tensor, ops
from rowkit.mindspore.common import RowTensorInner

VALUES = np.array([[1, 2, 4], [8, 4, 2]], np.float32)
COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, ms.int32), np.array(0, np.int32)),
        ((1,), np.array(1, np.int64)),
        ((1.5,), np.array(1.5, np.float32)),
        ((True,), np.array(True)),
        (([1, 2.0],), np.array([1, 2], np.float32)),
        (([0.1], ms.float64), np.array([0.1])),
        (([1.7], ms.int32), np.array([1], np.int32)),
        (([], ms.int32), np.array([], np.int32)),
        (([Tensor(1), Tensor(2)],), np.array([1, 2], np.int64)),
        ((np.ones(2),), np.ones(2)),
        ((np.arange(2), ms.float16), np.array([0, 1], np.float16)),
        ((Tensor([1.5]), ms.int8), np.array([1], np.int8)),
        ((None, ms.float32, (2,)), np.zeros(2, np.float32)),
    ],
)
def test_tensor_values_and_dtype(arguments, expected):
    assert_array_equal(Tensor(*arguments).asnumpy(), expected, strict=True)


@pytest.mark.parametrize("data", [None, "a", ["a"], [[1], [1, 2]], {1: 2}])
def test_tensor_refuses_other_data(data):
    with pytest.raises(TypeError):
        Tensor(data)


@pytest.mark.parametrize("make", [Tensor, Parameter])
def test_constructors_copy(make):
    array = np.zeros(2, np.float32)
    shared = Tensor.from_numpy(array)
    from_array, from_tensor = make(array), make(shared)
    array[0] = 1
    assert (shared.tolist(), from_array.tolist(), from_tensor.tolist()) == ([1, 0], [0, 0], [0, 0])


def test_a_placeholder_has_a_shape_and_no_data():
    placeholder = Tensor(shape=[None, 3], dtype=ms.float32)
    assert isinstance(placeholder, Tensor)
    assert (placeholder.shape, placeholder.dtype) == ((-1, 3), ms.float32)
    assert copy.deepcopy(placeholder).shape == (-1, 3)
    with pytest.raises(ValueError, match="placeholder"):
        placeholder.asnumpy()
    with pytest.raises(TypeError, match="placeholder"):
        ops.gather(placeholder, Tensor([0]), 1)


@pytest.mark.parametrize("make", [Tensor, Parameter])
@pytest.mark.parametrize(
    "expression",
    [
        *("x + x", "x - 1", "x * x", "x / 2", "1 + x", "1 - x", "2 * x", "8 / x", "x**2", "-x", "abs(-x)"),
        *("x < 2", "x <= 2", "x > 2", "x >= 2", "x == 2", "x != 2", "VALUES * x"),
        *("x[1]", "x[:, 1:]", "next(iter(x))", "x.reshape(3, 2)", "x.reshape((6,))", "x.astype(np.int32)"),
        *("x.sum()", "x.sum(0, keepdims=True)", "x.mean(0)", "x.max(axis=1)", "x.argmax(1)", "x.copy()"),
    ],
)
def test_operators_and_methods_give_tensors(mode, cell, make, expression):
    fn = eval(f"lambda x: {expression}")
    result = cell(fn)(make(VALUES))
    assert_array_equal(result.asnumpy(), fn(VALUES), strict=True)


def test_methods_whose_arguments_differ_from_numpys():
    x = Tensor(VALUES)
    assert x.mean(0, keep_dims=True).asnumpy().tolist() == [[4.5, 3, 3]]
    assert x.sum(1, ms.int32).dtype == x.to(ms.int32).dtype == ms.int32


def test_indexing_by_a_tensor_reports_a_bad_id_as_mindspore_does():
    assert Tensor([5, 6, 7])[Tensor([-1, 0])].asnumpy().tolist() == [7, 5]
    with pytest.raises(RuntimeError, match="9"):
        Tensor([5, 6, 7])[Tensor([9])]


@pytest.mark.parametrize("update", [operator.iadd, operator.isub, operator.imul, operator.itruediv])
def test_augmented_assignment_leaves_the_old_tensor_alone(update):
    x = Tensor(VALUES)
    assert_array_equal(update(x, 2).asnumpy(), update(VALUES.copy(), 2))
    assert_array_equal(x.asnumpy(), VALUES)


def test_printing():
    assert (str(Tensor([1, 2])), f"{Tensor(0.5)}", f"{Tensor(0.5):.2f}") == ("[1 2]", "0.5", "0.50")
    assert repr(Tensor([1, 2])) == "Tensor(shape=[2], dtype=int64, value= [1 2])"
    assert str(Parameter([1.0], "w")) == "Parameter (name=w, shape=(1,), dtype=float32, requires_grad=True)"


def test_parameter_defaults():
    parameter = Parameter(1)
    assert (parameter.name, parameter.requires_grad, parameter.dtype) == ("Parameter", True, ms.int32)
    assert parameter.data.asnumpy() == 1
    with pytest.raises(TypeError, match="requires_grad"):
        Parameter(1, requires_grad=1)


def test_set_data_keeps_the_dtype_and_the_shape():
    parameter = Parameter(np.zeros(2, np.float32))
    assert parameter.set_data(Tensor([1, 2])) is parameter
    assert_array_equal(parameter.asnumpy(), np.array([1, 2], np.float32), strict=True)
    assert parameter.set_data(3).tolist() == [3, 3]
    with pytest.raises(ValueError, match="shape"):
        parameter.set_data(Tensor([1.0]))
    with pytest.raises(TypeError):
        parameter.set_data([1.0, 2.0])


def test_what_was_read_from_a_parameter_survives_an_update():
    parameter = Parameter(VALUES)
    array = parameter.asnumpy()
    reads = [parameter[:], parameter.reshape(2, 3), parameter.astype(ms.float32), parameter.value(), parameter.copy()]
    reads.append(RowTensor(Tensor([0, 1]), parameter, (2, 3)).values)
    parameter.set_data(0)
    for earlier in [array, *(read.asnumpy() for read in reads)]:
        assert_array_equal(earlier, VALUES)


@pytest.mark.parametrize("duplicate", COPIERS)
def test_copies_keep_their_class_and_attributes(duplicate):
    original = Parameter(VALUES, "w", requires_grad=False)
    tensor, parameter, rows = duplicate((Tensor(VALUES), original, RowTensor(Tensor([1]), Tensor([2.0]), (3,))))
    original.set_data(0)
    assert (type(tensor), type(parameter), type(rows)) == (Tensor, Parameter, RowTensor)
    assert (parameter.name, parameter.requires_grad, parameter.tolist()) == ("w", False, VALUES.tolist())
    assert (rows.indices.tolist(), rows.values.tolist(), rows.dense_shape) == ([1], [2], (3,))


def test_parameter_tuple_checks_its_items():
    assert len(ParameterTuple(Parameter(1) for _ in range(2))) == 2
    with pytest.raises(TypeError):
        ParameterTuple([Tensor(1)])
    with pytest.raises(ValueError, match="'w'"):
        ParameterTuple([Parameter(1, "w"), Parameter(2, "w")])


def test_row_tensor_from_parts_and_from_another():
    first = RowTensor(Tensor([2, 0], ms.int32), Tensor(VALUES), (4, 3))
    for rows in (first, RowTensorInner(row_tensor=first)):
        assert isinstance(rows, RowTensorInner)
        assert_array_equal(rows.indices.asnumpy(), np.array([2, 0], np.int32), strict=True)
        assert_array_equal(rows.values.asnumpy(), VALUES, strict=True)
        assert rows.dense_shape == (4, 3)


def test_row_tensor_checks_its_arguments():
    parts = {"indices": Tensor([2, 0]), "values": Tensor(VALUES), "shape": (4, 3)}
    for name, value in parts.items():
        with pytest.raises(TypeError, match="row_tensor"):
            RowTensorInner(row_tensor=RowTensor(**parts), **{name: value})
        with pytest.raises(TypeError, match=name):
            RowTensorInner(**{**parts, name: None})
    with pytest.raises(TypeError, match="row_tensor"):
        RowTensorInner(row_tensor=Tensor(1))
    with pytest.raises(ValueError):
        RowTensorInner(**{**parts, "shape": (4, 5)})
