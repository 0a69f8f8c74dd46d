"""Making tensors, and their attributes and Python protocols."""

import copy
import pickle

import numpy as np
import pytest
from support import arrays, assert_holds, assert_same, raises
from support.arrays import DTYPES

import rowkit as rk


def shares(a, b):
    return np.shares_memory(np.asarray(a), np.asarray(b))


def test_attributes():
    t = rk.zeros((2, 3, 4), "int16")
    assert (t.shape, t.ndim, t.size, t.dtype, t.device, len(t)) == ((2, 3, 4), 3, 24, rk.int16, "cpu", 2)
    scalar = rk.Tensor(1.0)
    assert (scalar.shape, scalar.ndim, scalar.size) == ((), 0, 1)


def test_constructors_default_to_float32():
    assert_holds(rk.zeros((2,)), [0, 0])
    assert_holds(rk.ones([2]), [1, 1])
    assert_holds(rk.full(2, 7), [7, 7])
    made = [rk.empty((2, 3)), rk.normal((2, 3), seed=0), rk.uniform((2, 3), seed=0)]
    assert [(t.shape, t.dtype) for t in made] == [((2, 3), rk.float32)] * 3


@pytest.mark.parametrize(("value", "dtype"), [(0.1, "float64"), (-0.0, "float32"), (2**63 - 1, "int64")])
def test_full_keeps_every_bit_of_its_value(value, dtype):
    assert_holds(rk.full((2,), value, dtype), [value] * 2, dtype)
    assert_holds(rk.Tensor([value], dtype), [value], dtype)


@pytest.mark.parametrize("size", [100, 2**16, 2**22])
def test_zeros_are_zero_in_reused_memory(size):
    for _ in range(3):
        rk.ones((size,))
        assert not rk.zeros((size,)).numpy().any()


@pytest.mark.parametrize("size", [1, 3, 1000, 2**20 + 1])
def test_memory_is_aligned_to_64_bytes(size):
    assert [make((size,), "int8").numpy().ctypes.data % 64 for make in (rk.empty, rk.zeros)] == [0, 0]


@pytest.mark.parametrize("source", [np.ones(3, "float32"), rk.ones((3,))], ids=["array", "tensor"])
def test_tensor_and_parameter_copy(source):
    for made in (rk.Tensor(source), rk.Tensor(source, "float32", "cpu"), rk.Parameter(source)):
        assert_holds(made, [1, 1, 1])
        assert not shares(made, source)
    assert shares(rk.Parameter(source, copy=False), source)


def test_a_parameter_is_a_named_tensor():
    w = rk.Parameter([1.0], "w")
    assert isinstance(w, rk.Tensor)
    assert (w.name, rk.Parameter([1.0]).name) == ("w", None)
    assert type(w + 1) is rk.Tensor


def test_to_the_cpu_keeps_the_values():
    assert_holds(rk.ones((2,), device="cpu").to("cpu"), [1, 1])


def test_copy_is_independent():
    t = rk.ones((3,))
    assert not shares(t.copy(), t)


def test_casts_to_integers_truncate_and_saturate():
    t = rk.Tensor([-1.9, 1.9, 300, -300, np.inf, -np.inf, np.nan])
    assert_holds(t.astype("int8"), [-1, 1, 127, -128, 127, -128, 0], "int8")
    assert_holds(t.astype("uint8"), [0, 1, 255, 0, 255, 0, 0], "uint8")
    assert_holds(rk.Tensor([2.0**63, -(2.0**63)]).astype("int64"), [2**63 - 1, -(2**63)], "int64")
    assert_holds(rk.Tensor([2.0**63, 2.0**64]).astype("uint64"), [2**63, 2**64 - 1], "uint64")
    assert_holds(rk.Tensor([2.0**31]).astype("int32"), [2**31 - 1], "int32")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_widens_exactly_and_ties_round_to_even(dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("float32")
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        want = near.astype(dtype)
    assert_same(rk.asarray(every).astype("float32"), wide)
    assert_same(rk.asarray(near).astype(dtype), want)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_nan_with_only_low_payload_bits_narrows_to_nan(dtype):
    nans = np.array([0x7F800001, 0xFFFFFFFF] * 20, "uint32").view("float32")
    assert_holds(rk.asarray(nans).astype(dtype), [np.nan] * 40, dtype)


def test_copy_from_writes_in_place():
    memory = np.zeros((2, 4), "float32")
    view = rk.asarray(memory[:, ::2])
    view.copy_from(np.array([[1, 2], [3, 4]], "float32"))
    assert memory.tolist() == [[1, 0, 2, 0], [3, 0, 4, 0]]
    view.copy_from(rk.transpose(view))
    assert view.tolist() == [[1, 3], [2, 4]]
    with raises(ValueError):
        view.copy_from(rk.ones((3, 2)))
    assert view.tolist() == [[1, 3], [2, 4]]


def test_reshape_and_transpose_are_views():
    t = rk.zeros((2, 3))
    assert shares(t.reshape((3, -1)), t)
    assert shares(rk.transpose(t), t)


@pytest.mark.parametrize("dtype", DTYPES)
def test_item_and_tolist_give_python_numbers(dtype):
    array = arrays.values(np.random.default_rng(0), (2, 3), dtype)[:, ::-1]
    want = (array.astype("float64") if "float" in dtype else array).tolist()
    t = rk.asarray(array)
    assert repr(t.tolist()) == repr(want)
    assert repr(t[1, 2].item()) == repr(t[1:, 2:].item()) == repr(t[1, 2].tolist()) == repr(want[1][2])


def test_conversions_to_python_scalars():
    assert (float(rk.Tensor(1.5)), int(rk.Tensor(-1.5)), float(rk.Tensor(3))) == (1.5, -1, 3.0)
    assert int(rk.Tensor(2**64 - 1, "uint64")) == 2**64 - 1
    assert [bool(rk.Tensor(value)) for value in (0, 2, -0.0, np.nan, [True])] == [False, True, False, True, True]


@pytest.mark.parametrize("convert", [bool, float, int, rk.Tensor.item])
@pytest.mark.parametrize("shape", [(2,), (0,)])
def test_only_one_element_converts_to_a_scalar(convert, shape):
    with raises((ValueError, TypeError)):
        convert(rk.ones(shape))


def test_a_0d_tensor_has_no_length():
    with raises(TypeError):
        len(rk.Tensor(1.0))


def test_iteration_gives_the_rows():
    assert [row.tolist() for row in rk.Tensor([[1, 2], [3, 4]])] == [[1, 2], [3, 4]]


def test_repr_shows_the_values_and_the_dtype_and_stays_short():
    text = repr(rk.Tensor([1.5, 2.25], "bfloat16"))
    assert all(part in text for part in ("Tensor", "1.5", "2.25", "bfloat16"))
    assert "table" in repr(rk.Parameter([1.0], "table"))
    assert len(repr(rk.zeros((1000, 1000)))) < 2000


CLONES = {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "deepcopy": copy.deepcopy}


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_a_clone_is_equal_independent_and_writable(clone, dtype, shape):
    array = arrays.lay_out(arrays.values(np.random.default_rng(0), shape, dtype), "reversed")
    cloned = clone(rk.asarray(array))
    assert type(cloned) is rk.Tensor
    assert_same(cloned, array)
    assert not shares(cloned, array)
    assert cloned.numpy().flags.writeable


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
def test_a_cloned_parameter_keeps_its_class_name_and_identity(clone):
    w = rk.Parameter([1.0, 2.0], "w")
    first, second = clone([w, w])
    assert (type(first), first.name, first.tolist()) == (rk.Parameter, "w", [1, 2])
    assert first is second
    assert not shares(first, w)
