"""What no kernel reads in place, a compiled step computes and reduces a block of columns at a time."""

import numpy as np
import pytest
from support import assert_same, raises, tuned
from support.lazy_rows import (
    COUNT,
    EXTREMES,
    WIDTH,
    check_training,
    ids,
    layer_of_maxima,
    layer_of_maxima_whose_weights_train,
    replay_bytes,
    table,
    ten_batches,
    trainer,
)

import rowkit as rk

lookup = rk.embedding_lookup


@pytest.fixture(autouse=True)
def narrowest_blocks():
    with tuned(message_block_elements=1):
        yield


def stores_rows(loss_of, dtype, **options):
    """Whether a replay takes as much memory as a 16-bit element for each pair and column would."""
    batch = ids(50, COUNT // 30, 30), ids(50, COUNT // 30, 30, seed=1)
    return replay_bytes(loss_of, [(50, WIDTH), (50,)], batch, dtype=dtype, **options) >= COUNT * WIDTH * 2


# ---- Minima and maxima ----


@pytest.mark.parametrize("loss_of", EXTREMES)
@pytest.mark.parametrize(
    ("row", "dtype", "max_norm"),
    [((33,), "float32", None), ((35,), "bfloat16", 0.01), ((2, 18), "float64", 0.01), ((1,), "float16", None)],
    ids=str,
)
def test_extremes_and_their_gradients_have_the_eager_bits(loss_of, row, dtype, max_norm):
    check_training(loss_of, [(50, *row), (50, *row[:-1])], ten_batches(50, 50), dtype=dtype, max_norm=max_norm)


@pytest.mark.parametrize("loss_of", EXTREMES)
@pytest.mark.parametrize(("dtype", "max_norm"), [("float32", None), ("bfloat16", 0.01)])
def test_extremes_and_their_gradients_store_no_message(loss_of, dtype, max_norm):
    assert not stores_rows(loss_of, dtype, max_norm=max_norm)


@pytest.mark.parametrize("width", [2, 16, 17, 4096, 4097, 8300])
def test_the_gradient_of_a_maximums_weights_is_summed_in_the_eager_order(width):
    batches = [(ids(50, 60), ids(50, 60, seed=1))] * 2
    check_training(layer_of_maxima_whose_weights_train, [(50, width), (50,)], batches)


# ---- Products of two dtypes. Each spelling takes a function that makes weights, and one that looks up rows. ----


def layer(weigh, pick):
    def loss_of(x, w, source, target):
        return rk.square(rk.segment_reduce(pick(x, source) * weigh(w, target)[..., None], target, 50)).mean()

    return loss_of


def layer_by_index_add(weigh, pick):
    def loss_of(x, w, source, target):
        messages = weigh(w, target)[..., None] * pick(x, source)
        return rk.square(rk.index_add(x.astype(messages.dtype), target, messages)).mean()

    return loss_of


def bags(weigh, pick):
    def loss_of(x, w, source, target):
        return rk.tanh((pick(x, source) * weigh(w, target)[..., None]).mean(1)).sum()

    return loss_of


def pairs_of_one_table(weigh, pick):
    def loss_of(x, w, source, target):
        rows, others = pick(x, source), x.astype(weigh(w, target).dtype)
        return rk.softplus((rows * others[target]).sum(-1) - (rows * others[target[::-1]]).sum(-1)).sum()

    return loss_of


def floats(dtype):
    return lambda w, target: w.astype(dtype)[target]


def integers(dtype, step):
    """Some are too large for a 16-bit float to hold exactly."""
    return lambda w, target: (target * step).astype(dtype)


def converted(dtype):
    return lambda x, some: lookup(x, some, dtype=dtype)


def converted_later(dtype):
    return lambda x, some: lookup(x, some).astype(dtype)


def skipping(x, some):
    return lookup(x, some - 1, bounds="skip")


CASES = {
    "bfloat16 by float32": ("bfloat16", floats("float32"), lookup),
    "float16 by float32, gathered": ("float16", floats("float32"), rk.gather),
    "float16 by bfloat16, with skips": ("float16", floats("bfloat16"), skipping),
    "float32 by float64": ("float32", floats("float64"), lookup),
    "read as float64": ("float32", floats("float64"), converted("float64")),
    "read from float64": ("float64", floats("float32"), converted("float32")),
    "widened": ("bfloat16", floats("float32"), converted_later("float32")),
    "narrowed": ("float32", floats("float32"), converted_later("float16")),
    "bfloat16 by a mask": ("bfloat16", lambda w, target: target > 2, lookup),
    "bfloat16 by int32": ("bfloat16", integers("int32", 37), lookup),
    "float32 by int64": ("float32", integers("int64", 1_000_003), rk.gather),
}
SPELLINGS = [
    (spelling, case)
    for case in CASES
    for spelling in (layer, layer_by_index_add, bags, pairs_of_one_table)
    if spelling is not pairs_of_one_table or not ("mask" in case or "int" in case)
]


@pytest.mark.parametrize(("spelling", "case"), SPELLINGS)
@pytest.mark.parametrize(("row", "max_norm"), [((33,), None), ((2, 18), 0.01)], ids=str)
def test_products_of_two_dtypes_have_the_eager_bits(spelling, case, row, max_norm):
    dtype, weigh, pick = CASES[case]
    weights = weigh if len(row) == 1 else lambda w, target: weigh(w, target)[..., None]
    check_training(spelling(weights, pick), [(50, *row), (50,)], ten_batches(50, 50), dtype=dtype, max_norm=max_norm)


@pytest.mark.parametrize(("spelling", "case"), SPELLINGS)
def test_products_of_two_dtypes_and_their_gradients_are_not_stored(spelling, case):
    dtype, weigh, pick = CASES[case]
    assert not stores_rows(spelling(weigh, pick), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_converted_rows_are_added_and_reduced_without_being_stored(dtype):
    def loss_of(x, w, source, target):
        rows = lookup(x, source).astype(dtype)
        sums = rk.segment_reduce(rows, target, 50, reduce="mean") + rk.segment_reduce(rows + x[target], source, 50)
        return rk.tanh(sums).sum() + rk.tanh(rows.mean(1)).sum()

    check_training(loss_of, [(50, 33), (50,)], ten_batches(50, 50), dtype="bfloat16")
    assert not stores_rows(loss_of, "bfloat16")


def test_a_converted_gradient_may_be_scaled_and_added_by_hand():
    def loss_of(source, target):
        return rk.square(rk.segment_reduce(lookup(x, source, dtype="float64"), target, 50)).sum()

    def fn(source, target):
        grad = rk.value_and_grad(loss_of, x)(source, target)[1]
        return rk.index_add(x, grad.indices, grad.values * -0.1)

    x, step = table(50, 40), rk.jit(fn)
    for batch in ten_batches(50, 50):
        assert_same(step(*batch), fn(*batch))


def test_converted_rows_that_must_be_stored_leave_their_product_unstored():
    x = table(50, 8)
    step = rk.jit(lambda a, b: ((x[a] * 2).astype("float16") * x[b]).sum(-1))
    step(ids(50, 9), ids(50, 9, seed=1))
    assert any("multiply(" in line and "not stored" in line for line in step.explain().splitlines())


def test_a_result_that_is_read_again_and_again_is_not_computed_for_each_path():
    def fn(source):
        rows = x[source].astype("float64")
        for _ in range(60):
            rows = rows + rows
        return rk.segment_reduce(rows, source, 50)

    x, step = table(50, 40), rk.jit(fn)
    for _ in range(2):
        assert_same(step(ids(50, 9)), fn(ids(50, 9)))


# ---- Writes and errors ----


@pytest.mark.parametrize("victim", ["x", "weights", "source", "target", "x by the sum"])
def test_a_write_before_the_sum_is_not_seen(victim):
    def fn(x, weights, source, target):
        grad = rk.value_and_grad(layer_of_maxima_by_lookup, x)(x, weights, source, target)[1]
        if victim == "x by the sum":
            return rk.index_add(x, grad.indices, grad.values, out=x)
        {"x": x, "weights": weights, "source": source, "target": target}[victim][...] = 1
        return rk.index_add(x, grad.indices, grad.values)

    def layer_of_maxima_by_lookup(x, weights, source, target):
        return rk.square(rk.segment_reduce(lookup(x, source) * weights, target, 9, reduce="max")).sum()

    step = rk.jit(fn)
    for _ in range(3):
        first, second = (
            [table(9, 40), table(20, 1), rk.Tensor(ids(9, 20)), rk.Tensor(ids(9, 20, seed=1))] for _ in "ab"
        )
        assert_same(step(*first), fn(*second))
    assert any("scatter_shares(" in line and "not stored" in line for line in step.explain().splitlines())


@pytest.mark.parametrize("loss_of", [layer_of_maxima, layer_by_index_add(integers("int32", 3), lookup)])
@pytest.mark.parametrize("end", [0, 1])
def test_a_bad_id_gives_the_eager_error_and_writes_nothing(loss_of, end):
    fn, params = trainer(loss_of, [(50, 40), (50,)], dtype="bfloat16")
    step, batch = rk.jit(fn), [ids(50, 300), ids(50, 300, seed=1)]
    for _ in range(2):
        step(*batch)
    before = [param.copy() for param in params]
    batch[end][123] = 50
    with pytest.raises(IndexError, match=r"\[123\] is 50") as eager_error:
        fn(*batch)
    with raises(IndexError, str(eager_error.value)):
        step(*batch)
    assert_same([param.copy() for param in params], before)


@pytest.mark.parametrize("kind", ["quantised", "mapped", "transposed"])
def test_any_table_gives_its_columns(kind, tmp_path):
    rows = table(50, 40)
    rk.save(tmp_path / "x", {"mapped": rows, "quantised": rk.quantize(rows, bits=4)})
    x = rk.transpose(rk.transpose(rows).copy()) if kind == "transposed" else rk.load(tmp_path / "x", mmap=True)[kind]

    def fn(source, target):
        return rk.segment_reduce(skipping(x, source) * np.float32(0.3), target, 50, reduce="max")

    step = rk.jit(fn)
    for batch in ten_batches(50, 50):
        assert_same(step(*batch), fn(*batch))
