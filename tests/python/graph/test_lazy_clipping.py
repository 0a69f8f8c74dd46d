"""A compiled step clips a row-sparse gradient without storing a row for each id, and with the eager bits."""

import numpy as np
import pytest
from support import assert_same, raises, scratch_bytes, tuned
from support.lazy_rows import (  # noqa: F401
    BAGS,
    COUNT,
    PAIRS,
    WIDTH,
    check_training,
    ids,
    lookups_that_skip,
    pairs,
    pairs_of_one_table,
    ranked_pairs,
    replay_bytes,
    shared_lookup,
    table,
    ten_batches,
    trainer,
    while_recording,
)
from support.optimizers import RECIPES

import rowkit as rk
import rowkit.mindspore as ms


@pytest.fixture(autouse=True)
def _narrowest_blocks():
    with tuned(message_block_elements=1):
        yield


@pytest.mark.parametrize("loss_of", PAIRS)
@pytest.mark.parametrize(("row", "dtype"), [((37,), "float32"), ((3, 8), "bfloat16"), ((1,), "float64")], ids=str)
def test_clipped_pairs_have_the_eager_bits(loss_of, row, dtype):
    check_training(loss_of, [(30, *row)] * 2, ten_batches(30, 30), dtype=dtype, max_norm=0.01)


@pytest.mark.parametrize("loss_of", BAGS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_clipped_bags_have_the_eager_bits(loss_of, dtype):
    check_training(loss_of, [(50, 19), (50,)], ten_batches(50), dtype=dtype, max_norm=0.01)


@pytest.mark.usefixtures("while_recording")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_clipped_16_bit_values_are_rounded_before_their_sum(dtype):
    def build():
        x, rows = rk.Parameter(rk.zeros((30, 19), dtype)), table(30, 19, dtype=dtype)
        optimizer = rk.optim.SGD([x], 1.0)

        def step(source, target):
            grad = rk.RowTensor(target, rows[source], (30, 19))
            optimizer.step(rk.optim.clip_by_global_norm([grad], 1)[0])

        return step, x

    (eager, expected), (fn, x) = build(), build()
    step, batch = rk.jit(fn), (rk.Tensor(ids(30, 200)), rk.Tensor(ids(30, 200, seed=1)))
    for _ in range(2):
        step(*batch), eager(*batch)
        assert_same(x, expected)
    assert "op by op" not in step.explain()


@pytest.mark.parametrize("max_norm", [0, 30, np.inf])
def test_a_limit_that_only_some_steps_reach_has_the_eager_bits(max_norm):
    check_training(shared_lookup, [(30, 19)] * 2, ten_batches(30, 30), max_norm=max_norm)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_every_optimizer_takes_clipped_gradients(recipe):
    check_training(pairs, [(30, 20)] * 2, ten_batches(30, 30)[:4], recipe=recipe, max_norm=0.01)


@pytest.mark.parametrize("loss_of", [pairs, pairs_of_one_table, ranked_pairs, shared_lookup, lookups_that_skip])
@pytest.mark.parametrize("max_norm", [0.01, 1e9])
def test_clipped_pairs_store_nothing_of_their_size(loss_of, max_norm):
    batch, options = (ids(50, COUNT), ids(50, COUNT, seed=1)), {"max_norm": max_norm, "recipe": RECIPES["sgd"]}
    assert replay_bytes(loss_of, [(COUNT, WIDTH)] * 2, batch, **options) < COUNT * WIDTH * 4 / 3


@pytest.mark.parametrize("loss_of", BAGS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_clipped_bags_store_no_row(loss_of, dtype):
    batch = (ids(50, COUNT // 100, 100),)
    assert replay_bytes(loss_of, [(50, WIDTH), (50,)], batch, dtype=dtype, max_norm=0.01) < COUNT * WIDTH * 4 / 4


def test_mindspore_s_clipping_stores_nothing_of_the_size_of_the_pairs():
    params = table(50, WIDTH), table(50, WIDTH, seed=1)
    optimizer, batch = rk.optim.SGD(params, 0.1), (rk.Tensor(ids(50, COUNT)), rk.Tensor(ids(50, COUNT, seed=1)))

    @rk.jit
    def step():
        optimizer.step(ms.ops.clip_by_global_norm(rk.value_and_grad(pairs, params)(*params, *batch)[1], 0.01))

    step()
    assert scratch_bytes(step) < COUNT * WIDTH * 4 / 3


def test_the_norm_of_many_distinct_rows_is_that_of_their_dense_sums():
    rows = rk.RowTensor(np.arange(3001), rk.normal((3001, 173), seed=0), (4000, 173))
    assert_same(*(rk.optim.clip_by_global_norm([grad, rk.zeros(1, "float64")], 1)[1] for grad in (rows, rows.values)))


@pytest.mark.parametrize("use", ["two optimizers", "clipped twice", "returned", "written"])
def test_other_uses_of_a_clipped_gradient_have_the_eager_bits(use):
    def build():
        params = table(30, 19), table(30, 19, seed=1)
        optimizers = [rk.optim.SGD(param, 0.5) for param in params]

        def step(*batch):
            grads = rk.optim.clip_by_global_norm(rk.value_and_grad(shared_lookup, params)(*params, *batch)[1], 0.1)[0]
            if use == "clipped twice":
                grads = rk.optim.clip_by_global_norm(grads, 0.01)[0]
            if use == "written":
                grads[0].values[:1] = 1
            for optimizer, grad in zip(optimizers, grads, strict=True):
                optimizer.step(grad)
            return grads if use == "returned" else ()

        return step, params

    (eager, expected), (fn, params) = build(), build()
    step = rk.jit(fn)
    for batch in ten_batches(30, 30):
        assert_same(step(*batch), eager(*batch))
        assert_same(params, expected)
    assert "op by op" not in step.explain()


def test_a_bad_id_gives_the_eager_error_and_writes_nothing():
    fn, params = trainer(pairs, [(50, 8)] * 2, max_norm=0.01)
    step, batch = rk.jit(fn), [ids(50, 300), ids(50, 300, seed=1)]
    step(*batch)
    before = [param.copy() for param in params]
    batch[1][123] = 50
    with raises(IndexError, "embedding_lookup: ids[123] is 50"):
        step(*batch)
    assert_same([param.copy() for param in params], before)
