"""The dense helpers' dtype rules and edge cases."""

import operator
from itertools import product

import numpy as np
import pytest
from support import assert_holds, assert_same, raises, reference
from support.arrays import DTYPES, FLOATS, INTEGERS, NUMBERS

import rowkit as rk


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "float64", "float64"),
        ("int8", "int32", "int32"),
        ("uint8", "int8", "int16"),
        ("uint32", "int16", "int64"),
        ("int64", "float16", "float16"),
        ("bool", "bfloat16", "bfloat16"),
        ("bool", "uint8", "uint8"),
    ],
)
def test_worked_promotions(a, b, want):
    assert reference.promote(a, b) == want
    assert_holds(rk.ones((1,), a) + rk.ones((1,), b), [2], want)


@pytest.mark.parametrize(("a", "b"), list(product(DTYPES, NUMBERS)))
def test_every_pair_of_dtypes(a, b):
    x, y, want = rk.ones((1,), a), rk.ones((), b), reference.promote(a, b)
    for combine in (operator.mul, rk.maximum, rk.minimum, lambda x, y: rk.where(True, x, y)):
        if want is None:
            with raises(TypeError, a, b):
                combine(x, y)
        else:
            assert_holds(combine(x, y), [1], want)
            assert_holds(combine(y, x), [1], want)
    if want is not None:
        assert_holds(x / y, [1], reference.float_type(want))
        assert_holds(x == y, [True], "bool")


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_python_scalar_takes_the_dtype_of_the_tensor(dtype):
    x, as_float = rk.full((1,), 3, dtype), reference.float_type(dtype)
    for got in (x + 2, 2 + x, 8 - x, rk.maximum(x, 5), rk.where(x > 3, x, 5), rk.clip(x, 5, 9), x**2 - 4):
        assert_holds(got, [5], dtype)
    for got in (x * 0.5, 0.5 * x, x / 2, 4.5 / x, rk.minimum(1.5, x), rk.clip(x, 0.5, 1.5)):
        assert_holds(got, [1.5], as_float)


def test_a_scalar_does_not_pass_through_a_narrower_type():
    assert (rk.zeros((), "float64") + 0.1).item() == 0.1
    assert (rk.zeros((), "int64") + (2**53 + 1)).item() == 2**53 + 1
    assert (rk.zeros((), "uint64") + (2**64 - 1)).item() == 2**64 - 1
    assert (rk.zeros((), "float64") + 2**70).item() == 2.0**70
    assert_holds(rk.zeros((1,), "float64") + [0.1], [0.1], "float64")  # noqa: RUF005


def test_a_float_list_is_not_truncated_by_an_integer_tensor():
    assert_holds(rk.ones((2,), "int32") * [0.5, 1.5], [0.5, 1.5])


def test_a_numpy_scalar_is_a_0d_array():
    assert (rk.ones((1,)) * np.float64(2)).dtype == rk.float64
    assert (np.int32(2) * rk.ones((1,), "int8")).dtype == rk.int32


@pytest.mark.parametrize(("dtype", "number"), [("uint8", 256), ("int8", 1000), ("int64", 2**63), ("uint64", 2**64)])
def test_a_comparison_accepts_an_int_that_does_not_fit(dtype, number):
    x = rk.Tensor([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    for always in (x < number, x != number, number >= x, x > -number - 1, x != -number - 1):
        assert_holds(always, [True, True], "bool")
    for never in (x == number, x >= number, x <= -number - 1):
        assert_holds(never, [False, False], "bool")


def test_an_integer_tensor_compares_with_a_fraction():
    assert_holds(rk.Tensor([1, 2]) < 1.5, [True, False], "bool")


@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul, operator.truediv, operator.lt])
def test_an_array_on_the_left_gives_a_tensor(combine):
    a, b = np.array([1, 6], "float32"), np.array([2, 3], "float32")
    got = combine(a, rk.Tensor(b))
    assert isinstance(got, rk.Tensor)
    assert_same(got, combine(a, b))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_mean_of_integers_is_float32_and_does_not_wrap(dtype):
    top = np.iinfo(dtype).max
    assert_holds(rk.mean(rk.full((2,), top, dtype)), top)


def test_the_sum_of_bools_is_int64():
    assert_holds(rk.sum(rk.ones((300,), "bool")), 300, "int64")
    assert_holds(rk.mean(rk.Tensor([True, False])), 0.5)


def test_integer_division_by_zero_is_a_float_division():
    assert_holds(rk.Tensor([1, -1, 0]) / 0, [np.inf, -np.inf, np.nan])
    assert_holds(rk.Tensor([-(2**63)]) / -1, [2.0**63])


def test_integer_powers_are_exact():
    assert_holds(rk.Tensor([3, -3]) ** 39, [3**39, -(3**39)], "int64")
    assert_holds(rk.Tensor([4]) ** 0.5, [2])


def test_powers_of_one_half_are_square_roots():
    x = rk.uniform((100,), 0.1, 9, seed=0)
    assert_same(x**0.5, np.sqrt(x.numpy()))
    assert_same(x**-0.5, 1 / np.sqrt(x.numpy()))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "argmax"])
def test_reductions_are_methods_too(name):
    x = rk.normal((3, 4), seed=0)
    assert_same(getattr(x, name)(), getattr(rk, name)(x))
    assert_same(getattr(x, name)(1, keepdims=True), getattr(rk, name)(x, axis=1, keepdims=True))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_reductions_accumulate_in_float32(dtype):
    assert_holds(rk.sum(rk.ones((4096, 2), dtype), 0), [4096, 4096], dtype)
    assert_holds(rk.mean(rk.full((4096,), 1024, dtype)), 1024, dtype)


def test_the_mean_of_nothing_is_nan():
    assert_holds(rk.mean(rk.zeros((0, 2)), 0), [np.nan, np.nan])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("length", [2, 17, 100, 200_000])
def test_max_keeps_the_first_of_equal_zeros(dtype, length):
    for first, rest in ((0.0, -0.0), (-0.0, 0.0)):
        x = np.array([-1] * (length // 2) + [first] + [rest] * (length // 2), dtype)
        assert_holds(rk.max(x), first, dtype)
        assert_holds(rk.max(np.stack([x, x], 1), 0), [first, first], dtype)
        assert rk.argmax(x).item() == length // 2


@pytest.mark.parametrize("position", [0, 16, 99, 199_999])
def test_max_propagates_nan_from_any_position(position):
    x = np.arange(200_000, dtype="float32")
    x[position] = np.nan
    assert_holds(rk.max(x), np.nan)
    assert rk.argmax(x).item() == position


def test_relu_and_clip_propagate_nan():
    x = rk.Tensor([np.nan, -np.inf, np.inf] * 11)
    assert_holds(rk.relu(x), [np.nan, 0, np.inf] * 11)
    assert_holds(rk.clip(x, -1, 1), [np.nan, -1, 1] * 11)


def test_clip_broadcasts_its_limits():
    assert_holds(rk.clip([[0.0], [5.0]], [1.0, 2.0], rk.Tensor(4.0)), [[1, 2], [4, 4]])


def test_where_takes_nothing_from_the_other_branch():
    assert_holds(rk.where([True, False], [1.0, np.nan], [np.inf, 2.0]), [1, 2])


def test_log_softmax_survives_large_and_masked_logits():
    got = rk.log_softmax([[1000.0, 1000.0, -np.inf], [-1e30, 0.0, -200.0]])
    assert_same(got, np.array([[-np.log(2), -np.log(2), -np.inf], [-1e30, 0, -200]], "float32"), slack=4)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_log_softmax_of_an_empty_tensor_is_empty(shape):
    assert rk.log_softmax(rk.zeros(shape)).shape == shape


def test_concat_takes_many_tensors():
    assert_holds(rk.concat([rk.full((1,), i) for i in range(100)]), range(100))
