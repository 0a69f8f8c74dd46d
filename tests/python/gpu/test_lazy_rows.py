"""On a GPU too, a compiled step sums picked rows without storing them, and sorts steady ids once."""

import itertools

import numpy as np
import pytest
from support import assert_same, raises, tuned
from support.devices import GPU, failing_allocations, needs_stand_in

import rowkit as rk


def ids(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).random(shape) ** 4 * 30).astype("int64")


def pairs(a, b, first, second):
    return rk.softplus((rk.embedding_lookup(a, first[:, :1]) * rk.embedding_lookup(b, second)).sum(-1)).sum()


def pairs_of_one_table(a, b, first, second):
    return pairs(a, a, first, second)


def fused_pairs(a, b, first, second):
    return rk.softplus(rk.gather_dot(a, first, b, second)).sum()


def shared_lookup(a, b, first, second):
    user, liked, other = (rk.embedding_lookup(a, some) for some in (first, second, second[::-1]))
    return rk.softplus((user * other).sum(-1) - (user * liked).sum(-1)).sum()


def skips_and_a_penalty(a, b, first, second):
    user, item = rk.embedding_lookup(a, first - 1, bounds="skip"), rk.embedding_lookup(b, second - 2, bounds="skip")
    return rk.softplus((user * item).sum(-1)).sum() + (item * item).sum()


def both_ends(a, b, source, target):
    return rk.tanh(rk.index_add(b, target, a[source] * 0.5 + b[target])).sum()


def means(a, b, first, second):
    centres = rk.embedding_lookup(a, first).mean(1, keepdims=True)
    return rk.softplus((centres * rk.embedding_lookup(b, second)).mean(-1)).sum()


def layer(a, b, source, target):
    return rk.tanh(rk.segment_reduce(a[source] * b[:, :1][target], target, 30)).sum()


def halved_layer(a, b, source, target):
    return rk.tanh(rk.index_add(b, target, a[source] * 0.5)).sum()


def fused_pairs_that_skip(a, b, first, second):
    return rk.softplus(rk.gather_dot(a, first - 1, a, second - 2, bounds="skip")).sum()


def narrowed_pairs(a, b, first, second):
    rows = [rk.embedding_lookup(x, some, dtype="bfloat16") for x, some in ((a, first), (b, second))]
    return rk.softplus((rows[0] * rows[1]).mean(-1)).sum()


def maxima(a, b, source, target):
    rows = rk.embedding_lookup(a, source - 1, bounds="skip")
    largest = rk.segment_reduce(rows, target, 30, reduce="max")
    return rk.tanh(largest + rk.segment_reduce(b[source] * 0.5, target, 30, reduce="min")).sum()


def weighted_statistics(a, b, source, target):
    rows = a[source] * b[:, :1][target]
    parts = (
        rk.segment_reduce(rows, target - 1, 30, reduce=mode, bounds="skip") for mode in ("max", "std", "logsumexp")
    )
    return rk.tanh(sum(parts)).sum()


def mixed_precision(a, b, source, target):
    rows = rk.embedding_lookup(a, source, dtype="bfloat16") * b[:, :1][target]
    masked = b.astype("float16")[source] * (target * 300)[..., None]
    return rk.tanh(rk.segment_reduce(rows, target, 30)).sum() + rk.tanh(masked.mean(1)).sum()


def relations(a, b, source, target):
    messages = rk.embedding_lookup(a, source) * b[target]
    return rk.tanh(rk.index_add(b, target, messages) + rk.segment_reduce(messages, source, 30, reduce="max")).sum()


def trainer(loss_of, device, width=12, dtype="float32", max_norm=None):
    params = [rk.Parameter(rk.normal((30, width), std=0.3, seed=seed, dtype=dtype, device=device)) for seed in (0, 1)]
    optimizer = rk.optim.Adagrad(params, 0.1)

    def step(*batch):
        loss, grads = rk.value_and_grad(loss_of, params)(*params, *batch)
        optimizer.step(rk.optim.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads)
        return loss

    return step, params


def check_against_the_host(build):
    """`build` takes a device, and gives a step and its parameters. Returns the compiled step's explanation."""
    (eager, expected), (fn, params) = build("cpu"), build(GPU)
    step, batch = rk.jit(fn), [rk.Tensor(ids(700, 3, seed=seed), device=GPU) for seed in (0, 1)]
    for turn in range(10):
        if turn == 5:
            batch[1][9] = 29
        assert_same(step(*batch), eager(*(part.to("cpu") for part in batch)))
        assert_same(params, expected)
    assert step.traces == 1
    assert "op by op" not in step.explain()
    return step.explain()


@pytest.mark.parametrize(
    "loss_of",
    [
        pairs,
        pairs_of_one_table,
        fused_pairs,
        fused_pairs_that_skip,
        shared_lookup,
        skips_and_a_penalty,
        both_ends,
        means,
        layer,
        halved_layer,
        narrowed_pairs,
    ],
)
def test_replays_have_the_bits_of_eager_calls_on_the_host(loss_of):
    explanation = check_against_the_host(lambda device: trainer(loss_of, device))
    assert "not stored" in explanation or loss_of in (fused_pairs, fused_pairs_that_skip)


@pytest.mark.parametrize("loss_of", [pairs, shared_lookup, skips_and_a_penalty, means])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_clipped_replays_have_the_bits_of_eager_calls_on_the_host(loss_of, dtype):
    with tuned(message_block_elements=1):
        check_against_the_host(lambda device: trainer(loss_of, device, width=20, dtype=dtype, max_norm=0.01))


@pytest.mark.parametrize("loss_of", [maxima, weighted_statistics, mixed_precision, relations])
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_blocks_of_columns_have_the_bits_of_eager_calls_on_the_host(loss_of, max_norm):
    with tuned(message_block_elements=1):
        explanation = check_against_the_host(lambda device: trainer(loss_of, device, width=20, max_norm=max_norm))
    assert all("not stored" in line for line in explanation.splitlines() if "(700, 3, 20) = astype" in line)


@pytest.mark.parametrize("loss_of", [pairs, skips_and_a_penalty])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=str)
def test_a_table_that_one_optimizer_has_stepped_gives_the_next_its_old_rows(loss_of, order):
    def build(device):
        params = trainer(loss_of, device)[1]
        optimizers = [rk.optim.SGD(param, 0.1) for param in params]

        def step(*batch):
            loss, grads = rk.value_and_grad(loss_of, params)(*params, *batch)
            grads = rk.optim.clip_by_global_norm(grads, 1.0)[0]
            for index in order:
                optimizers[index].step(grads[index])
            return loss

        return step, params

    check_against_the_host(build)


TABLES = {
    "8 bits": lambda rows: rk.quantize(rows),
    "4 bits": lambda rows: rk.quantize(rows, bits=4),
    "strided": lambda rows: rk.transpose(rk.transpose(rk.concat([rows] * 700)).copy()),
}


def sums_of_lookups(a, b, source, target):
    rows = rk.embedding_lookup(a, source - 1, bounds="skip") * b[:, :1][target]
    converted = rk.embedding_lookup(a, source, dtype="float16")
    return rk.tanh(rk.index_add(b, target, rows) + rk.segment_reduce(converted, target, 30, reduce="max")).sum()


def ranked_lookups(a, b, first, second):
    user, liked, other = rk.embedding_lookup(b, first), rk.embedding_lookup(a, second), rk.embedding_lookup(a, first)
    return rk.softplus((user * other).sum(-1) - (user * liked).sum(-1)).sum()


@pytest.mark.parametrize("loss_of", [pairs, skips_and_a_penalty, sums_of_lookups, ranked_lookups])
@pytest.mark.parametrize("kind", TABLES)
def test_rows_of_any_table_have_the_bits_of_eager_calls_on_the_host(loss_of, kind):
    def build(device):
        fixed = TABLES[kind](rk.normal((30, 12), seed=5, device=device))
        return trainer(lambda _, b, *batch: loss_of(fixed, b, *batch), device)

    check_against_the_host(build)


def pairs_of_stored_keys(a, b, first, second):
    rows = rk.embedding_lookup(a, first + second, missing="skip") * rk.embedding_lookup(b, second)
    return rk.softplus(rows.sum(-1)).sum() + rk.embedding_lookup(a, first).sum()


@pytest.mark.parametrize("loss_of", [ranked_lookups, pairs_of_stored_keys])
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_keyed_tables_have_the_bits_of_eager_calls_on_the_host(loss_of, max_norm):
    def build(device):
        tables = [rk.KeyedTable(12, std=0.3, seed=seed, device=device) for seed in (0, 1)]
        optimizer = rk.optim.Adagrad(tables, 0.1)

        def step(*batch):
            loss, grads = rk.value_and_grad(loss_of, tables)(*tables, *batch)
            optimizer.step(rk.optim.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads)
            return loss

        return step, []

    check_against_the_host(build)


@needs_stand_in
def test_an_index_add_in_place_that_goes_by_columns_writes_all_or_nothing():
    x, rows = rk.zeros((30, 9), device=GPU), rk.normal((30, 9), seed=0, device=GPU)
    source, target = (rk.Tensor(ids(90, seed=seed), device=GPU) for seed in (0, 1))
    step = rk.jit(lambda: rk.index_add(x, target, rows[source] * rows[target], out=x))
    expected = step().to("cpu")
    for successes in itertools.count():
        x[:] = 0
        rk.empty_cache()
        try:
            with tuned(message_block_elements=1), failing_allocations(successes):
                step()
            break
        except MemoryError:
            assert not x.to("cpu").numpy().any()
    assert successes > 0
    assert_same(x, expected)


def test_a_failed_replay_leaves_no_sort_behind():
    x, target = rk.ones((30, 4), device=GPU), rk.Tensor(ids(3000), device=GPU)

    def fn(first, source):
        return x[first], rk.segment_reduce(x[source], target, 30)

    step, source = rk.jit(fn), rk.Tensor(ids(3000, seed=1), device=GPU)
    good, bad = (rk.Tensor([value], device=GPU) for value in (0, 99))
    for _ in range(4):
        assert_same(step(good, source), fn(good, source))
        with raises(IndexError, "is 99"):
            step(bad, source)


def test_edges_move_between_devices():
    edges, x = rk.Edges(ids(500), ids(500, seed=1), 30), rk.normal((30, 5), seed=0)
    moved = edges.to(GPU)
    assert (moved.device, moved.to("cpu").device, rk.Edges([0], moved.target[:1], 30).device) == (GPU, "cpu", GPU)
    assert_same(rk.aggregate(x.to(GPU), moved, weights=[0.5] * 500), rk.aggregate(x, edges, weights=[0.5] * 500))
    with raises(ValueError, "cpu", GPU):
        rk.aggregate(x.to(GPU), edges)
    with raises(IndexError, "target[0] is 30"):
        rk.Edges(moved.source[:1], [30], 30)
