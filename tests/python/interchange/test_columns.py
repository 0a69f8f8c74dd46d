"""Columns and data frames of pandas, polars and Arrow as tensor arguments."""

import gc

import numpy as np
import pytest
from support import assert_holds, assert_same, raises, run_script

import rowkit as rk
import rowkit.mindspore as ms

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))

ROWS = np.arange(8, dtype="float32").reshape(4, 2)
LARGE = 2**60 + 1


def vectors(rows=ROWS):
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])


def cases(**makers):
    return pytest.mark.parametrize("make", makers.values(), ids=makers)


def saved(value, folder):
    rk.save(folder / "saved", {"value": value})
    return rk.load(folder / "saved")["value"]


def assigned(ids):
    table = rk.zeros((4,), "int64")
    table[ids] = ids
    return table


@cases(
    filtered=lambda: pd.Series([0, 3, 1])[1:],
    index=lambda: pd.Index([3, 1]),
    range_index=lambda: pd.RangeIndex(3, 0, -2),
    nullable=lambda: pd.Series([3, None, 1], dtype="Int64").dropna(),
    extension_array=lambda: pd.array([3, 1], dtype="Int64"),
    categorical=lambda: pd.Series([7, 3, 1], dtype="category")[1:],
    sparse=lambda: pd.Series([3, 1], dtype="Sparse[int64]"),
    objects=lambda: pd.Series([3, 1], dtype=object),
    arrow_backed=lambda: pd.Series([None, 3, 1], dtype="int64[pyarrow]")[1:],
    arrow=lambda: pa.array([3, 1]),
    sliced_past_nulls=lambda: pa.array([None] * 9 + [3, 1, None])[9:11],
    chunked=lambda: pa.chunked_array([[0, 3], [], [1]])[1:],
    dictionary=lambda: pa.array([1, 3, 1]).dictionary_encode()[1:],
    polars=lambda: pl.Series([None, 3, 1])[1:],
    polars_chunked=lambda: pl.concat([pl.Series([3]), pl.Series([1])], rechunk=False),
)
def test_every_entry_point_takes_a_column_of_ids(make, tmp_path):
    ids, table = make(), rk.Tensor(ROWS)
    for tensor in (rk.asarray(ids), rk.Tensor(ids), ms.Tensor(ids), saved(ids, tmp_path), rk.zeros(2, "int64") + ids):
        assert_holds(tensor, [3, 1], "int64")
    assert_same(rk.gather(table, ids), ROWS[[3, 1]])
    assert_same(table[ids], ROWS[[3, 1]])
    look_up = rk.jit(lambda rows: table[rows])
    for _ in range(4):
        assert_same(look_up(make()), ROWS[[3, 1]])
    assert_holds(assigned(ids), [0, 1, 0, 3], "int64")
    assert_holds(rk.asarray([ids, ids]), [[3, 1], [3, 1]], "int64")
    assert_holds(rk.RowTensor(ids, [1.0, 2.0], (4,)).to_dense(), [0, 2, 0, 1])


@cases(
    fixed_size_lists=vectors,
    sliced=lambda: vectors(np.vstack([ROWS * 2, ROWS]))[4:],
    chunked=lambda: pa.chunked_array([vectors()[:1], vectors()[1:]]),
    even_lists=lambda: pa.array([None, [9], *ROWS.tolist()], pa.list_(pa.float32()))[2:],
    tensors=lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
    arrow_table=lambda: pa.table({"a": ROWS[:, 0], "b": ROWS[:, 1]}),
    polars_array=lambda: pl.Series(ROWS),
    polars_list=lambda: pl.Series(ROWS.tolist(), dtype=pl.List(pl.Float32)),
    polars_frame=lambda: pl.DataFrame(ROWS),
    pandas_frame=lambda: pd.DataFrame(ROWS),
    nullable_frame=lambda: pd.DataFrame(ROWS, dtype="Float32"),
    arrays_in_rows=lambda: vectors().to_pandas(),
    arrow_backed=lambda: vectors().to_pandas(types_mapper=pd.ArrowDtype),
)
def test_a_column_of_vectors_or_a_frame_is_a_table(make):
    assert_same(rk.gather(make(), [2, 0]), ROWS[[2, 0]])
    assert_same(rk.quantize(make()).dequantize(), rk.quantize(ROWS).dequantize().numpy())
    parameter = rk.Parameter(ROWS)
    rk.optim.SGD(parameter, 1.0).step(make())
    assert_same(parameter, ROWS * 0)


def test_a_column_of_tensors_keeps_their_shape_and_order():
    array = np.arange(48).reshape(2, 4, 2, 3)
    kind = pa.fixed_shape_tensor(pa.int64(), [4, 2, 3], permutation=[1, 2, 0])
    column = pa.ExtensionArray.from_storage(kind, vectors(array.reshape(2, 24)))
    assert_same(rk.asarray(column), array.transpose(0, 2, 3, 1))


def test_a_shape_is_read_by_position_and_not_by_label():
    assert rk.zeros(pd.Series([2, 3], index=[1, 0])).shape == (2, 3)


def test_a_missing_item_of_a_list_is_refused():
    with raises(TypeError, "missing", "NAType"):
        rk.unique([1, pd.NA])


FLAGS = [True, False, False] * 7


@cases(
    arrow=lambda: pa.array([True] * 11 + FLAGS)[11:],
    polars=lambda: pl.Series(FLAGS),
    pandas=lambda: pd.Series(FLAGS, dtype="boolean"),
)
def test_bools_are_unpacked(make):
    assert_holds(rk.asarray(make()), FLAGS, "bool")


@cases(
    no_chunks=lambda: pa.chunked_array([], pa.int32()),
    arrow=lambda: pa.array([], pa.int32()),
    polars=lambda: pl.Series([], dtype=pl.Int32),
    pandas=lambda: pd.Series([], dtype="Int32"),
)
def test_an_empty_column_keeps_its_dtype(make):
    assert_same(rk.asarray(make()), np.empty(0, "int32"))


@cases(
    nullable=lambda: pd.Series([LARGE, None], dtype="Int64"),
    nullable_floats=lambda: pd.Series([1.5, None], dtype="Float32"),
    categorical=lambda: pd.Series([1, None], dtype="category"),
    objects=lambda: pd.Series([1, pd.NA], dtype=object),
    arrow_backed=lambda: pd.Series([1, None], dtype="int64[pyarrow]"),
    frame=lambda: pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], dtype="Int64")}),
    arrow=lambda: pa.array([LARGE, None]),
    only_nulls=lambda: pa.array([None]),
    later_chunk=lambda: pa.chunked_array([[1], [None, 2]]),
    vector=lambda: pa.array([[1.0], None], pa.list_(pa.float32(), 1)),
    within_a_vector=lambda: pa.array([[1.0], [None]], pa.list_(pa.float32(), 1)),
    dictionary=lambda: pa.DictionaryArray.from_arrays([0, 1], [5, None]),
    polars=lambda: pl.Series([LARGE, None]),
    polars_frame=lambda: pl.DataFrame({"a": [1, None]}),
    in_a_list=lambda: [pl.Series([1, None])],
)
def test_a_null_is_refused(make, tmp_path):
    for use in (
        rk.unique,
        rk.jit(rk.unique),
        rk.Tensor,
        ms.Tensor,
        rk.ones(2).__getitem__,
        lambda value: saved(value, tmp_path),
    ):
        with raises(ValueError, "null"):
            use(make())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_never_turns_ids_into_floats(frame):
    with raises(TypeError, "ids into floats"):
        rk.asarray(frame({"id": [LARGE], "score": [0.5]}))
    unsigned = np.array([LARGE], "uint64")
    assert_holds(rk.asarray(frame({"a": unsigned, "b": [-1]})), [[LARGE, -1]], "int64")
    assert_holds(rk.asarray(frame({"a": unsigned * 8, "b": [1]})), [[LARGE * 8, 1]], "uint64")
    with raises(TypeError, "uint64"):
        rk.asarray(frame({"a": unsigned * 8, "b": [-1]}))


@cases(
    pandas=lambda: pd.Series(["a"]),
    categories=lambda: pd.Series(["a"], dtype="category"),
    polars=lambda: pl.Series(["a"], dtype=pl.Categorical),
    arrow=lambda: pa.array(["a"]).dictionary_encode(),
)
def test_strings_are_not_taken_for_their_codes(make):
    with raises(TypeError, "strings", "codes"):
        rk.asarray(make())


@cases(arrow=lambda: pa.array([[1], [2, 3], []]), chunks=lambda: pa.chunked_array([[[1]], [[2, 3]]]))
def test_ragged_lists_are_refused(make):
    with raises(ValueError, "differing lengths"):
        rk.asarray(make())


@pytest.mark.parametrize("column", [pd.Series, pd.Index, pd.array, pd.Categorical, pl.Series, pa.array])
def test_a_column_is_never_written(column):
    target = column([1.0, 2.0])
    for write in (
        lambda: rk.gather(np.zeros(2), [0, 1], out=target),
        lambda: rk.asarray(target).__iadd__(1),
        lambda: rk.asarray(target).__setitem__(0, 5),
        lambda: rk.optim.SGD(rk.Parameter(target, copy=False), 1.0).step([1.0, 1.0]),
    ):
        with raises(ValueError, "read-only"):
            write()
    assert_holds(rk.Tensor(target).__iadd__(1), [2, 3], "float64")


@pytest.mark.parametrize("wrap", [lambda column: column, lambda column: pa.chunked_array([column])])
def test_arrow_memory_is_shared_and_kept_for_as_long_as_the_tensor(wrap):
    gc.collect()
    before = pa.total_allocated_bytes()
    column = pa.array([[1.0, 2.0]] * 1000, pa.list_(pa.float32(), 2))
    tensor = rk.asarray(wrap(column))
    assert tensor.numpy().ctypes.data == column.values.buffers()[1].address
    del column
    assert pa.total_allocated_bytes() >= before + 8000
    del tensor
    assert pa.total_allocated_bytes() == before


def test_no_library_of_columns_is_imported():
    source = """
        import array, sys, rowkit as rk
        rk.asarray(array.array("i", [1]))
        print({"pandas", "polars", "pyarrow", "torch"} & set(sys.modules))
    """
    assert run_script(source) == "set()"
