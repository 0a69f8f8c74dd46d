"""`normal`, `uniform` and `randint`: their distributions, and their dependence on the seed and the flat index alone."""

import math
from functools import partial

import numpy as np
import pytest
from support import assert_holds, assert_same, raises
from support.arrays import FLOATS

import rowkit as rk

COUNT = 200_000
both = pytest.mark.parametrize("draw", [rk.normal, rk.uniform])
every = pytest.mark.parametrize("draw", [rk.normal, rk.uniform, partial(rk.randint, high=2**31)])


def distance_from_uniform(samples):
    """The Kolmogorov-Smirnov statistic, scaled so that a true uniform sample exceeds 2.2 once in 8,000."""
    return np.abs(np.sort(samples) - np.linspace(0, 1, len(samples))).max() * math.sqrt(len(samples))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_is_uniform(dtype):
    assert distance_from_uniform(rk.uniform((COUNT,), seed=1, dtype=dtype).numpy()) < 2.2
    assert distance_from_uniform((rk.uniform((COUNT,), -3, 5, seed=2, dtype=dtype).numpy() + 3) / 8) < 2.2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("arguments", [(), (-3.0, 0.5)])
def test_normal_is_normal_out_to_its_tails(dtype, arguments):
    mean, std = arguments or (0, 1)
    z = (rk.normal((COUNT,), *arguments, seed=1, dtype=dtype).numpy() - mean) / std
    assert distance_from_uniform([(1 + math.erf(value / math.sqrt(2))) / 2 for value in z.tolist()]) < 2.2
    assert 3.8 < np.abs(z).max() < 6.5


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (100, 101), (-2, -1)])
def test_uniform_stays_below_its_upper_limit(dtype, low, high):
    values = rk.uniform((COUNT,), low, high, seed=3, dtype=dtype).numpy().astype("float64")
    assert low <= values.min() < values.max() < high


@every
def test_neighbouring_elements_and_seeds_are_uncorrelated(draw):
    a, b = (draw((COUNT,), seed=seed).numpy() for seed in (0, 1))
    for x, y in ((a, b), (a[1:], a[:-1]), (a[1:], b[:-1]), (a[:-1], b[1:]), (a[2:], a[:-2])):
        assert abs(np.corrcoef(x, y)[0, 1]) < 4.5 / math.sqrt(COUNT)


@both
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_value_depends_on_the_seed_and_the_flat_index_alone(draw, dtype):
    whole = draw((COUNT,), seed=5, dtype=dtype)
    for shape in ((), (1,), (3,), (17, 3), (5, 7, 1001)):
        assert_same(draw(shape, seed=5, dtype=dtype), whole[: math.prod(shape)].reshape(shape))


@every
def test_every_bit_of_the_seed_counts(draw):
    seeds = [0] + [2**bit for bit in range(63)]
    assert len({tuple(draw((4,), seed=seed).tolist()) for seed in seeds}) == len(seeds)


@every
@pytest.mark.parametrize("seed", [np.int32(7), np.array(7, "uint8"), rk.Tensor(7)], ids=["scalar", "array", "tensor"])
def test_a_seed_may_be_a_0d_integer(draw, seed):
    assert_same(draw((9,), seed=seed), draw((9,), seed=7))


def test_a_distribution_of_no_width_is_a_constant():
    assert_holds(rk.normal((3,), 2.5, 0, seed=0), [2.5] * 3)
    assert_holds(rk.uniform((3,), 2.5, 2.5, seed=0), [2.5] * 3)


@both
@pytest.mark.parametrize("options", [{}, {"seed": 1.5}, {"seed": "1"}, {"seed": 0, "dtype": "int32"}], ids=str)
def test_an_integer_seed_and_a_float_dtype_are_required(draw, options):
    with raises(TypeError):
        draw((3,), **options)


@pytest.mark.parametrize("high", [2, 7, 1000, 3 * 2**30, 2**32, 3 * 2**51, 3 * 2**61, 2**63 - 1])
def test_randint_is_uniform_in_its_high_and_its_low_digits(high):
    values = rk.randint(COUNT, high, seed=4).numpy()
    assert 0 <= values.min() < values.max() < high
    # Scaling a fraction of too few bits favours some remainders, and a modulus favours the lowest third.
    digits = [(values, high)] if high <= 1000 else [(values % 3, 3), (values % 64, 64), (values // -(-high // 3), 3)]
    for digit, base in digits:
        assert np.abs(np.bincount(digit, minlength=base) - COUNT / base).max() < 5 * math.sqrt(COUNT / base)


@pytest.mark.parametrize(
    ("error", "cause", "high", "options"),
    [
        (ValueError, "high must be at least 1, not 0", 0, {}),
        (ValueError, "high must be at least 1, not -3", -3, {}),
        (ValueError, "int8 cannot hold 128", 129, {"dtype": "int8"}),
        (ValueError, "uint16 cannot hold 65536", 65537, {"dtype": "uint16"}),
        (ValueError, "high", 2**63, {}),
        (TypeError, "high", 2.5, {}),
        (TypeError, "dtype must be an integer type, not float32", 5, {"dtype": "float32"}),
        (TypeError, "dtype must be an integer type, not bool", 2, {"dtype": "bool"}),
        (TypeError, "seed must be an integer", 5, {"seed": 0.5}),
        (ValueError, "seed", 5, {"seed": [1, 2]}),
    ],
)
def test_randint_names_what_is_wrong(error, cause, high, options):
    with pytest.raises(error, match=f"^randint: .*{cause}"):
        rk.randint(3, high, **{"seed": 0} | options)


@every
def test_a_compiled_step_draws_anew_from_an_input_or_from_a_counter_that_it_raises(draw):
    calls = rk.zeros((), "int64")

    def count_and_draw():
        calls.copy_from(calls + 1)
        first = draw((9,), seed=calls)
        calls[...] += 1
        return first, draw((9,), seed=calls)

    counting, given = rk.jit(count_and_draw), rk.jit(lambda seed: draw((9,), seed=seed))
    for seed in (1, 3, 5):
        assert_same(counting(), (draw((9,), seed=seed), draw((9,), seed=seed + 1)))
        assert_same(given(rk.Tensor(seed)), draw((9,), seed=seed))
    assert (counting.traces, given.traces) == (1, 1)
    assert "op by op" not in counting.explain()
