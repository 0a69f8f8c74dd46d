"""How many kernels, fills and copies a step queues on a GPU."""

import numpy as np
import pytest
from support import assert_same, raises
from support.devices import GPU, count_launches, count_waits, needs_stand_in

import rowkit as rk

pytestmark = needs_stand_in


def bags(rng, num_rows, num_bags):
    offsets = np.r_[0, np.cumsum(rng.integers(0, 8, num_bags))]
    return rk.Tensor(rng.integers(0, num_rows, offsets[-1]), device=GPU), rk.Tensor(offsets, device=GPU)


def launches_of_a_step(shapes, num_bags, mode="sum", rule=rk.optim.Adagrad, padding_id=None, weighted=False, **options):
    """A replay of bags, their backward pass from given gradients, and an update, on a batch that it has not seen."""
    rng = np.random.default_rng(0)
    tables = [rk.Parameter(rk.zeros(shape, device=GPU)) for shape in shapes]
    douts = [rk.ones((num_bags, width), device=GPU) for _, width in shapes]
    optimizer = rule(tables, 0.1, **options)

    def bag(table, ids, offsets, weights):
        return rk.embedding_bag(table, ids, offsets, mode=mode, padding_id=padding_id, weights=weights)

    def feature(num_rows):
        ids, offsets = bags(rng, num_rows, num_bags)
        return ids, offsets, rk.ones(ids.shape, device=GPU) if weighted else None

    @rk.jit
    def step(batch):
        sums, pullback = rk.vjp(lambda: [bag(x, *own) for x, own in zip(tables, batch, strict=True)], tables)
        optimizer.step(pullback(douts))
        return sums

    return [count_launches(step, [feature(rows) for rows, _ in shapes]) for _ in range(3)][-1]


@pytest.mark.parametrize("rowwise", [False, True])
def test_a_compiled_step_takes_as_many_launches_for_ten_times_the_tables(rowwise):
    few, many = (
        launches_of_a_step([(500_000 // count + i, 4 << i % 2) for i in range(count)], 100, rowwise=rowwise)
        for count in (26, 260)
    )
    assert few == many <= 24


@pytest.mark.parametrize("rowwise", [False, True])
@pytest.mark.parametrize("has_bags", [False, True])
def test_the_calls_of_a_collections_step_take_few_launches_and_two_waits(has_bags, rowwise):
    """These are the calls that `rowkit.torch` makes for an EmbeddingCollection and its optimizer."""
    rng, shapes = np.random.default_rng(0), [(100_000 + i, 4 << i % 2) for i in range(26)]
    tables = [rk.zeros(shape, device=GPU) for shape in shapes]
    sums = [rk.zeros(shape[:1] if rowwise else shape, device=GPU) for shape in shapes]
    dout = rk.ones((300, sum(width for _, width in shapes)), device=GPU)
    ids, options = rk.Tensor(rng.integers(0, 100_000, (300, 26)), device=GPU), {}
    if has_bags:
        ids, offsets = zip(*(bags(rng, 100_000, 300) for _ in shapes), strict=True)
        options = {"offsets": offsets, "modes": ["sum"] * 26}

    def step():
        rk.embedding_features(tables, ids, **options)
        grads = rk.embedding_features_backward(dout, shapes, ids, **options)
        rk.optim.update("adagrad", tables, grads, [sums], lr=0.1, rowwise=rowwise, coalesced=True, bounds="clip")

    step()
    assert count_launches(step) <= 40
    assert count_waits(step) == 2


@pytest.mark.parametrize("bounds", ["raise", "clip", "skip"])
def test_coalesced_gradients_give_the_same_step_without_a_sort(bounds):
    table, expected = rk.ones((9000, 3), device=GPU), rk.ones((9000, 3))
    grad = rk.RowTensor(np.arange(0, 9000, 2), rk.normal((4500, 3), seed=0), (9000, 3))
    rk.optim.update("sgd", [table], [grad.to(GPU)], lr=0.5, coalesced=True, bounds=bounds)
    rk.optim.update("sgd", [expected], [grad], lr=0.5)
    assert_same(table, expected)
    with raises(IndexError, "is 9000"):
        rk.optim.update("sgd", [table], [rk.RowTensor([1, 9000], table[:2], (9000, 3))], lr=0.5, coalesced=True)
    assert_same(table, expected)


@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit])
def test_only_the_gradients_without_a_promise_are_sorted(wrap):
    """One block sorts a few ids in one launch, but 9,000 take several."""
    tables, expected = ([rk.ones((9000, 3), device=device) for _ in range(2)] for device in (GPU, "cpu"))
    values = rk.normal((9000, 3), seed=0)
    grads = [rk.RowTensor(ids, values[: len(ids)], (9000, 3)) for ids in (np.arange(9000), [7, 2, 7])]

    def launches(coalesced):
        step = wrap(lambda grads: rk.optim.update("adam", tables, grads, states, lr=0.5, coalesced=coalesced))
        return [count_launches(step, [grad.to(GPU) for grad in grads]) for _ in range(2)][-1]

    states, host_states = ([[x * 0 for x in each] for _ in range(2)] for each in (tables, expected))
    assert launches([True, False]) < launches([False, False]) == launches(False)
    for _ in range(6):
        rk.optim.update("adam", expected, grads, host_states, lr=0.5)
    bad = rk.RowTensor([7, 9000], values[:2], (9000, 3))
    for coalesced in [True, False], [False, True]:
        with raises(IndexError, "is 9000"):
            rk.optim.update("sgd", tables, [grads[0].to(GPU), bad.to(GPU)], lr=0.5, coalesced=coalesced)
    with raises(ValueError, "coalesced must have 2 items"):
        rk.optim.update("sgd", tables, [None, None], lr=0.5, coalesced=[True])
    for table, want in zip(tables, expected, strict=True):
        assert_same(table, want)


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("padding_id", [None, 3])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("dtype", "id_dtype"), [("float32", "int64"), ("float16", "int32")])
def test_a_bag_takes_one_launch_or_three_if_it_must_check_before_it_writes(
    mode, padding_id, is_weighted, dtype, id_dtype
):
    table, out = rk.zeros((1000, 8), dtype, GPU), rk.zeros((300, 8), dtype, GPU)
    ids, offsets = (x.astype(id_dtype) for x in bags(np.random.default_rng(0), 1000, 300))
    weights = rk.ones(ids.shape, device=GPU) if is_weighted else None

    def bag(out):
        rk.embedding_bag(table, ids, offsets, mode=mode, padding_id=padding_id, weights=weights, out=out)

    bag(None)
    assert (count_launches(bag, None), count_launches(bag, out)) == (1, 3)


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn", "max"])
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (rk.optim.SGD, {}),
        (rk.optim.SGD, {"momentum": 0.9}),
        (rk.optim.Adagrad, {}),
        (rk.optim.Adagrad, {"rowwise": True}),
        (rk.optim.Adam, {}),
        (rk.optim.Adam, {"amsgrad": True}),
        (rk.optim.FTRL, {}),
        (rk.optim.ProximalAdagrad, {}),
    ],
)
def test_a_compiled_step_on_a_million_rows_takes_at_most_18_launches(mode, rule, options):
    assert launches_of_a_step([(1_000_000, 4)], 2000, mode, rule, **options) <= 18


@pytest.mark.parametrize(("mode", "rowwise"), [("sum", True), ("mean", False), ("mean", True), ("max", True)])
def test_a_compiled_step_with_a_padding_id_takes_at_most_18_launches(mode, rowwise):
    assert launches_of_a_step([(1_000_000, 4)], 2000, mode, padding_id=3, rowwise=rowwise) <= 18


@pytest.mark.parametrize(("mode", "padding_id"), [("mean", None), ("sqrtn", None), ("sqrtn", 3)])
def test_a_compiled_step_with_weights_takes_at_most_18_launches(mode, padding_id):
    assert launches_of_a_step([(1_000_000, 4)], 2000, mode, padding_id=padding_id, weighted=True, rowwise=True) <= 18


@pytest.mark.parametrize("lengths", [[0, 3, 0, 0, 900, 1, 0], [1] + [0] * 600, [7] * 100, [300] * 2])
def test_the_launch_that_finds_divisors_also_tells_each_id_its_bag(lengths):
    rng = np.random.default_rng(0)
    ids, offsets = rng.integers(0, 50, sum(lengths)), np.r_[0, np.cumsum(lengths)]
    if len(set(lengths)) == 1:
        ids, offsets = ids.reshape(len(lengths), -1), None
    dout, weights = rk.normal((len(lengths), 3), seed=0), rk.uniform(ids.shape, seed=1)
    actual, expected = (
        rk.embedding_bag_backward(dout.to(device), ids, offsets, num_rows=50, mode="mean", weights=weights.to(device))
        for device in (GPU, "cpu")
    )
    assert_same(actual.to_dense(), expected.to_dense())


def test_the_backward_pass_checks_the_offsets_of_no_bags():
    with raises(ValueError, "offsets[0] is 0"):
        rk.embedding_bag_backward(rk.ones((0, 3), device=GPU), [1, 2], [0], num_rows=50, mode="mean", padding_id=3)


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_the_launches_of_other_modes_do_not_grow_with_the_tables_either(mode):
    assert len({launches_of_a_step([(1000, 4)] * count, 20, mode) for count in (3, 9)}) == 1
