"""The plain spellings of products of rows, and ways to train with them, compiled and eagerly."""

import sys
import textwrap

import numpy as np
import pytest

import rowkit as rk
from support import assert_same, run_script, scratch_bytes, tuned

COUNT, WIDTH = 12_000, 512
"""Pairs and their width, for tests of memory."""


@pytest.fixture(params=["stored", "postponed"])
def while_recording(request):
    """The recorded call leaves only large results unfilled, unless it is told to leave all."""
    with tuned(**({"fewest_postponed_bytes": 0} if request.param == "postponed" else {})):
        yield


def ids(limit, *shape, seed=0):
    """Skewed, so that some rows have several runs of terms."""
    return (np.random.default_rng([seed, *shape]).random(shape) ** 4 * limit).astype("int64")


def table(*shape, seed=0, dtype="float32"):
    return rk.Parameter(rk.normal(shape, std=0.3, seed=seed, dtype=dtype))


def trainer(loss_of, shapes, recipe=lambda params: rk.optim.Adagrad(params, 0.1), dtype="float32", max_norm=None):
    """Returns a step, and the parameters that it trains."""
    params = [table(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    optimizer = recipe(params)

    def step(*batch):
        loss, grads = rk.value_and_grad(lambda: loss_of(*params, *batch), params)()
        if max_norm is not None:
            grads, norm = rk.optim.clip_by_global_norm(grads, max_norm)
            loss = loss, norm
        optimizer.step(grads)
        return loss

    return step, params


def check_training(loss_of, shapes, batches, **options):
    (eager, expected), (fn, params) = (trainer(loss_of, shapes, **options) for _ in range(2))
    step = rk.jit(fn)
    for batch in (batches[0], *batches):
        assert_same(step(*map(rk.asarray, batch)), eager(*map(rk.asarray, batch)))
        assert_same(params, expected)
    assert step.traces == 1
    assert "op by op" not in step.explain()


def ten_batches(*limits):
    """Ids of two axes for each limit. Some batches are empty, have ids of several runs, or repeat as steady ids do."""
    shapes = [(40, 6), (1, 1), (0, 3), (3, 300), (40, 6), *[(700, 3)] * 4, (9, 2)]
    return [tuple(ids(limit, *shape, seed=seed) for seed, limit in enumerate(limits)) for shape in shapes]


def replay_bytes(loss_of, shapes, batch, **options):
    """The most memory that a replay takes."""
    step, batch = rk.jit(trainer(loss_of, shapes, **options)[0]), [rk.Tensor(array) for array in batch]
    step(*batch)
    return scratch_bytes(lambda: step(*batch))


def first_call_bytes(setup, call):
    """How far a statement raises the peak of the memory that a new process has touched. `ru_maxrss` would not do, since
    a process inherits that from its parent."""
    if sys.platform != "linux":
        pytest.skip("only Linux has VmHWM")
    script = [
        "import pathlib, re, numpy as np, rowkit as rk",
        "peak = lambda: 1024 * int(re.search(r'VmHWM:\\s*(\\d+)', pathlib.Path('/proc/self/status').read_text())[1])",
        textwrap.dedent(setup),
        f"before = peak(); {call}; print(peak() - before)",
    ]
    return int(run_script("\n".join(script)))


# ---- The spellings ----


def pairs(a, b, a_ids, b_ids):
    return rk.softplus((rk.embedding_lookup(a, a_ids) * rk.embedding_lookup(b, b_ids)).sum(-1)).sum()


def pairs_of_one_table(a, b, a_ids, b_ids):
    return pairs(a, a, a_ids, b_ids)


def pairs_by_subscripts(a, b, a_ids, b_ids):
    return rk.softplus(rk.sum(b[b_ids] * a[a_ids], axis=-1, keepdims=True)).sum()


def pairs_by_means(a, b, a_ids, b_ids):
    return rk.softplus((rk.embedding_lookup(a, a_ids) * rk.embedding_lookup(b, b_ids)).mean(-1)).sum()


def pairs_of_results(a, b, a_ids, b_ids):
    return pairs(rk.tanh(a), a + b, a_ids, b_ids)


def pairs_that_skip(a, b, a_ids, b_ids):
    a_rows, b_rows = rk.embedding_lookup(a, a_ids - 3, bounds="skip"), rk.gather(b, b_ids - 1, bounds="skip")
    return rk.softplus((a_rows * b_rows).sum(-1)).sum()


def ranked_pairs(a, b, a_ids, b_ids):
    return pairs(a, b, a_ids, b_ids) - pairs(a, b, a_ids, b_ids[::-1])


def shared_lookup(a, b, a_ids, b_ids):
    """Bayesian personalised ranking: a user's row is in two dot products."""
    user, liked, other = (
        rk.embedding_lookup(a, a_ids),
        rk.embedding_lookup(b, b_ids),
        rk.embedding_lookup(b, b_ids[::-1]),
    )
    return rk.softplus((user * other).sum(-1) - (user * liked).sum(-1)).sum()


def shared_lookup_of_one_table(a, b, a_ids, b_ids):
    return shared_lookup(a, a, a_ids, b_ids)


def shared_gather(a, b, a_ids, b_ids):
    user = a[a_ids]
    return rk.softplus((user * b[b_ids]).sum(-1) - (user * b[b_ids[::-1]]).sum(-1) * (user * a[b_ids]).sum(-1)).sum()


def pairs_with_a_penalty(a, b, a_ids, b_ids):
    user, item = rk.embedding_lookup(a, a_ids), rk.embedding_lookup(b, b_ids)
    return rk.softplus((user * item).sum(-1)).sum() + (item * item).sum(-1).mean()


def pairs_with_a_whole_penalty(a, b, a_ids, b_ids):
    user, item = rk.embedding_lookup(a, a_ids), rk.embedding_lookup(b, b_ids)
    return rk.softplus((user * item).sum(-1)).sum() + (item * item).sum() / 64


def lookups_that_skip(a, b, a_ids, b_ids):
    user, liked, other = (
        rk.embedding_lookup(x, some - 2, bounds="skip") for x, some in ((a, a_ids), (b, b_ids), (b, b_ids[::-1]))
    )
    return rk.softplus((user * other).sum(-1) - (user * liked).sum(-1)).sum()


def fused_pairs(a, b, a_ids, b_ids):
    return rk.softplus(rk.gather_dot(a, a_ids, b, b_ids)).sum()


def fused_pairs_that_skip(a, b, a_ids, b_ids):
    return rk.softplus(rk.gather_dot(a, a_ids - 3, b, b_ids - 1, bounds="skip")).sum()


def fused_pairs_of_one_table_that_skip(a, b, a_ids, b_ids):
    return fused_pairs_that_skip(a, a, a_ids, b_ids)


def fused_pairs_of_one_table(a, b, a_ids, b_ids):
    return fused_pairs(a, a, a_ids, b_ids)


PAIRS = [
    pairs,
    pairs_of_one_table,
    pairs_by_subscripts,
    pairs_by_means,
    pairs_of_results,
    pairs_that_skip,
    ranked_pairs,
    shared_lookup,
    shared_lookup_of_one_table,
    shared_gather,
    pairs_with_a_penalty,
    pairs_with_a_whole_penalty,
    lookups_that_skip,
    fused_pairs,
    fused_pairs_of_one_table,
    fused_pairs_that_skip,
    fused_pairs_of_one_table_that_skip,
]
ID_SHAPES = [
    ((40, 1), (40, 6)),
    ((300, 2), (300, 2)),
    ((1, 5), (7, 1)),
    ((1, 1), (1, 1)),
    ((3, 300), (3, 1)),
    ((0, 1), (0, 3)),
]


def layer(x, w, source, target):
    return rk.square(rk.segment_reduce(rk.gather(x, source) * w[source][..., None], target, 50)).sum()


def layer_of_means(x, w, source, target):
    return rk.square(rk.segment_reduce(x[source], target, 50, reduce="mean")).sum()


def layers_by_index_add(x, w, source, target):
    for _ in range(2):
        x = rk.index_add(x, target, w[target][..., None] * rk.embedding_lookup(x, source))
    return rk.square(x).sum()


def layer_by_scatter(x, w, source, target):
    return rk.square(rk.scatter(rk.zeros_like(x), target, x[source] * 0.5, reduce="sum")).sum()


def layer_of_both_ends(x, w, source, target):
    return rk.square(rk.segment_reduce(x[source] * w[source][..., None] + x[target], target, 50, reduce="mean")).sum()


def layer_of_maxima(x, w, source, target):
    return rk.square(rk.segment_reduce(rk.gather(x, source), target, 50, reduce="max")).sum()


def layer_of_minima_that_skips(x, w, source, target):
    rows = rk.embedding_lookup(x, source - 1, bounds="skip")
    return rk.square(rk.segment_reduce(rows, target - 1, 50, reduce="min", bounds="skip")).sum()


def layer_of_weighted_maxima(x, w, source, target):
    weights = rk.stop_gradient(w)[target][..., None]
    return rk.square(rk.segment_reduce(rk.embedding_lookup(x, source) * weights, target, 50, reduce="max")).sum()


def layer_of_maxima_whose_weights_train(x, w, source, target):
    return rk.square(rk.segment_reduce(x[source] * w[target][..., None], target, 50, reduce="max")).sum()


def layers_of_maxima_and_means(x, w, source, target):
    for _ in range(2):
        rows = x[source]
        x = rk.segment_reduce(rows, target, 50, reduce="max") + rk.segment_reduce(rows, target, 50, reduce="mean")
    return rk.square(x).sum()


def maxima_of_two_lookups(x, w, source, target):
    return layer_of_minima_that_skips(x, w, source, target) + layer_of_weighted_maxima(x, w, target, source)


EXTREMES = [
    layer_of_maxima,
    layer_of_minima_that_skips,
    layer_of_weighted_maxima,
    layer_of_maxima_whose_weights_train,
    layers_of_maxima_and_means,
    maxima_of_two_lookups,
]


def fused_layer(x, w, source, target):
    return rk.square(rk.aggregate(x, rk.Edges(source, target, 50), weights=w[source])).sum()


LAYERS = [layer, layer_of_means, layers_by_index_add, layer_by_scatter, layer_of_both_ends]


def weighted_bags(x, w, bags):
    return rk.square((rk.embedding_lookup(x, bags) * w[bags][..., None]).sum(axis=1)).sum()


def mean_bags(x, w, bags):
    return rk.square(rk.embedding_lookup(x, bags).mean(axis=1)).sum()


def bags_by_columns(x, w, bags):
    return rk.square(rk.embedding_lookup(x, bags).sum(axis=0)).sum()


def weighted_means(x, w, bags):
    return rk.square((rk.embedding_lookup(x, bags) * w[bags][..., None]).mean(axis=1)).sum()


def two_bags_of_one_table(x, w, bags):
    return (rk.embedding_lookup(x, bags).mean(axis=1) * rk.embedding_lookup(x, bags[::-1]).sum(axis=1)).sum()


def bags_with_a_penalty(x, w, bags):
    rows = rk.embedding_lookup(x, bags)
    return rk.square(rows.sum(axis=1)).sum() + (rows * rows).mean()


BAGS = [weighted_bags, mean_bags, bags_by_columns, weighted_means, two_bags_of_one_table, bags_with_a_penalty]
