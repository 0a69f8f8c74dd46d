"""A compiled step does not store picked rows or their products, and still gives the bits and errors of eager calls."""

import threading

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import arrays, assert_same, needs_plain_malloc, raises, run_script, scratch_bytes, tuned
from support.optimizers import RECIPES

import rowkit as rk
from rowkit import _core


@pytest.fixture(autouse=True, params=["stored", "postponed"])
def while_recording(request):
    """The recorded call leaves only large results unfilled, unless it is told to leave all."""
    with tuned(**({"fewest_postponed_bytes": 0} if request.param == "postponed" else {})):
        yield


def ids(limit, *shape, seed=0):
    """Skewed, so that some rows have several runs of terms."""
    return (np.random.default_rng([seed, *shape]).random(shape) ** 4 * limit).astype("int64")


def table(*shape, seed=0, dtype="float32"):
    return rk.Parameter(rk.normal(shape, std=0.3, seed=seed, dtype=dtype))


def trainer(loss_of, shapes, recipe=lambda params: rk.optim.Adagrad(params, 0.1), dtype="float32"):
    """Returns a step, and the parameters that it trains."""
    params = [table(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    optimizer = recipe(params)

    def step(*batch):
        loss, grads = rk.value_and_grad(lambda: loss_of(*params, *batch), params)()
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


def replay_bytes(loss_of, shapes, batch, **options):
    """The most memory that a replay takes."""
    step, batch = rk.jit(trainer(loss_of, shapes, **options)[0]), [rk.Tensor(array) for array in batch]
    step(*batch)
    return scratch_bytes(lambda: step(*batch))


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


def fused_layer(x, w, source, target):
    return rk.square(rk.aggregate(x, rk.Edges(source, target, 50), weights=w[source])).sum()


LAYERS = [layer, layer_of_means, layers_by_index_add, layer_by_scatter, layer_of_both_ends]


def weighted_bags(x, w, bags):
    return rk.square((rk.embedding_lookup(x, bags) * w[bags][..., None]).sum(axis=1)).sum()


def mean_bags(x, w, bags):
    return rk.square(rk.embedding_lookup(x, bags).mean(axis=1)).sum()


def bags_by_columns(x, w, bags):
    return rk.square(rk.embedding_lookup(x, bags).sum(axis=0)).sum()


BAGS = [weighted_bags, mean_bags, bags_by_columns]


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


COUNT, WIDTH = 12_000, 512


@pytest.mark.parametrize("loss_of", PAIRS)
@pytest.mark.parametrize("shapes", [((COUNT, 1), (COUNT, 1)), ((COUNT // 30, 1), (COUNT // 30, 30))], ids=str)
def test_pairs_store_nothing_of_their_size(loss_of, shapes):
    batch = ids(50, *shapes[0]), ids(50, *shapes[1], seed=1)
    assert replay_bytes(loss_of, [(50, WIDTH)] * 2, batch) < COUNT * WIDTH * 4 / 3


@pytest.mark.parametrize("loss_of", [pairs, lookups_that_skip, pairs_with_a_whole_penalty])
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


def test_pairs_of_16_bit_rows_store_nothing_of_their_size():
    batch = ids(50, COUNT), ids(50, COUNT, seed=1)
    assert replay_bytes(pairs, [(50, WIDTH)] * 2, batch, dtype="bfloat16") < COUNT * WIDTH * 2 / 3


@pytest.mark.parametrize("loss_of", BAGS)
def test_plain_bags_store_no_row(loss_of):
    assert replay_bytes(loss_of, [(50, WIDTH), (50,)], (ids(50, COUNT // 100, 100),)) < COUNT * WIDTH * 4 / 4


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
def test_a_sum_of_rows_that_a_write_forces_into_memory_keeps_its_bits(dtype):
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


def test_a_mapped_table_gives_the_same(tmp_path):
    x = table(50, 8)
    rk.save(tmp_path / "x", {"x": x})
    step, batch = rk.jit(pairs), (ids(50, 9, 1), ids(50, 9, 4))
    for a in (x, rk.load(tmp_path / "x", mmap=True)["x"], rk.transpose(rk.transpose(x).copy())):
        for _ in range(2):
            assert_same(step(a, a, *batch), pairs(x, x, *batch))


# ---- The recorded call ----


@needs_plain_malloc
def test_the_first_call_touches_no_memory_for_messages():
    run_script("""
        import resource
        import numpy as np
        import rowkit as rk

        rng = np.random.default_rng(0)
        x, w = rk.normal((1000, 256), seed=0), rk.normal((200_000, 1), seed=1)
        source, target = rng.integers(0, 1000, (2, 200_000))

        def loss():
            h = rk.segment_reduce(x[source] * w, target, 1000)
            return rk.index_add(h, target, rk.embedding_lookup(h, source) * w).sum()

        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        rk.jit(rk.value_and_grad(loss, [x, w]))()
        grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
        assert grown < 200_000 * 256 * 4 / 2, grown
    """)


def on_another_thread(rows):
    result = []
    worker = threading.Thread(target=lambda: result.append(rows + 0))
    worker.start()
    worker.join()
    return result[0]


def written_in_place(rows):
    rows += 1
    return rows


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: rows,
        lambda rows: rows[3:, ::2],
        lambda rows: rk.Tensor(rows.numpy()),
        lambda rows: rk.Tensor(rows.tolist()),
        lambda rows: rk.from_dlpack(rows).copy(),
        lambda rows: rk.exp(rows),
        lambda rows: rows * rows,
        lambda rows: rows.sum(),
        lambda rows: rk.segment_reduce(rows, np.arange(40) % 3, 3, reduce="std"),
        lambda rows: rk.index_add(rows, np.arange(40), rows, out=rows),
        on_another_thread,
        written_in_place,
    ],
)
@pytest.mark.parametrize("scaled", [False, True])
def test_any_use_of_rows_in_a_recording_sees_them_as_they_were_picked(use, scaled):
    def fn(x, w):
        rows = x[ids(5, 40)] * w if scaled else x[ids(5, 40)]
        x.numpy()[:], w[...] = 0, 0
        return use(rows)

    graph = _core.begin_graph((), lambda: None, (), (), ())[0]
    got = fn(table(5, 8), table(40, 1))
    graph.abandon()
    assert_same(got, fn(table(5, 8), table(40, 1)))


# ---- Ids that stay the same ----


def propagation(wrap, count=5000):
    """A compiled layer over captured edges and weights, its plain form, and those three."""
    x = table(50, 8)
    captured = [wrap(array) for array in (ids(50, count), ids(50, count, seed=1), np.ones((count, 1), "float32"))]
    source, target, weights = captured

    def fn():
        return rk.value_and_grad(
            lambda: rk.square(rk.segment_reduce(rk.gather(x, source) * weights, target, 50)).sum(), x
        )()

    return rk.jit(fn), fn, captured


def test_steady_ids_are_sorted_once():
    step, _, _ = propagation(rk.Tensor, 50_000)
    for _ in range(3):
        step()
    assert scratch_bytes(step) < 50_000 * 4


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("way", ["op", "export", "array"])
def test_a_change_to_steady_ids_is_seen(which, way):
    step, fn, captured = propagation(np.array if way == "array" else rk.Tensor)
    for position in (1, 2501, 4998):
        for _ in range(4):
            assert_same(step(), fn())
        written = captured[which].numpy() if way == "export" else captured[which]
        written[position] = 49
    assert_same(step(), fn())
    assert step.traces == 1


def test_ids_that_the_step_writes_through_another_wrapper_are_seen():
    array, y = ids(9, 100), table(100, 200)
    first, second = rk.asarray(array), rk.asarray(array)

    def fn(value):
        second[7] = 0
        before = rk.segment_reduce(y, first, 9, reduce="max")
        second[7] = value
        return before, rk.segment_reduce(y, first, 9, reduce="mean")

    step = rk.jit(fn)
    with tuned(fewest_steady_ids=1):
        for value in (0, 0, 0, 0, 8, 8, 0):
            assert_same(step(np.int64(value)), fn(np.int64(value)))


def test_large_numpy_edges_are_replayed_and_a_change_to_them_is_seen():
    x, source, target, weights = table(50, 64), ids(50, 80_000), ids(50, 80_000, seed=1), np.ones(80_000, "float32")

    def fn():
        return rk.segment_reduce(x[source] * weights[:, None], target, 50)

    step = rk.jit(fn)
    for changed in (source, weights, target):
        for _ in range(4):
            assert_same(step(), fn())
        changed[777] = 49
    assert_same(step(), fn())
    assert "not stored" in step.explain()


def test_a_change_to_large_strided_records_is_seen():
    padded = np.dtype([("flag", "int8"), ("scale", "float64")], align=True)
    records, x = np.full(40_000 * padded.itemsize, 1, "uint8").view(padded)[::2], rk.ones((4000, 256))
    step = rk.jit(lambda: rk.max(x * float(records["flag"].max())))
    assert [step().item(), step().item(), step.traces] == [1, 1, 1]
    assert "op by op" not in step.explain()
    records["flag"][777] = 5
    assert step().item() == 5


def test_old_copies_of_a_large_numpy_array_are_not_kept():
    weights, x = np.ones(100_000, "float32"), rk.ones((4000, 256))
    step = rk.jit(lambda: x * float(weights.max()))
    for value in range(2, 6):
        weights[0] = value
        assert step().max().item() == value
    assert (step.traces, step.explain().count("graph "), "op by op" in step.explain()) == (4, 1, False)


def test_threads_share_a_graph_with_steady_ids():
    x = table(50, 8)

    def fn(source, target):
        return rk.segment_reduce(x[source], target, 50)

    step, wrong = rk.jit(fn), []

    def work(seed):
        batch = ids(50, 5000, seed=seed % 2), ids(50, 5000, seed=seed)
        expected = fn(*batch).numpy()
        wrong.extend(seed for _ in range(100) if not np.array_equal(step(*batch).numpy(), expected))

    workers = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not wrong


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
