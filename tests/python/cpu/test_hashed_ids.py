"""`unique` and grouping on ids that span 64 bits: random ones, patterned ones, and ones that are chosen to collide."""

import time

import numpy as np
import pytest
from support import assert_same, reference, threads

import rowkit as rk


def words(rng, count):
    return rng.integers(2**64, size=count, dtype="uint64")


def colliding(count):
    """Distinct keys whose hashes are all 0, made by undoing the steps of `hash_of` in src/cpu/numbering.c."""
    keys = np.arange(count, dtype="uint64")
    for factor in (0x94D049BB133111EB, 0xBF58476D1CE4E5B9):
        keys *= np.uint64(pow(factor, -1, 2**64))
        keys ^= keys >> np.uint64(32)
    return keys


PATTERNS = {
    "distinct": words,
    "repeated": lambda rng, n: rng.choice(words(rng, n // 10 + 1), n),
    "few": lambda rng, n: rng.choice(words(rng, 3), n),
    "equal": lambda rng, n: np.full(n, 2**61 + 5),
    "zipf": lambda rng, n: words(rng, n)[rng.zipf(1.1, n) % n],
    "runs": lambda rng, n: np.sort(rng.choice(words(rng, n // 10 + 1), n)),
    "new late": lambda rng, n: np.r_[rng.choice(words(rng, 5), n - n // 4), words(rng, n // 4)],
    "multiples": lambda rng, n: rng.integers(n // 8 + 1, size=n) << 24,
    "high bits": lambda rng, n: rng.integers(2**12, size=n, dtype="uint64") << np.uint64(52),
    "outliers": lambda rng, n: rng.permutation(np.r_[rng.integers(2**20, size=n - 2), 2**40, 2**63 - 1]),
    "every length": lambda rng, n: words(rng, n) >> rng.integers(64, size=n, dtype="uint64"),
    "extremes": lambda rng, n: rng.choice(np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 1], "uint64"), n),
    "colliding": lambda rng, n: rng.choice(colliding(n // 10 + 1), n),
    "colliding late": lambda rng, n: np.r_[rng.choice(words(rng, 50), n - n // 90), colliding(n // 90)],
}
# Both sides of INSERTED_KEYS, BLOCK_KEYS and LOCAL_DIGIT_BITS, and enough for three threads.
each_count = pytest.mark.parametrize("count", [2, 24, 25, 256, 257, 2048, 2049, 70_001])
each_pattern = pytest.mark.parametrize("pattern", PATTERNS)


@each_pattern
@each_count
@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique(pattern, count, is_sorted):
    keys = PATTERNS[pattern](np.random.default_rng(0), count)
    for dtype, num_threads in (("int64", 3), ("uint64", 1), ("float64", 2)):
        x, options = keys.view(dtype), {"return_inverse": True, "sorted": is_sorted}
        with threads(num_threads):
            assert_same(rk.unique(x, **options), reference.unique(x, **options))


@each_pattern
@each_count
def test_grouping_keeps_the_order_of_equal_ids_and_drops_the_skipped(pattern, count):
    rng = np.random.default_rng(0)
    ids = PATTERNS[pattern](rng, count).view("int64")
    # Sums of floats show the order of their terms.
    values, limit = rng.standard_normal((count, 1)).astype("float32"), 2**60
    with threads(3):
        rows = reference.Rows(ids % limit, values, (limit, 1))
        assert_same(rk.RowTensor(*rows).coalesce(), reference.coalesce(rows))
        ids = ids >> 3
        skipping = rk.embedding_bag_backward(values, ids[:, None], num_rows=limit, bounds="skip")
        assert_same(skipping, reference.coalesce(reference.Rows(ids[ids >= 0], values[ids >= 0], (limit, 1))))


@pytest.mark.parametrize("is_sorted", [True, False])
def test_keys_that_collide_do_not_take_quadratic_time(is_sorted):
    """Probing them all would take thousands of times as long as random keys do."""

    def seconds(keys):
        x = np.tile(keys, 10)
        with threads(1):
            start = time.thread_time()
            assert len(rk.unique(x, sorted=is_sorted)) == len(keys)
            return time.thread_time() - start

    assert seconds(colliding(50_000)) < 100 * seconds(words(np.random.default_rng(0), 50_000))
