"""Bad shapes, axes, dtypes and options raise the documented error, and write nothing."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import arrays, assert_same, raises

import rowkit as rk


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


# A valid call of each op, as keyword arguments. A test replaces some of them.
VALID = {
    "gather": {"x": ones(4, 3), "ids": [0, 1]},
    "embedding_lookup": {"table": ones(4, 3), "ids": [0, 1]},
    "embedding_bag": {"table": ones(4, 3), "ids": [[0, 1], [2, 3]]},
    "one_hot": {"ids": [0, 1], "depth": 3},
    "index_add": {"x": ones(2, 3), "ids": [0], "y": ones(1, 3)},
    "gather_elements": {"x": ones(4, 3), "ids": [[0, 1, 2], [3, 0, 1]]},
    "gather_nd": {"x": ones(4, 3), "ids": [[0], [1]]},
    "scatter": {"x": ones(2, 3), "ids": [0], "y": ones(1, 3)},
    "scatter_elements": {"x": ones(2, 3), "ids": [[0, 1, 0]], "y": ones(1, 3)},
    "scatter_nd": {"x": ones(2, 3), "ids": [[0]], "y": ones(1, 3)},
    "segment_reduce": {"y": ones(4, 3), "ids": [0, 1, 1, 0], "num_segments": 2},
}
SCATTERS = ("scatter", "scatter_elements", "scatter_nd")
RESULT_SHAPE = (2, 3)
every_op = pytest.mark.parametrize("op", VALID)


def call(op, **changes):
    return getattr(rk, op)(**VALID[op] | changes)


def describe(value):
    if isinstance(value, dict):
        return ",".join(f"{name}={describe(item)}" for name, item in value.items())
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return getattr(value, "__name__", str(value))


@every_op
def test_the_valid_calls_are_valid(op):
    assert call(op, out=ones(*RESULT_SHAPE)).shape == RESULT_SHAPE


@pytest.mark.parametrize(
    ("op", "changes", "error", "phrases"),
    [
        ("gather", {"axis": 2}, ValueError, ["axis", "2"]),
        ("gather", {"axis": -3}, ValueError, ["axis", "-3"]),
        ("gather", {"axis": 2**32}, ValueError, ["axis"]),
        ("gather", {"x": ones()}, ValueError, []),
        ("gather", {"batch_dims": 1}, ValueError, ["batch_dims"]),
        ("gather", {"axis": 1, "batch_dims": 1}, ValueError, ["4", "2"]),
        ("gather", {"x": ones(2, 2, 2), "axis": 2, "batch_dims": 2}, ValueError, ["batch_dims"]),
        ("gather", {"x": ones(*[1] * 5), "ids": np.zeros([1] * 5, "int64")}, ValueError, ["8"]),
        ("embedding_lookup", {"table": ones()}, ValueError, []),
        ("embedding_lookup", {"dtype": "int32"}, TypeError, ["int32"]),
        ("embedding_bag", {"mode": "median"}, ValueError, ["median"]),
        ("embedding_bag", {"ids": [0, 1]}, ValueError, ["offsets"]),
        ("embedding_bag", {"offsets": [0, 2, 4]}, ValueError, ["offsets"]),
        ("embedding_bag", {"ids": [[[0]], [[1]]]}, ValueError, ["ids"]),
        ("embedding_bag", {"ids": 0}, ValueError, ["ids"]),
        ("embedding_bag", {"ids": [0, 1], "offsets": np.array([0.0, 1.0, 2.0])}, TypeError, ["offsets", "float64"]),
        ("embedding_bag", {"weights": ones(4)}, ValueError, ["weights"]),
        ("embedding_bag", {"weights": ones(2, 1)}, ValueError, ["weights"]),
        ("embedding_bag", {"weights": ones(2, 2), "mode": "max"}, ValueError, ["weights"]),
        ("embedding_bag", {"weights": ones(2, 2, dtype="float64")}, TypeError, ["weights", "float64"]),
        ("embedding_bag", {"weights": ones(2, 2, dtype="float16")}, TypeError, ["weights", "float16"]),
        ("embedding_bag", {"weights": ones(2, 2, dtype="int32")}, TypeError, ["weights", "int32"]),
        ("embedding_bag", {"dtype": "int32"}, TypeError, ["int32"]),
        ("embedding_bag", {"table": ones()}, ValueError, []),
        ("one_hot", {"depth": -1}, ValueError, ["depth", "-1"]),
        ("one_hot", {"axis": 2}, ValueError, ["axis", "2"]),
        ("one_hot", {"axis": -3}, ValueError, ["axis", "-3"]),
        ("one_hot", {"on_value": ones(2)}, ValueError, ["on_value"]),
        ("one_hot", {"off_value": ones(2)}, ValueError, ["off_value"]),
        ("one_hot", {"ids": np.zeros([1] * 8, "int64")}, ValueError, ["8"]),
        ("index_add", {"axis": 2}, ValueError, ["axis", "2"]),
        ("index_add", {"y": ones(2, 3)}, ValueError, ["2, 3", "1, 3"]),
        ("index_add", {"y": ones(1, 1)}, ValueError, ["1, 1", "1, 3"]),
        ("index_add", {"y": ones(3)}, ValueError, ["1, 3"]),
        ("index_add", {"y": ones(1, 3, dtype="float64")}, TypeError, ["float32", "float64"]),
        ("index_add", {"y": ones(1, 3, dtype="float16")}, TypeError, ["float32", "float16"]),
        ("index_add", {"y": ones(1, 3, dtype="int32")}, TypeError, ["float32", "int32"]),
        ("gather_elements", {"axis": 2}, ValueError, ["axis", "2"]),
        ("gather_elements", {"ids": [0, 1]}, ValueError, ["(2,)", "(4, 3)"]),
        ("gather_elements", {"ids": [[0] * 4] * 2}, ValueError, ["(2, 4)", "(4, 3)"]),
        ("gather_elements", {"x": ones(), "ids": 0}, ValueError, ["axis"]),
        ("gather_nd", {"ids": 0}, ValueError, ["ids"]),
        ("gather_nd", {"ids": [[0, 0, 0]]}, ValueError, ["(1, 3)", "(4, 3)"]),
        ("gather_nd", {"ids": [[0] * 300]}, ValueError, ["300"]),
        ("gather_nd", {"batch_dims": 1}, ValueError, ["(2, 1)", "(4, 3)"]),
        ("gather_nd", {"batch_dims": -1}, ValueError, ["batch_dims", "-1"]),
        ("gather_nd", {"ids": [[0]] * 4, "batch_dims": 2}, ValueError, ["batch_dims", "2"]),
        ("gather_nd", {"ids": [[0, 0]] * 4, "batch_dims": 1}, ValueError, ["(4, 2)"]),
        ("gather_nd", {"x": ones(4, 3, 1), "ids": np.zeros([1] * 8, "int64")}, ValueError, ["8"]),
        ("scatter", {"axis": -3}, ValueError, ["axis", "-3"]),
        ("scatter_elements", {"axis": 2}, ValueError, ["axis", "2"]),
        ("scatter_elements", {"ids": [[0] * 4], "y": ones(1, 4)}, ValueError, ["(1, 4)", "(2, 3)"]),
        ("scatter_nd", {"ids": [[0, 0, 0]], "y": ones(1)}, ValueError, ["(1, 3)", "(2, 3)"]),
        *((op, {"y": ones(2, 3)}, ValueError, ["(2, 3)", "(1, 3)"]) for op in SCATTERS),
        *((op, {"y": ones(1, 1)}, ValueError, ["(1, 1)", "(1, 3)"]) for op in SCATTERS),
        *((op, {"y": ones(1, 3, dtype="float16")}, TypeError, ["float32", "float16"]) for op in SCATTERS),
        *((op, {"reduce": "mean"}, ValueError, ["reduce", "mean"]) for op in SCATTERS),
        ("segment_reduce", {"reduce": "prod"}, ValueError, ["reduce", "prod"]),
        ("segment_reduce", {"num_segments": -1}, ValueError, ["num_segments", "-1"]),
        ("segment_reduce", {"ids": [0, 1]}, ValueError, ["(2,)", "(4, 3)"]),
        ("segment_reduce", {"ids": np.zeros((4, 3, 1), "int64")}, ValueError, ["(4, 3, 1)"]),
        ("segment_reduce", {"y": ones(*[1] * 8), "ids": 0}, ValueError, ["8"]),
        ("segment_reduce", {"y": ones(4, 3, dtype="int32"), "reduce": "mean"}, TypeError, ["mean", "int32"]),
        ("segment_reduce", {"y": ones(4, 3, dtype="bool"), "reduce": "mean"}, TypeError, ["mean", "bool"]),
    ],
    ids=describe,
)
def test_a_bad_argument_of_an_indexing_op(op, changes, error, phrases):
    with raises(error, op, *phrases):
        call(op, **changes)
    out = arrays.guarded(RESULT_SHAPE, "float32")
    with raises(error):
        call(op, **changes, out=out)
    assert (out.base == arrays.GUARD_BYTE).all()


@pytest.mark.parametrize(
    ("op", "changes"),
    [
        ("gather", {"axis": 0.0}),
        ("gather", {"axis": "0"}),
        ("gather", {"x": None}),
        ("gather", {"x": "text"}),
        ("gather", {"x": np.ones((4, 3), "complex64")}),
        ("gather", {"x": np.ones((4, 3), object)}),
        ("gather", {"ids": None}),
        ("gather", {"ids": [0.5, 1.0]}),
        ("gather", {"ids": ["0"]}),
        ("gather", {"unknown": 1}),
        ("embedding_lookup", {"offset": 1.5}),
        ("embedding_bag", {"padding_id": 1.5}),
        ("embedding_bag", {"table": ones(4, 3, dtype="int32"), "mode": "mean"}),
        ("embedding_bag", {"table": ones(4, 3, dtype="int32"), "mode": "sqrtn"}),
        ("embedding_bag", {"table": ones(4, 3, dtype="int32"), "weights": ones(2, 2)}),
        ("one_hot", {"depth": 3.0}),
        ("one_hot", {"on_value": "1"}),
        ("one_hot", {"dtype": "complex64"}),
        ("gather_nd", {"axis": 0}),
        ("gather_nd", {"batch_dims": 0.0}),
        ("scatter", {"y": None}),
        ("scatter_nd", {"axis": 0}),
        ("segment_reduce", {"num_segments": 2.0}),
    ],
    ids=describe,
)
def test_an_argument_of_the_wrong_type(op, changes):
    with raises(TypeError):
        call(op, **changes)


def test_options_are_keyword_only_and_arguments_are_required():
    for bad_call in (
        lambda: rk.gather(ones(2), [0], 0, 0),
        lambda: rk.embedding_lookup(ones(2), [0], 0),
        lambda: rk.embedding_bag(ones(2, 2), [0], [0, 1], "sum"),
        lambda: rk.one_hot([0], 2, 1, 0, -1),
        lambda: rk.index_add(ones(2), [0], [1], 0, "raise"),
        lambda: rk.gather_elements(ones(2), [0], 0, "raise"),
        lambda: rk.gather_nd(ones(2), [0], 0),
        lambda: rk.scatter(ones(2), [0], [1], 0, "set"),
        lambda: rk.scatter_nd(ones(2), [[0]], [1], "set"),
        lambda: rk.segment_reduce(ones(1), [0], 1, "sum"),
        lambda: rk.segment_reduce(ones(1), [0]),
        lambda: rk.unique(ones(2), True),
        lambda: rk.gather(ones(2)),
        lambda: rk.gather(ones(2), [0], x=ones(2)),
        lambda: rk.sum(ones(2), 0, True),
    ):
        with raises(TypeError):
            bad_call()


@every_op
@pytest.mark.parametrize("dtype", ["float32", "float64", "bool"])
def test_ids_must_be_integers(op, dtype):
    with raises(TypeError, op, "ids", dtype):
        call(op, ids=np.array(VALID[op]["ids"], dtype))


@every_op
def test_an_unknown_bounds_value(op):
    with raises(ValueError, "bounds", "wrap"):
        call(op, bounds="wrap")


@every_op
@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        ((3, 2), "float32", ValueError),
        ((6,), "float32", ValueError),
        ((1, 2, 3), "float32", ValueError),
        ((2, 3), "float64", TypeError),
        ((2, 3), "int32", TypeError),
    ],
)
def test_out_must_have_the_shape_and_dtype_of_the_result(op, shape, dtype, error):
    out = arrays.guarded(shape, dtype)
    with raises(error, op, "out"):
        call(op, out=out)
    assert (out.base == arrays.GUARD_BYTE).all()


@every_op
@pytest.mark.parametrize("wrap", [np.asarray, rk.asarray], ids=["array", "tensor"])
def test_out_must_be_writable(op, wrap):
    out = np.full(RESULT_SHAPE, 7, "float32")
    out.flags.writeable = False
    with raises(ValueError, "read-only"):
        call(op, out=wrap(out))
    assert (out == 7).all()


@every_op
@pytest.mark.parametrize("strides", [(0, 4), (12, 0), (4, 4), (8, 4), (-4, 4), (12, 2)], ids=str)
def test_out_must_not_overlap_itself(op, strides):
    buffer = np.full(16, 7, "float32")
    with raises(ValueError):
        call(op, out=as_strided(buffer[4:], RESULT_SHAPE, strides))
    assert (buffer == 7).all()


@every_op
def test_out_may_interleave_its_axes(op):
    out = as_strided(np.zeros(16, "float32"), RESULT_SHAPE, (12, 8))
    call(op, out=out)
    assert_same(out, call(op))


def test_a_target_is_refused_only_if_two_of_its_elements_share_a_byte():
    random, buffer, refused = np.random.default_rng(0), np.zeros(2048, "int16"), []
    for _ in range(2000):
        shape, strides = random.integers(1, 5, 3), random.integers(-40, 41, 3)
        target = rk.asarray(as_strided(buffer[1024:], shape, strides))
        offsets = np.sort(strides @ np.indices(shape).reshape(3, -1))
        refused.append((np.diff(offsets) < buffer.itemsize).any())
        if refused[-1]:
            with raises(ValueError, "overlaps itself"):
                target[...] = 1
        else:
            target[...] = 1
    assert 0.2 < np.mean(refused) < 0.8


@every_op
def test_out_must_be_memory_that_the_caller_keeps(op):
    with raises(TypeError):
        call(op, out=[[0.0] * 3] * 2)


DENSE_ERRORS = {
    "no-broadcast": (lambda t: t + ones(2), ValueError, ["2, 3", "2"]),
    "no-broadcast-compare": (lambda t: t < ones(3, 2), ValueError, ["2, 3", "3, 2"]),
    "no-broadcast-where": (lambda t: rk.where(t > 0, ones(4), t), ValueError, ["4"]),
    "operand-type": (lambda t: t + "1", TypeError, []),
    "operand-none": (lambda t: t * None, TypeError, []),
    "sum-axis": (lambda t: rk.sum(t, 2), ValueError, ["axis", "2"]),
    "mean-axis": (lambda t: t.mean(-3), ValueError, ["axis", "-3"]),
    "repeated-axis": (lambda t: rk.sum(t, (0, -2)), ValueError, ["axis"]),
    "float-axis": (lambda t: rk.sum(t, 1.0), TypeError, []),
    "argmax-tuple": (lambda t: rk.argmax(t, (0, 1)), (TypeError, ValueError), []),
    "empty-max": (lambda t: rk.max(t[:0]), ValueError, ["max"]),
    "empty-max-axis": (lambda t: rk.max(t[:0], 0), ValueError, ["max"]),
    "empty-argmax": (lambda t: rk.argmax(t[:, :0], 1), ValueError, ["argmax"]),
    "log_softmax-axis": (lambda t: rk.log_softmax(t, 2), ValueError, ["axis", "2"]),
    "reshape-size": (lambda t: t.reshape((4, 2)), ValueError, ["reshape", "4, 2"]),
    "reshape-remainder": (lambda t: t.reshape((4, -1)), ValueError, ["reshape"]),
    "reshape-two-unknown": (lambda t: t.reshape((-1, -1)), ValueError, ["reshape"]),
    "reshape-negative": (lambda t: t.reshape((-2, -3)), ValueError, []),
    "reshape-unknown-of-empty": (lambda t: t[:0].reshape((0, -1)), ValueError, []),
    "reshape-wrapping-size": (lambda t: t.reshape((2**62 + 1, 2**62 + 1, 2, 3)), ValueError, []),
    "reshape-rank": (lambda t: t.reshape((1,) * 8 + (6,)), ValueError, ["8"]),
    "transpose-repeat": (lambda t: rk.transpose(t, (0, 0)), ValueError, ["transpose"]),
    "transpose-short": (lambda t: rk.transpose(t, (0,)), ValueError, ["transpose"]),
    "transpose-axis": (lambda t: rk.transpose(t, (0, 2)), ValueError, ["transpose"]),
    "concat-nothing": (lambda t: rk.concat([]), ValueError, ["concat"]),
    "concat-shapes": (lambda t: rk.concat([t, ones(2, 2)]), ValueError, ["concat"]),
    "concat-ranks": (lambda t: rk.concat([t, ones(3)]), ValueError, ["concat"]),
    "concat-axis": (lambda t: rk.concat([t, t], 2), ValueError, ["axis", "2"]),
    "concat-0d": (lambda t: rk.concat([t[0, 0], t[0, 0]]), ValueError, ["concat"]),
}


@pytest.mark.parametrize(("bad_call", "error", "phrases"), DENSE_ERRORS.values(), ids=DENSE_ERRORS)
def test_a_bad_argument_of_a_dense_helper(bad_call, error, phrases):
    with raises(error, *phrases):
        bad_call(rk.ones((2, 3)))


@pytest.mark.parametrize("make", [rk.zeros, rk.ones, rk.empty, lambda shape: rk.normal(shape, seed=0)])
@pytest.mark.parametrize(
    ("shape", "error"),
    [
        ((2, -1), ValueError),
        ((1,) * 9, ValueError),
        ((2.0,), TypeError),
        (None, TypeError),
        ((2**58,), MemoryError),
        ((2**32, 2**32), (ValueError, MemoryError)),
        ((2**62,), (ValueError, MemoryError)),
    ],
    ids=str,
)
def test_a_bad_shape_for_a_constructor(make, shape, error):
    with raises(error):
        make(shape)


def test_a_result_too_large_to_exist_is_an_error():
    huge = np.broadcast_to(np.float32(1), (2, 2**57))
    for bad_call in (
        lambda: rk.one_hot([0] * 4, 2**62),
        lambda: rk.segment_reduce(ones(1, 4), [0], 2**62),
        lambda: rk.gather_nd(huge, [[0]] * 128),
        lambda: rk.unique(huge),
        lambda: rk.gather(huge, [0] * 128),
        lambda: rk.asarray(huge[0]) + huge[0, :, None],
        lambda: rk.RowTensor([0], ones(1, 4), (2**62, 4)).to_dense(),
    ):
        with raises((ValueError, MemoryError)):
            bad_call()
