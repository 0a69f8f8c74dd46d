"""A hundred million float32 terms into one slot. A plain running sum would stick at 2^24."""

import numpy as np
import pytest
from support.sums import FLOAT32_SUMS, SUMS, first_row

import rowkit as rk

ALL_SUMS = SUMS | FLOAT32_SUMS


@pytest.fixture(scope="module")
def terms():
    return np.random.default_rng(0).random(100_000_000, "float32")


@pytest.mark.parametrize("total", ALL_SUMS.values(), ids=ALL_SUMS)
def test_a_sum_stays_accurate(terms, total):
    assert total(terms).item() == pytest.approx(terms.sum(dtype="float64"), rel=1e-6)


MEANS = {
    "bag": lambda t: rk.embedding_bag(t[:, None], np.arange(len(t), dtype="int32")[None], mode="mean"),
    "segment_reduce": lambda t: rk.segment_reduce(t, first_row(t), 1, reduce="mean"),
    "dense": rk.mean,
}


@pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS)
def test_a_mean_stays_accurate(terms, mean):
    assert mean(terms).item() == pytest.approx(terms.mean(dtype="float64"), rel=1e-6)
