"""What no kernel reads in place, a compiled step computes and reduces a block at a time."""

import numpy as np
import pytest
from support import assert_same, raises, scratch_bytes, tuned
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
def small_blocks():
    """The first ids are frequent enough to be cut by columns, and the others share blocks of rows."""
    with tuned(message_block_elements=4096):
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
    batches = [(ids(50, 60 + 6000 // width), ids(50, 60 + 6000 // width, seed=1))] * 2
    check_training(layer_of_maxima_whose_weights_train, [(50, width), (50,)], batches)


# ---- Every mode, width and dtype ----

MODES = ["sum", "mean", "min", "max", "std", "logsumexp"]


def weighted_layer(mode, num_nodes=50):
    def loss_of(x, w, source, target):
        return rk.square(
            rk.segment_reduce(lookup(x, source) * w[target][..., None], target, num_nodes, reduce=mode)
        ).sum()

    return loss_of


@pytest.mark.parametrize("mode", ["std", "logsumexp"])
@pytest.mark.parametrize(("width", "dtype", "max_norm"), [(33, "float32", None), (6, "bfloat16", 0.01)])
def test_formulas_and_their_gradients_have_the_eager_bits(mode, width, dtype, max_norm):
    check_training(weighted_layer(mode), [(50, width), (50,)], ten_batches(50, 50), dtype=dtype, max_norm=max_norm)


@pytest.mark.parametrize("mode", MODES)
def test_ties_and_values_that_are_not_finite_get_the_eager_gradients(mode):
    def fn(source, target):
        reduce = lambda: rk.segment_reduce(x[source], target - 1, 50, reduce=mode, bounds="skip").sum()  # noqa: E731
        return rk.value_and_grad(reduce, x)()

    values = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan], "float32")
    x, step = rk.Parameter(values[ids(7, 50, 24)]), rk.jit(fn)
    for seed in range(3):
        batch = ids(50, 400, seed=seed), ids(50, 400, seed=seed + 3)
        assert_same(step(*batch), fn(*batch))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("width", "busiest"), [(16, 0), (WIDTH, 0), (WIDTH, 1)], ids=["narrow", "wide", "one node"])
def test_no_mode_stores_its_messages(mode, width, busiest):
    """An edge takes 64 bytes in a narrow table, and about as much again for its ids, weights and their orders."""
    count, rng = COUNT * 8 if width < WIDTH else COUNT, np.random.default_rng(0)
    batch = rng.integers(0, 50, count), rng.integers(0, 1 if busiest else 50, count)
    with tuned(message_block_elements=2**16):
        narrow, wide = (
            replay_bytes(weighted_layer(mode), [(50, some), (50,)], batch, max_norm=0.01)
            for some in (width // 4, width)
        )
    assert wide - narrow < count * width * 4 / 4


def relational_layer(mode, pick):
    def loss_of(x, _, source, target):
        messages = pick(x, source) * pick(x, target)
        if mode == "index_add":
            return rk.square(rk.index_add(x, target, messages)).sum()
        return rk.square(rk.segment_reduce(messages, target, 50, reduce=mode)).sum()

    return loss_of


@pytest.mark.parametrize("mode", ["sum", "max", "index_add"])
@pytest.mark.parametrize(("pick", "max_norm"), [(rk.gather, None), (lookup, None), (lookup, 0.01)])
def test_messages_that_are_rows_times_rows_have_the_eager_bits_and_are_not_stored(mode, pick, max_norm):
    check_training(relational_layer(mode, pick), [(50, 33), (50,)], ten_batches(50, 50)[:5], max_norm=max_norm)
    assert not stores_rows(relational_layer(mode, pick), "float32", max_norm=max_norm)


INTEGER_SPELLINGS = [
    lambda x, w, a, b: (x[a] * x[b]).sum(-1),
    lambda x, w, a, b: (x[a] * x[b]).mean(-1),
    lambda x, w, a, b: (x[a] * x[b]).sum(),
    lambda x, w, a, b: rk.segment_reduce(x[a], b, 50),
    lambda x, w, a, b: rk.segment_reduce(x[a] * w[b][..., None], b, 50, reduce="max"),
    lambda x, w, a, b: rk.segment_reduce(x[a] * w[b][..., None].astype("float32"), b, 50, reduce="mean"),
    lambda x, w, a, b: rk.index_add(x, b, x[a] * w[b][..., None]),
    lambda x, w, a, b: x[a].sum(1),
]


def integer_operands(dtype, count, width):
    tables = (rk.Tensor(ids(2**40, *shape).astype(dtype)) for shape in ((50, width), (50,)))
    return (*tables, *(rk.Tensor(ids(50, count // 30, 30, seed=seed)) for seed in (0, 1)))


@pytest.mark.parametrize("spelling", INTEGER_SPELLINGS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "uint64"])
def test_rows_of_integers_have_the_eager_values(spelling, dtype):
    operands, step = integer_operands(dtype, 900, 37), rk.jit(spelling)
    for _ in range(2):
        assert_same(step(*operands), spelling(*operands))


@pytest.mark.parametrize("spelling", INTEGER_SPELLINGS)
def test_rows_of_integers_are_not_stored(spelling):
    operands, step = integer_operands("int64", COUNT, WIDTH), rk.jit(spelling)
    step(*operands)
    assert scratch_bytes(lambda: step(*operands)) < COUNT * WIDTH * 8 / 4


def test_picked_integers_may_be_ids():
    def fn(nodes):
        return rk.segment_reduce(x[neighbours[nodes]], neighbours[nodes[::-1]], 50, reduce="max")

    x, neighbours, step = table(50, 8), rk.Tensor(ids(50, 50, 4)), rk.jit(fn)
    for seed in range(3):
        assert_same(step(ids(50, 300, seed=seed)), fn(ids(50, 300, seed=seed)))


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
    assert any("segment_shares(" in line and "not stored" in line for line in step.explain().splitlines())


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
