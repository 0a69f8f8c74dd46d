"""A compiled step does not store picked rows or their products, and still gives the bits and errors of eager calls."""

import types

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import arrays, assert_same, raises, scratch_bytes
from support.lazy_rows import (
    BAGS,
    COUNT,
    ID_SHAPES,
    LAYERS,
    PAIRS,
    WIDTH,
    check_training,
    fused_layer,
    fused_pairs_of_one_table_that_skip,
    fused_pairs_that_skip,
    ids,
    layer,
    layers_by_index_add,
    lookups_that_skip,
    pairs,
    pairs_by_means,
    pairs_of_one_table,
    pairs_of_results,
    pairs_with_a_penalty,
    pairs_with_a_whole_penalty,
    replay_bytes,
    shared_lookup,
    shared_lookup_of_one_table,
    table,
    ten_batches,
    trainer,
    weighted_bags,
    while_recording,  # noqa: F401
)
from support.optimizers import RECIPES

import rowkit as rk

pytestmark = pytest.mark.usefixtures("while_recording")


@pytest.mark.parametrize("loss_of", PAIRS)
@pytest.mark.parametrize("row", [(1,), (19,), (3, 16)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("first", [0, 1])
def test_pairs_have_the_eager_bits_at_any_sizes(loss_of, row, dtype, first):
    batches = [(ids(30, *a), ids(30, *b, seed=1)) for a, b in ID_SHAPES[first:] + ID_SHAPES[:first]]
    check_training(loss_of, [(30, *row)] * 2, batches, dtype=dtype)


@pytest.mark.parametrize("loss_of", [*LAYERS, fused_layer])
@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_layers_have_the_eager_bits_at_any_sizes(loss_of, width, dtype):
    batches = [(ids(50, count), ids(50, count, seed=1)) for count in (60, 1, 0, 3000, 3000, 3000, 3000)]
    check_training(loss_of, [(50, width), (50,)], batches, dtype=dtype)


@pytest.mark.parametrize("loss_of", LAYERS[:3])
def test_weights_may_differ_by_head(loss_of):
    check_training(loss_of, [(50, 4, 8), (50, 4)], [(ids(50, count), ids(50, count, seed=1)) for count in (700, 9)])


@pytest.mark.parametrize("loss_of", BAGS)
@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_bags_have_the_eager_bits_at_any_sizes(loss_of, width, dtype):
    batches = [(ids(50, *shape),) for shape in ((7, 3), (2, 600), (5, 1), (1, 7), (0, 3), (3, 0))]
    check_training(loss_of, [(50, width), (50,)], batches, dtype=dtype)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("loss_of", [pairs, pairs_of_one_table, shared_lookup_of_one_table])
def test_every_optimizer_takes_lazy_gradients(recipe, loss_of):
    check_training(
        loss_of, [(30, 20)] * 2, [(ids(30, *a), ids(30, *b, seed=1)) for a, b in ID_SHAPES[1::-1]], recipe=recipe
    )


@pytest.mark.parametrize("loss_of", PAIRS)
@pytest.mark.parametrize("shapes", [((COUNT, 1), (COUNT, 1)), ((COUNT // 30, 1), (COUNT // 30, 30))], ids=str)
def test_pairs_store_nothing_of_their_size(loss_of, shapes):
    batch = ids(50, *shapes[0]), ids(50, *shapes[1], seed=1)
    assert replay_bytes(loss_of, [(50, WIDTH)] * 2, batch) < COUNT * WIDTH * 4 / 3


@pytest.mark.parametrize("loss_of", [pairs, lookups_that_skip, pairs_with_a_whole_penalty, fused_pairs_that_skip])
def test_rows_of_tables_that_are_larger_than_the_batch_are_not_copied(loss_of):
    def step(a_ids, b_ids):
        optimizer.step([rk.value_and_grad(loss_of, [a])(a, b, a_ids, b_ids)[1][0]])

    def step_of_two(a_ids, b_ids):
        c_rows = rk.embedding_lookup(b, b_ids) * 0.5 + rk.embedding_lookup(a, a_ids)
        return rk.segment_reduce(c_rows, a_ids, 50)

    a, b = (rk.Parameter(rk.zeros((2 * COUNT, WIDTH))) for _ in "ab")
    optimizer, batch = rk.optim.SGD([a], 0.1), (rk.Tensor(ids(50, COUNT)), rk.Tensor(ids(2 * COUNT, COUNT)))
    for compiled in (rk.jit(step), rk.jit(step_of_two)):
        compiled(*batch)
        assert scratch_bytes(lambda compiled=compiled: compiled(*batch)) < COUNT * WIDTH * 4 / 3


@pytest.mark.parametrize("loss_of", [pairs, fused_pairs_that_skip, fused_pairs_of_one_table_that_skip])
def test_large_tables_whose_gradients_read_them_take_a_row_for_each_distinct_id(loss_of):
    batch = ids(50, COUNT), ids(50, COUNT, seed=1)
    assert replay_bytes(loss_of, [(COUNT, WIDTH)] * 2, batch, recipe=RECIPES["sgd"]) < COUNT * WIDTH * 4 / 3


@pytest.mark.parametrize("loss_of", [fused_pairs_that_skip, fused_pairs_of_one_table_that_skip])
def test_fused_pairs_that_skip_have_the_eager_bits_on_the_tenth_call(loss_of):
    check_training(loss_of, [(30, 19)] * 2, ten_batches(30, 30))


def test_the_gradient_of_pairs_that_skip_is_a_constant_to_an_outer_tape():
    """Its rows are read through a span, which covers the addresses of tensors that it has nothing to do with."""
    whole = rk.normal((3, 4, 8), seed=0)
    first, middle, last = (rk.stop_gradient(whole)[0], whole[1], rk.stop_gradient(whole)[2])

    def loss(x):
        rows = rk.gather_dot_backward(rk.ones(3), [0, 1, 2], x, [-1, 3, 1], num_rows=4, bounds="skip")
        return (middle[:3] * rows.values).sum()

    for x in (first, last):
        expected = np.stack([np.zeros(8), x.numpy()[3], x.numpy()[1], np.zeros(8)]).astype("float32")
        assert_same(rk.value_and_grad(loss, middle)(x)[1] + 0.0, expected)


@pytest.mark.parametrize(("count", "width"), [(3, 5), (4096, 1), (3000, 173), (2, 300_001)])
@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_a_sum_of_a_whole_product_has_the_eager_bits(count, width, dtype):
    def fn(a_ids, b_ids):
        return (a[a_ids] * b[b_ids]).sum(), (a[a_ids] * a[b_ids]).mean()

    a, b = table(4, width, dtype=dtype), table(4, width, seed=1, dtype=dtype)
    step = rk.jit(fn)
    for seed in range(2):
        batch = ids(4, count, seed=seed), ids(4, count, seed=seed + 2)
        assert_same(step(*batch), fn(*batch))


@pytest.mark.parametrize("loss_of", [pairs, pairs_by_means])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pairs_of_16_bit_rows_store_nothing_of_their_size(loss_of, dtype):
    batch = ids(50, COUNT), ids(50, COUNT, seed=1)
    assert replay_bytes(loss_of, [(50, WIDTH)] * 2, batch, dtype=dtype) < COUNT * WIDTH * 2 / 3


@pytest.mark.parametrize("row", [(700,), (3, 5000)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_means_of_16_bit_pairs_have_the_eager_bits_in_every_piece(row, dtype):
    check_training(
        pairs_by_means, [(30, *row)] * 2, [(ids(30, n), ids(30, n, seed=1)) for n in (*range(8), 60, 400)], dtype=dtype
    )


@pytest.mark.parametrize("stored", arrays.FLOATS)
@pytest.mark.parametrize("asked", arrays.FLOATS)
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_lookups_in_another_dtype_have_the_eager_bits(stored, asked, max_norm):
    def loss_of(a, b, a_ids, b_ids):
        a_rows, b_rows = rk.embedding_lookup(a, a_ids, dtype=asked), rk.embedding_lookup(b, b_ids).astype(asked)
        return rk.softplus((a_rows * rk.embedding_lookup(a, b_ids, dtype=asked)).sum(-1)).sum() + b_rows.mean(1).sum()

    check_training(loss_of, [(30, 19)] * 2, ten_batches(30, 30)[:4], dtype=stored, max_norm=max_norm)


def layer_with_weights_of(dtype):
    return lambda x, w, source, target: layer(x, w.astype(dtype), source, target)


def pairs_with_rows_of(dtype):
    return lambda a, b, a_ids, b_ids: pairs(a, b.astype(dtype), a_ids, b_ids)


@pytest.mark.parametrize("first", arrays.FLOATS)
@pytest.mark.parametrize("second", arrays.FLOATS)
def test_products_of_two_dtypes_have_the_eager_bits(first, second):
    batches = ten_batches(50, 50)[:4]
    check_training(layer_with_weights_of(second), [(50, 19), (50,)], batches, dtype=first)
    check_training(pairs_with_rows_of(second), [(50, 19)] * 2, batches, dtype=first)


@pytest.mark.parametrize(("rows", "weights"), [("bfloat16", "float32"), ("float32", "float16")])
def test_weights_of_another_dtype_and_their_gradient_store_no_message(rows, weights):
    x, w = table(50, WIDTH, dtype=rows), table(50, dtype=weights)
    step, batch = (
        rk.jit(rk.value_and_grad(layer, w)),
        (x, w, rk.Tensor(ids(50, COUNT)), rk.Tensor(ids(50, COUNT, seed=1))),
    )
    step(*batch)
    assert scratch_bytes(lambda: step(*batch)) < COUNT * WIDTH * 4 / 4


def test_a_mean_of_16_bit_rows_divides_before_it_rounds():
    x, some = rk.full((2, 600), 200.0, dtype="float16"), ids(2, 3, 600)

    def fn(some):
        return (x[some] * x[some]).mean(-1), x[some].mean(1), (x[some] * x[some]).mean()

    step = rk.jit(fn)
    for _ in range(2):
        assert [set(np.unique(mean.numpy())) for mean in step(some)] == [{40_000}, {200}, {40_000}]


def test_the_gradient_of_16_bit_rows_of_a_result_is_not_stored():
    batch = ids(50, 4 * COUNT), ids(50, 4 * COUNT, seed=1)
    assert replay_bytes(pairs_of_results, [(50, WIDTH)] * 2, batch, dtype="bfloat16") < 4 * COUNT * WIDTH * 2 / 3


@pytest.mark.parametrize("loss_of", BAGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_plain_bags_store_no_row(loss_of, dtype):
    batch = (ids(50, COUNT // 100, 100),)
    assert replay_bytes(loss_of, [(50, WIDTH), (50,)], batch, dtype=dtype) < COUNT * WIDTH * 4 / 4


@pytest.mark.parametrize("loss_of", LAYERS)
def test_layers_store_no_message(loss_of):
    assert replay_bytes(loss_of, [(50, WIDTH), (50,)], (ids(50, COUNT), ids(50, COUNT, seed=1))) < COUNT * WIDTH * 4 / 4


def test_bags_store_no_row():
    assert replay_bytes(weighted_bags, [(50, WIDTH), (50,)], (ids(50, COUNT // 30, 30),)) < COUNT * WIDTH * 4 / 4


def test_the_explanation_says_what_is_not_stored():
    step = rk.jit(trainer(pairs, [(30, 8)] * 2)[0])
    step(ids(30, 9, 1), ids(30, 9, 4))
    lines = step.explain().splitlines()
    assert all("not stored" in line for line in lines if "(9, 4, 8) = " in line and "broadcast" not in line)
    assert any("sum(" in line and "fused with the rows of" in line for line in lines)


@settings(
    max_examples=100, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.data())
def test_any_product_and_sum_has_the_eager_bits(data):
    lengths = st.sampled_from([1, 2, 5])
    row, leading = (data.draw(st.lists(lengths, min_size=1, max_size=n)) for n in (2, 3))
    axes = tuple(data.draw(st.sets(st.integers(0, len(row + leading) - 1), min_size=1)))
    x = table(6, *row)

    def fn(some_ids, other):
        return rk.value_and_grad(lambda: rk.square((x[some_ids] * other).sum(axes)).sum(), [x, other])()

    step = rk.jit(fn)
    for seed in range(3):
        ids_shape, shape = ([data.draw(st.sampled_from([n, n, 1])) for n in full] for full in (leading, leading + row))
        given_now = rk.Tensor(ids(6, *ids_shape, seed=seed)), rk.normal(shape, seed=seed)
        assert_same(step(*given_now), fn(*given_now))


# ---- Writes and errors ----


@pytest.mark.parametrize("victim", ["x", "w", "source", "x by the sum"])
def test_a_write_between_the_gather_and_the_sum_is_not_seen(victim):
    def fn(x, w, source, target):
        messages = x[source] * w
        if victim == "x by the sum":
            return rk.index_add(x, target, messages, out=x)
        {"x": x, "w": w, "source": source}[victim][...] = 1
        return rk.segment_reduce(messages, target, 9)

    step = rk.jit(fn)
    for _ in range(3):
        first, second = (
            [table(9, 4), table(20, 1), rk.Tensor(ids(9, 20)), rk.Tensor(ids(9, 20, seed=1))] for _ in "ab"
        )
        assert_same(step(*first), fn(*second))
    assert "not stored" in step.explain()


@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_a_sum_of_rows_whose_table_is_written_keeps_its_bits(dtype):
    def fn(x, source, target):
        messages = x[source] * 0.3 + x[target]
        x[...] = 1
        return rk.index_add(-rk.zeros_like(x), target, messages)

    step = rk.jit(fn)
    for _ in range(3):
        first, second = (table(9, 20, dtype=dtype) * (np.arange(20) % 2).astype("int8") for _ in "ab")
        assert_same(step(first, ids(9, 6), ids(9, 6, seed=1)), fn(second, ids(9, 6), ids(9, 6, seed=1)))
    assert any("= add(" in line and "not stored" in line for line in step.explain().splitlines())


def test_a_table_that_one_optimizer_has_stepped_gives_the_next_its_old_rows():
    def build():
        a, b = table(30, 8), table(30, 8, seed=1)
        optimizers = rk.optim.SGD([a], 0.5), rk.optim.SGD([b], 0.5)

        def step(a_ids, b_ids):
            da, db = rk.value_and_grad(pairs, [a, b])(a, b, a_ids, b_ids)[1]
            optimizers[0].step([da])
            optimizers[1].step([db])

        return step, [a, b]

    (eager, expected), (fn, params) = build(), build()
    step = rk.jit(fn)
    for seed in range(3):
        for each in (step, eager):
            each(ids(30, 50, seed=seed), ids(30, 50, seed=seed + 9))
        assert_same(params, expected)


@pytest.mark.parametrize("loss_of", [pairs, shared_lookup, pairs_with_a_penalty])
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_two_optimizers_store_nothing_of_the_size_of_the_pairs(loss_of, max_norm):
    def recipe(params):
        first, second = (rk.optim.SGD(param, 0.1) for param in params)
        return types.SimpleNamespace(step=lambda grads: (first.step(grads[0]), second.step(grads[1])))

    def loss_of_both_orders(a, b, a_ids, b_ids):
        return loss_of(b, a, b_ids, a_ids) + pairs(a, b, a_ids, b_ids)

    options = {"recipe": recipe, "max_norm": max_norm}
    check_training(loss_of_both_orders, [(30, 19)] * 2, ten_batches(30, 30), **options)
    batch = ids(50, 2 * COUNT), ids(50, 2 * COUNT, seed=1)
    assert replay_bytes(loss_of_both_orders, [(50, WIDTH)] * 2, batch, **options) < 2 * COUNT * WIDTH * 4 / 3


@pytest.mark.parametrize("loss_of", [pairs, layer, layers_by_index_add])
@pytest.mark.parametrize("end", [0, 1])
def test_a_bad_id_gives_the_eager_error_and_writes_nothing(loss_of, end):
    fn, params = trainer(loss_of, [(50, 8), (50, 8) if loss_of is pairs else (50,)])
    step, batch = rk.jit(fn), [ids(50, 3000), ids(50, 3000, seed=1)]
    for _ in range(4):
        step(*batch)
    before = [param.copy() for param in params]
    batch[end][1234] = 50
    with pytest.raises(IndexError, match=r"\[1234\] is 50") as eager_error:
        fn(*batch)
    for _ in range(4):
        with raises(IndexError, str(eager_error.value)):
            step(*batch)
    assert_same([param.copy() for param in params], before)


def test_a_table_is_not_mistaken_for_the_span_of_its_first_and_last_rows():
    def fn(whole, first, last, zeros, some):
        rows = rk.embedding_lookup(first, zeros) + rk.embedding_lookup(last, zeros) + rk.embedding_lookup(whole, some)
        whole[1:3] += 1
        return rk.segment_reduce(rows, some, 4)

    def call(function):
        whole = rk.normal((4, 16), seed=0)
        return function(whole, whole[:1], whole[3:], rk.zeros(COUNT, "int64"), rk.Tensor(ids(4, COUNT)))

    step = rk.jit(fn)
    for _ in range(3):
        assert_same(call(step), call(fn))
