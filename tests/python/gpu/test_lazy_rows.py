"""On a GPU too, a compiled step sums picked rows without storing them, and sorts steady ids once."""

import numpy as np
import pytest
from support import assert_same, raises
from support.devices import GPU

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


def trainer(loss_of, device):
    params = [rk.Parameter(rk.normal((30, 12), std=0.3, seed=seed, device=device)) for seed in (0, 1)]
    optimizer = rk.optim.Adagrad(params, 0.1)

    def step(*batch):
        optimizer.step(rk.value_and_grad(loss_of, params)(*params, *batch)[1])

    return step, params


@pytest.mark.parametrize(
    "loss_of",
    [pairs, pairs_of_one_table, fused_pairs, shared_lookup, skips_and_a_penalty, both_ends, means, layer, halved_layer],
)
def test_replays_have_the_bits_of_eager_calls_on_the_host(loss_of):
    (eager, expected), (fn, params) = trainer(loss_of, "cpu"), trainer(loss_of, GPU)
    step, batch = rk.jit(fn), [rk.Tensor(ids(700, 3, seed=seed), device=GPU) for seed in (0, 1)]
    for turn in range(8):
        if turn == 5:
            batch[1][9] = 29
        step(*batch)
        eager(*(part.to("cpu") for part in batch))
        assert_same(params, expected)
    assert step.traces == 1
    assert "not stored" in step.explain() or loss_of is fused_pairs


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
