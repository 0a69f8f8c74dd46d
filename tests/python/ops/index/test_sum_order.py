"""The order of sums by id, on examples small enough to work out by hand.

In float32, 2^24 + 1 rounds back to 2^24, so a 1 survives only if it meets other small terms before it meets 2^24.
"""

import numpy as np
import pytest
from support import assert_holds, assert_same, grad, reference
from support.sums import FLOAT32_SUMS, SUMS, first_row

import rowkit as rk

BIG = 2.0**24


def reference_sum(terms):
    return reference.index_add(np.zeros(1, terms.dtype), first_row(terms), terms)


every_sum = pytest.mark.parametrize("total", [reference_sum, *SUMS.values()], ids=["reference", *SUMS])


def padded(*runs):
    """Terms in which each of `runs` is filled up to 256 with zeros."""
    return [term for run in runs for term in run + [0] * (256 - len(run))]


@every_sum
@pytest.mark.parametrize(
    ("terms", "dtype", "want"),
    [
        pytest.param([BIG] + [1] * 255, "float32", BIG, id="a-run-goes-left-to-right"),
        pytest.param([1] * 254 + [BIG], "float32", BIG + 254, id="small-terms-first-survive"),
        pytest.param([BIG] + [1] * 257, "float32", BIG + 2, id="term-257-starts-a-run"),
        pytest.param([BIG] + [1] * 511, "float32", BIG + 256, id="two-full-runs"),
        pytest.param(padded([BIG], [1], [1]), "float32", BIG + 2, id="runs-meet-in-float64"),
        pytest.param(padded([2.0**60], [1], [-(2.0**60)]), "float32", 0, id="runs-go-left-to-right"),
        pytest.param(padded([3e38], [3e38], [-3e38]), "float32", 3e38, id="runs-do-not-overflow-float32"),
        pytest.param([2.0**53] + [1] * 257, "float64", 2.0**53 + 2, id="float64-has-runs-too"),
        pytest.param([2048, 1, 1], "float16", 2050, id="float16-accumulates-in-float32"),
        pytest.param([60000, 60000, -60000], "float16", 60000, id="float16-overflows-only-at-the-end"),
        pytest.param([256, 1, 1], "bfloat16", 258, id="bfloat16-accumulates-in-float32"),
        pytest.param(padded([2048], [1], [2.0**-14]), "float16", 2048, id="runs-round-to-the-accumulator-first"),
        pytest.param([-0.0, -0.0], "float32", 0.0, id="sums-start-from-plus-zero"),
    ],
)
def test_worked_example(total, terms, dtype, want):
    assert_same(total(np.array(terms, dtype)), np.array([want], dtype))


@pytest.mark.parametrize("name", ["scalars", "bag", "coalesce", "gather-grad"])
def test_a_float32_sum_does_not_stick_at_two_to_the_24(name):
    count = 2**24 + 2**16
    assert_holds(SUMS[name](np.ones(count, "float32")), [count])


@pytest.mark.parametrize("total", FLOAT32_SUMS.values(), ids=FLOAT32_SUMS)
def test_runs_after_the_first_are_not_lost_beside_two_to_the_24(total):
    assert_holds(total(np.float32([BIG] + [1] * 767)), [BIG + 512])


def test_dense_sums_do_not_stick_either():
    ones = rk.ones((2**24 + 2**20,))
    assert rk.sum(ones).item() == pytest.approx(ones.size, rel=1e-6)
    assert rk.mean(ones).item() == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("shape", [(1,), (1, 20)])
def test_the_old_value_starts_the_first_run_and_is_not_a_term(shape):
    def add_ones(count):
        return rk.index_add(rk.full(shape, BIG), [0] * count, rk.ones((count, *shape[1:])))

    assert_holds(add_ones(256), np.full(shape, BIG))
    assert_holds(add_ones(257), np.full(shape, BIG))
    assert_holds(add_ones(258), np.full(shape, BIG + 2))
    assert_holds(add_ones(259), np.full(shape, BIG + 4))


@pytest.mark.parametrize(("count", "want"), [(0, -0.0), (1, -0.0), (256, -0.0), (257, 0.0)])
def test_no_run_is_empty(count, want):
    assert_holds(rk.index_add(rk.full((1,), -0.0), [0] * count, rk.full((count,), -0.0)), [want])


def test_skipped_and_padding_ids_take_no_place_in_a_run():
    table = np.array([[BIG], [1]], "float32")
    ids = [0] + [9] * 300 + [1] * 255
    assert_holds(rk.embedding_bag(table, [ids], bounds="skip"), [[BIG]])
    assert_holds(rk.embedding_bag(table, [ids], padding_id=9), [[BIG]])
    assert_holds(rk.index_add(rk.zeros((1,)), [0] + [9] * 300 + [0] * 255, [BIG] + [1] * 555, bounds="skip"), [BIG])


def test_terms_follow_the_row_major_order_of_ids_whatever_their_strides():
    y = np.asfortranarray(np.array([[1, 1], [BIG, 0]], "float32"))
    assert_holds(rk.index_add(rk.zeros((1,)), np.zeros((2, 2), "int64", order="F"), y), [BIG + 2])


def test_a_weighted_term_is_rounded_before_it_is_added():
    factor = 1 + 2.0**-12
    table = np.repeat(np.array([[-(1 + 2.0**-11)], [factor]], "float32"), 40, axis=1)
    assert_holds(rk.embedding_bag(table, [[0, 1]], weights=[[1, factor]]), np.zeros((1, 40)))


@pytest.mark.parametrize(("dtype", "half_ulp"), [("float16", 2.0**-11), ("bfloat16", 2.0**-8)])
def test_a_float64_sum_is_rounded_once_to_the_output(dtype, half_ulp):
    table = np.array([[1], [half_ulp], [2.0**-40]])
    assert_holds(rk.embedding_bag(table, [[0, 1, 2]], dtype=dtype), [[1 + 2 * half_ulp]], dtype)


def test_up_to_256_duplicates_equal_numpy_add_at():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((4, 33), "float32"), rng.standard_normal((1024, 33), "float32")
    ids = rng.permutation(np.arange(1024) % 4)
    got = rk.index_add(x, ids, y)
    np.add.at(x, ids, y)
    assert_same(got, x)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint64"])
def test_integers_wrap(dtype):
    limits = np.iinfo(dtype)
    assert_holds(rk.index_add(np.array([limits.max], dtype), [0, 0], [1, 1]), [limits.min + 1], dtype)


def test_padding_gets_no_gradient_at_any_size():
    """Kernels change with the number of ids, mostly at powers of two."""
    table = rk.ones((7, 3))
    for count in [2**power + step for power in range(1, 18) for step in (-1, 0, 1)]:
        ids = np.arange(count) % 7
        got = grad(lambda ids: rk.sum(rk.embedding_bag(table, ids, [0, len(ids)], padding_id=0)), table, ids)
        assert got.indices.tolist() == list(range(1, min(count, 7)))
        assert_holds(got.values, np.repeat(np.bincount(ids)[1:, None], 3, axis=1))
