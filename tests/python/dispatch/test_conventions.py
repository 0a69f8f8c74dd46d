"""What may be passed as a tensor, a dtype, ids and `out=`."""

import array
import inspect

import numpy as np
import pytest
from support import assert_holds, raises
from support.arrays import DTYPES
from support.capsules import Exporter

import rowkit as rk

FORMS = {
    "tensor": rk.Tensor,
    "parameter": rk.Parameter,
    "array": np.asarray,
    "dlpack": Exporter,
    "list": lambda data: data.tolist(),
}


@pytest.mark.parametrize("x_form", FORMS)
@pytest.mark.parametrize("ids_form", FORMS)
def test_a_tensor_argument_may_take_any_form(x_form, ids_form):
    x, ids = FORMS[x_form](np.array([[1, 2], [3, 4]], "float32")), FORMS[ids_form](np.array([[1, 1]]))
    assert_holds(rk.gather(x, ids), [[[3, 4], [3, 4]]])
    assert_holds(rk.embedding_bag(x, ids), [[6, 8]])
    assert_holds(rk.sum(x), 10)
    assert_holds(rk.maximum(x, ids), [[1, 2], [3, 4]])


@pytest.mark.parametrize("id_", [1, np.int8(1), np.uint64(1), np.array(1)], ids=repr)
def test_a_scalar_id_removes_the_axis(id_):
    assert_holds(rk.gather([[1.0, 2.0], [3.0, 4.0]], id_), [3, 4])


def test_an_object_with_a_buffer_is_read():
    assert_holds(rk.gather(array.array("d", [1, 2, 3]), array.array("h", [2, 0])), [3, 1], "float64")


def test_an_array_in_the_other_byte_order_is_never_misread():
    swapped = np.array([1, 2], np.dtype("float32").newbyteorder())
    try:
        got = rk.gather(swapped, [1, 0])
    except (TypeError, ValueError):
        return
    assert_holds(got, [2, 1])


def test_integer_options_may_be_numpy_integers():
    assert rk.gather(rk.ones((2, 3)), [0], axis=np.int64(1)).shape == (2, 1)
    assert rk.one_hot([0], np.int32(4)).shape == (1, 4)
    assert rk.zeros((np.int64(2), np.uint8(3))).shape == (2, 3)


@pytest.mark.parametrize("name", DTYPES)
def test_a_dtype_may_be_rowkits_numpys_or_a_name(name):
    dtype = getattr(rk, name)
    assert str(dtype) == name
    for spelling in (dtype, name, np.dtype(name), np.dtype(name).type):
        made = [rk.zeros((1,), spelling), rk.Tensor([1], spelling), rk.ones((1,)).astype(spelling)]
        made += [rk.asarray([1], spelling), rk.one_hot([0], 1, dtype=spelling)]
        assert [tensor.dtype for tensor in made] == [dtype] * 5


def test_dtypes_are_distinct_and_hashable():
    assert len({getattr(rk, name) for name in DTYPES}) == len(DTYPES)
    assert rk.float16 != rk.bfloat16


@pytest.mark.parametrize("dtype", ["float33", "complex64", np.complex64, np.dtype("U3"), 3.5], ids=str)
def test_other_dtypes_are_refused(dtype):
    with raises(TypeError):
        rk.zeros((1,), dtype)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        (3, "int64"),
        (True, "bool"),
        ([[1, 2.5]], "float32"),
        ([2**62 + 1, -1], "int64"),
        ([True, False], "bool"),
        ([True, 2], "int64"),
        (((1, 2), (3, 4)), "int64"),
        (np.float64(0.1), "float64"),
        (np.int16(3), "int16"),
        (np.bool_(True), "bool"),
    ],
    ids=str,
)
def test_python_floats_become_float32_and_ints_int64(data, dtype):
    assert_holds(rk.Tensor(data), data, dtype)
    assert_holds(rk.asarray(data), data, dtype)


@pytest.mark.parametrize("data", [[[1, 2], [3]], [1, [2]], [[1], 2], [[[[[[[[[1]]]]]]]]], np.ones((1,) * 9)], ids=str)
def test_ragged_lists_and_ranks_above_8_are_refused(data):
    with raises(ValueError):
        rk.Tensor(data)


def test_a_list_that_holds_itself_is_refused():
    data = []
    data.append(data)
    with raises(ValueError):
        rk.Tensor(data)


def test_an_empty_list_is_a_list_of_ids():
    table = rk.ones((4, 3))
    assert rk.gather(table, []).shape == (0, 3)
    assert rk.gather(table, [[], []]).shape == (2, 0, 3)
    assert rk.embedding_lookup(table, []).shape == (0, 3)
    assert rk.one_hot([], 5).shape == (0, 5)
    assert table[[]].shape == (0, 3)
    assert_holds(rk.embedding_bag(table, [], [0, 0]), [[0, 0, 0]])
    assert_holds(rk.index_add(table, [], rk.ones((0, 3))), np.ones((4, 3)))
    assert_holds(rk.RowTensor([], rk.ones((0, 3)), (4, 3)).to_dense(), np.zeros((4, 3)))


@pytest.mark.parametrize("id_", [2**63, 2**64, 2**64 + 1, -(2**63) - 1])
def test_an_id_in_a_list_never_wraps_into_range(id_):
    with raises((IndexError, ValueError)):
        rk.gather([1.0, 2.0], [id_], bounds="signed")


@pytest.mark.parametrize(("dtype", "value"), [("float64", 0.1), ("float16", 0.1), ("int8", -3), ("uint64", 2**64 - 1)])
def test_lists_and_scalars_take_the_dtype_they_meet(dtype, value):
    assert_holds(rk.index_add(np.zeros(2, dtype), [1], [value]), [0, value], dtype)
    assert_holds(rk.index_add(np.zeros(2, dtype), 1, value), [0, value], dtype)
    assert_holds(rk.index_add([0, 0], [1], np.array([value], dtype)), [0, value], dtype)
    assert_holds(rk.one_hot(1, 2, value, dtype=dtype), [0, value], dtype)


def test_a_list_of_weights_takes_the_dtype_of_the_table():
    assert_holds(rk.embedding_bag(np.ones((1, 1)), [[0]], weights=[[0.1]]), [[0.1]], "float64")


def test_a_numpy_scalar_keeps_its_dtype():
    with raises(TypeError, "float64"):
        rk.index_add(rk.zeros((2,)), 1, np.float64(1))


@pytest.mark.parametrize(("dtype", "value"), [("int8", 128), ("uint8", -1), ("int32", 2**31), ("int64", 2**63)])
def test_an_int_that_does_not_fit_is_refused(dtype, value):
    x = rk.zeros((1,), dtype)
    for bad_call in (
        lambda: x + value,
        lambda: rk.index_add(x, [0], [value]),
        lambda: rk.full((1,), value, dtype),
        lambda: rk.Tensor([value], dtype),
        lambda: rk.one_hot([0], 1, value, dtype=dtype),
    ):
        with raises(ValueError, value):
            bad_call()


def test_arrays_are_read_in_place():
    table = np.ones((1000, 2000), "float32")[:, ::2]
    rk.empty_cache()
    before = rk.memory_stats()["allocated_bytes"]
    assert rk.gather(table.base, [3]).shape == (1, 2000)
    assert np.shares_memory(rk.asarray(table).numpy(), table)
    assert rk.memory_stats()["peak_bytes"] - before < table.nbytes / 10


@pytest.mark.parametrize("form", [np.asarray, rk.asarray, Exporter])
def test_the_result_is_a_tensor_over_out(form):
    memory = np.zeros(2, "float32")
    result = rk.gather([1.0, 2.0], [1, 0], out=form(memory))
    assert_holds(result, [2, 1])
    memory[0] = 9
    assert_holds(result, [9, 1])


def test_a_gather_into_its_own_input_reads_first():
    x = rk.Tensor([10, 20, 30])
    rk.gather(x, [2, 0, 1], out=x)
    assert_holds(x, [30, 10, 20], "int64")


def test_a_gather_into_its_own_ids_reads_first():
    ids = np.array([2, 0, 1])
    rk.gather([10, 20, 30], ids, out=ids[::-1])
    assert ids.tolist() == [20, 10, 30]


def test_an_add_of_a_tensor_to_itself_reads_first():
    x = rk.Tensor([[1.0], [10.0], [100.0]])
    rk.index_add(x, [1, 2, 0], x, out=x)
    assert_holds(x, [[101], [11], [110]])


def test_an_add_into_another_view_of_x_reads_first():
    x = np.array([[1, 2], [3, 4]], "float32")
    rk.index_add(x, [0], [[10, 20]], out=x.T)
    assert x.tolist() == [[11, 3], [22, 4]]


def test_results_do_not_alias_inputs():
    x = np.ones((2, 2), "float32")
    results = [rk.gather(x, [0, 1]), rk.gather(x, 0), rk.index_add(x, [], x[:0]), rk.asarray(x) + 0, rk.concat([x])]
    assert not any(np.shares_memory(result.numpy(), x) for result in results)


def test_public_names_are_documented_and_none_is_a_stray_import():
    public = {name: value for name, value in vars(rk).items() if not name.startswith("_")}
    modules = {value.__name__ for value in public.values() if inspect.ismodule(value)}
    assert modules <= {"rowkit.extend", "rowkit.optim", "rowkit.mindspore", "rowkit.torch"}
    assert [name for name, value in public.items() if callable(value) and not value.__doc__] == []


def test_a_list_of_arrays_keeps_their_dtype_and_shape():
    assert_holds(rk.Tensor([np.array([0.1]), rk.Tensor([0.2], "float64")]), [[0.1], [0.2]], "float64")
    assert rk.Tensor([np.zeros((0, 3))]).shape == (1, 0, 3)
    with raises(TypeError, "out"):
        rk.gather([[1.0]], [0], out=[rk.zeros(1)])


def test_numpys_functions_see_an_array():
    x = rk.Tensor([1.0, 3.0])
    assert (np.sum(x), np.mean(x), np.max(x), np.argmax(x)) == (4, 2, 3, 1)
    assert np.concatenate([x, x]).tolist() == [1, 3, 1, 3]
