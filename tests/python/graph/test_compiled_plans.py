"""What a graph drops, shares and fuses. Every plan must give the bits and the errors of the eager calls."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, grad, raises, threads
from support.optimizers import RECIPES

import rowkit as rk


def values(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ids(limit, *shape, seed=0):
    """Skewed, so that some rows have several runs of terms."""
    return (np.random.default_rng([seed, *shape]).random(shape) ** 4 * limit).astype("int64")


def replayed(fn, *calls):
    """Checks each call against the eager one, and gives the explanation."""
    step = rk.jit(fn)
    for arguments in (calls[0], *calls):
        assert_same(step(*map(rk.asarray, arguments)), fn(*map(rk.asarray, arguments)))
    assert step.traces == 1
    return step.explain()


def trained(make_step, *calls):
    """The same for a step that writes. `make_step` gives a new step, and the tensors that it changes."""
    (eager, expected), (fn, written) = make_step(), make_step()
    step = rk.jit(fn)
    for arguments in (calls[0], *calls):
        step(*arguments)
        eager(*map(rk.asarray, arguments))
        assert_same(written, expected)
    assert step.traces == 1
    return step.explain()


def lines(explanation, phrase):
    return [line for line in explanation.splitlines() if phrase in line]


def peak_bytes(work):
    rk.empty_cache()
    before = rk.memory_stats()["allocated_bytes"]
    work()
    return rk.memory_stats()["peak_bytes"] - before


# ---- Dead nodes ----


def test_what_nothing_reads_is_not_computed():
    def fn(x):
        rk.exp(rk.transpose(rk.concat([x, x]))[::2] * 2).max()
        return x[0]

    x = values(1000, 1000)
    assert len(lines(replayed(fn, (x,), (values(3, 2),)), "dropped")) == 4
    step = rk.jit(fn)
    step(x)
    assert peak_bytes(lambda: step(x)) < 10_000


def test_a_loss_that_is_not_returned_still_gives_its_shapes_to_the_gradient():
    def fn(x, y):
        return grad(lambda: rk.mean(rk.square(x - y)), x)

    assert len(lines(replayed(fn, (values(5, 3), values(3)), (values(9, 2), values(1))), "dropped")) == 2


@pytest.mark.parametrize(
    ("dead", "error", "phrase"),
    [
        (lambda x, y: x + y, ValueError, "broadcast"),
        (lambda x, y: (y * y)[2], IndexError, "index is 2"),
        (lambda x, y: rk.gather(y * y, [2]), IndexError, "ids[0] is 2"),
        (lambda x, y: rk.reshape(y, (3, 1)), ValueError, "reshape"),
    ],
)
def test_a_dead_node_keeps_its_checks_ahead_of_later_writes(dead, error, phrase):
    total = rk.zeros(3)

    @rk.jit
    def step(x, y):
        dead(x, y)
        total.__iadd__(x)

    step(rk.ones(3), rk.ones(3))
    with raises(error, phrase):
        step(rk.ones(3), rk.ones(2))
    assert total.tolist() == [1, 1, 1]


# ---- Chains ----

CHAINS = {
    "stored": lambda x, y: rk.tanh(x * y + 1) - x / (rk.abs(y) + 2),
    "summed": lambda x, y: rk.sum(rk.softplus(x) * y, -1),
    "summed whole": lambda x, y: rk.sum(rk.square(x - y)),
    "averaged": lambda x, y: rk.mean(rk.maximum(x, y) ** 3, (1, 2), keepdims=True),
    "chosen": lambda x, y: rk.where(x > y, rk.exp(x), y) * (x <= 0),
    "strided": lambda x, y: rk.sum(rk.relu(rk.transpose(x)[::-1]) * 3, 2),
}
# On both sides of a tile, and of a block of the sum.
SHAPES = [(1, 1, 1), (3, 5, 7), (2, 300, 33), (2, 2, 1024), (3, 1, 1025), (1, 3, 4096), (2, 2, 4097), (1, 2, 70_000)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("fn", CHAINS.values(), ids=CHAINS)
def test_a_chain_has_the_bits_of_its_ops(fn, dtype):
    calls = [
        (values(*shape, dtype=dtype), values(*other, dtype=dtype, seed=1))
        for shape in [(4, 3, 2), *SHAPES]
        for other in (shape, (shape[0], 1, shape[2]), (1, shape[1], 1))
    ]
    with threads(3):
        assert lines(replayed(fn, *calls), "fused with")


def test_a_chain_stores_nothing_but_its_result():
    step, x = rk.jit(CHAINS["summed whole"]), values(100, 100, 100)
    step(x, x)
    assert peak_bytes(lambda: step(x, x)) < x.nbytes // 100


def test_a_chain_takes_sizes_that_broadcast_or_are_empty():
    shapes = [((2, 3), (2, 3)), ((1, 3), (5, 3)), ((1, 1), (0, 4)), ((4, 0), (4, 0))]
    calls = [(values(*first), values(*second)) for first, second in shapes]
    assert len(lines(replayed(lambda x, y: rk.sum(rk.exp(x) * y, 1), *calls), "not stored")) == 2


@pytest.mark.parametrize("dtype", ["float16", "int32", "bool"])
def test_results_that_are_rounded_or_wrapped_are_stored(dtype):
    x = (values(50, 3) * 99).astype(dtype)
    assert not lines(replayed(lambda x: rk.sum(x * x * x, 1), (x,)), "fused")
    assert lines(replayed(lambda x, y: rk.sum(x * y * x, 1), (x, values(3))), "fused")


def test_a_long_chain_is_cut():
    def fn(x):
        for _ in range(20):
            x = rk.tanh(x)
        return x

    assert len(lines(replayed(fn, (values(70),)), "fused with")) == 3


def test_a_chain_does_not_read_after_a_write_to_the_same_memory():
    def fn(x, other):
        doubled = x * 2
        other += 1
        return doubled + 1

    step, memory = rk.jit(fn), np.ones(4, "float32")
    step(rk.ones(4), rk.ones(4))
    assert step(memory, memory[::-1]).tolist() == [3] * 4


def test_a_chain_does_not_read_after_a_write_through_a_view():
    def fn(x):
        own = x + 0
        doubled, view = own * 2, own[1:]
        view += 5
        return doubled + 1, own

    replayed(fn, (values(4),))


UNARY = [rk.tanh, rk.square, lambda x: -x, lambda x: x[::-1], lambda x: rk.sum(x, -1, keepdims=True)]
BINARY = [
    lambda x, y: x + y,
    lambda x, y: x * y,
    lambda x, y: rk.where(x < y, x, y),
    lambda x, y: x[0].__iadd__(y[0, 0])[None],
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(UNARY + BINARY), st.integers(1, 4), st.integers(1, 4)), max_size=14))
def test_any_program_replays_like_the_eager_calls(program):
    def fn(x, y):
        made = [x + 0, y + 0, x * y, x - y]
        for op, first, second in program:
            made.append(op(made[-first], made[-second]) if op in BINARY else op(made[-first]))
        return made[-1], made[len(made) // 2]

    replayed(fn, (values(3, 5), values(3, 5, seed=1)), (values(1, 7), values(40, 7)))


# ---- Updates ----

READS = {
    "lookup": lambda table, ids, weights: rk.embedding_lookup(table, ids),
    "bag": lambda table, ids, weights: rk.embedding_bag(table, ids),
    "mean": lambda table, ids, weights: rk.embedding_bag(table, ids, mode="mean", padding_id=1),
    "max": lambda table, ids, weights: rk.embedding_bag(table, ids, mode="max"),
    "weighted": lambda table, ids, weights: rk.embedding_bag(table, ids - 1, weights=weights, bounds="skip"),
}
BATCHES = [(ids(90, length, 6), values(length, 6)) for length in (2, 700, 0, 31)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_an_update_sums_its_gradient_on_the_way(read, recipe, dtype):
    def make_step():
        table = rk.Parameter(rk.asarray(values(90, 19)).astype(dtype))
        optimizer = recipe(table)
        return lambda *batch: optimizer.step(grad(lambda: rk.sum(rk.tanh(read(table, *batch))), table)), table

    explanation = trained(make_step, *BATCHES)
    assert lines(explanation, "fused with the sums")
    assert not lines(explanation, "group_rows")


def test_a_gradient_that_is_also_returned_is_whole():
    table = rk.Parameter(values(90, 4))
    optimizer = rk.optim.SGD(table, 0)

    def fn(ids):
        rows = grad(lambda: rk.sum(rk.embedding_bag(table, ids)), table)
        optimizer.step(rows)
        return rows

    assert not lines(replayed(fn, (ids(90, 5, 3),), (ids(90, 50, 3),)), "fused")


@pytest.mark.parametrize("read", [rk.embedding_lookup, rk.embedding_bag])
def test_a_gradient_is_taken_before_a_write_to_what_it_came_from(read):
    def make_step():
        table = rk.Parameter(values(90, 4))
        optimizer = rk.optim.Adagrad(table, 0.5)

        def step(ids):
            rows, pullback = rk.vjp(lambda: read(table, ids), table)
            upstream = rows * 2
            gradient = pullback(upstream)
            upstream += 1
            optimizer.step(gradient)

        return step, table

    trained(make_step, (ids(90, 5, 3),), (ids(90, 50, 3),))


def test_a_gradient_may_come_from_the_table_that_it_updates():
    def make_step():
        table = rk.Parameter(values(6, 4))
        optimizer = rk.optim.SGD(table, 0.5)
        return lambda ids: optimizer.step(rk.vjp(lambda: rk.embedding_bag(table, ids), table)[1](table)), table

    assert lines(trained(make_step, (ids(6, 6, 3),), (ids(6, 6, 9),)), "fused with the sums")


def test_16_bit_sums_are_rounded_before_the_update():
    def make_step():
        table = rk.Parameter(values(9, 4, dtype="float16"))
        optimizer = rk.optim.SGD(table, 0.5)
        return lambda ids, rows: optimizer.step(rk.RowTensor(ids, rows, (9, 4)).coalesce()), table

    trained(make_step, (ids(9, 200), values(200, 4, dtype="float16")))


def test_a_gradient_for_a_longer_table_is_refused():
    table = rk.Parameter(values(5, 2))
    optimizer = rk.optim.SGD(table, 0.5)
    step = rk.jit(lambda other, ids: optimizer.step(grad(lambda: rk.sum(rk.embedding_bag(other, ids)), other)))
    step(values(5, 2), [[0, 4]])
    before = table.numpy().copy()
    with raises(ValueError, "(5, 2)", "(50, 2)"):
        step(values(50, 2), [[0, 49]])
    assert_same(table, before)


# ---- Groupings ----


def test_tables_with_the_same_ids_share_a_grouping():
    def make_step():
        tables = [rk.Parameter(values(rows, width)) for rows, width in [(90, 8), (90, 1), (200, 3)]]
        optimizer = rk.optim.Adam(tables, 0.1)

        def loss(ids):
            return sum(rk.sum(rk.square(rk.embedding_lookup(table, ids, bounds="signed"))) for table in tables)

        return lambda ids: optimizer.step(grad(loss, tables, ids)), tables

    assert len(lines(trained(make_step, (ids(90, 9) - 5,), (ids(90, 900) - 5,)), "shares grouping 1")) == 3


def test_the_layers_of_a_graph_network_share_their_groupings():
    def loss(nodes, sources, targets):
        for reduce in ("max", "mean"):
            nodes = rk.tanh(rk.segment_reduce(rk.gather(nodes, sources), targets, 40, reduce=reduce))
        return rk.sum(nodes)

    def fn(nodes, *edges):
        return grad(loss, nodes, nodes, *edges)

    calls = [(values(40, 5), ids(40, count), ids(40, count, seed=1)) for count in (10, 3000)]
    explanation = replayed(fn, *calls)
    assert [len(lines(explanation, f"shares grouping {number}")) for number in (1, 2)] == [4, 2]


def test_a_grouping_is_not_shared_across_rules_or_a_write_to_the_ids():
    def fn(rows, ids):
        ids = ids + 0
        made = [rk.segment_reduce(rows, ids, 5, reduce="max", bounds=bounds) for bounds in ("skip", "clip")]
        ids -= 1
        return *made, rk.segment_reduce(rows, ids, 5, reduce="max", bounds="clip")

    assert not lines(replayed(fn, (values(50, 2), ids(9, 50))), "shares")


# ---- Many tables ----


def many_tables():
    tables = [rk.Parameter(values(10 + 400 * index, 16)) for index in range(7)]
    optimizer = rk.optim.Adagrad(tables, 0.1, rowwise=True)

    def loss(batches):
        return rk.sum(rk.tanh(rk.concat([rk.embedding_bag(*pair) for pair in zip(tables, batches, strict=True)])))

    return lambda *batches: optimizer.step(grad(loss, tables, batches)), tables


def batches(*lengths):
    return [ids(10 + 400 * index, length, 4) for index, length in enumerate(lengths)]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_many_tables_are_read_and_grouped_in_one_job_each(count):
    with threads(count):
        calls = batches(*[2] * 7), batches(*[600] * 7), batches(0, 1, 9_000, 50, 600, 600, 50_000)
        assert len(lines(trained(many_tables, *calls), "one parallel job")) == 2


def test_a_batch_holds_only_so_many_results_at_once():
    tables, picks = [rk.ones((100, 256)) for _ in range(40)], ids(100, 8000)
    step = rk.jit(lambda picks: [rk.embedding_lookup(table, picks).max() for table in tables])
    step(picks)
    with threads(2):
        assert peak_bytes(lambda: step(picks)) < 48 * 2**20


def test_the_first_bad_id_among_many_tables_is_reported():
    fn, tables = many_tables()
    step, batch = rk.jit(fn), batches(*[600] * 7)
    step(*batch)
    before = [table.numpy().copy() for table in tables]
    batch[2][599, 3], batch[5][0, 0] = 77_777, 88_888
    with threads(4), raises(IndexError, "ids[599, 3] is 77777"):
        step(*batch)
    assert_same(tables, before)


def test_a_lookup_waits_for_its_ids_and_for_writes_to_its_table():
    def fn(table, ids):
        table = table + 0
        first = rk.gather(table, ids)
        table += 1
        return first, rk.gather(table, ids), rk.gather(table, ids * 0)

    with threads(2):
        assert not lines(replayed(fn, (values(50, 64), ids(50, 5000))), "one parallel job")


def test_explain_shows_times_only_on_request():
    step = rk.jit(lambda x: rk.exp(x).max())
    step(values(1000))
    step(values(1000))
    assert not lines(step.explain(), " us ")
    step.time_nodes()
    step(values(1000))
    times = [float(line.split()[0]) for line in lines(step.explain(), " us ")]
    assert len(times) == 2
    assert sum(times) > 0
