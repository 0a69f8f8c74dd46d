"""What a replay computes and writes."""

import copy
import gc

import numpy as np
import pytest
from support import Compiled, arrays, assert_holds, assert_rows, assert_same, grad, raises

import rowkit as rk


class Model:
    """A training step that uses lookups, a bag, a dense parameter and a mean over the batch."""

    def __init__(self, optimizer=rk.optim.Adagrad, dtype="float32"):
        self.params = {
            "words": rk.Parameter(rk.normal((50, 17), seed=1, dtype=dtype)),
            "contexts": rk.Parameter(rk.normal((50, 17), seed=2, dtype=dtype)),
            "bias": rk.Parameter(rk.zeros((17,), dtype)),
        }
        self.optimizer = optimizer(self.params, 0.1)

    def loss(self, ids, offsets, labels):
        pooled = rk.embedding_bag(self.params["words"], ids, offsets, mode="mean") + self.params["bias"]
        scores = rk.sum(rk.tanh(pooled) * rk.embedding_lookup(self.params["contexts"], labels), -1)
        return rk.mean(rk.softplus(-scores)) + rk.mean(rk.embedding_lookup(self.params["words"], labels) ** 2)

    def step(self, *batch):
        loss, grads = rk.value_and_grad(self.loss, self.params)(*batch)
        self.optimizer.step(grads)
        return loss

    def state(self):
        return list(self.params.values())


def batch(size):
    rng = np.random.default_rng(size)
    return rng.integers(0, 50, 3 * size), arrays.offsets(rng, 3 * size, size), rng.integers(0, 50, size)


@pytest.mark.parametrize("optimizer", [rk.optim.SGD, rk.optim.Adagrad])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [(8, 8, 1, 17, 0, 9000, 3), (1, 17, 5), (17, 1, 5), (0, 4, 9)], ids=str)
def test_a_training_step_replays_on_batches_of_any_length(optimizer, dtype, sizes):
    eager, compiled = Model(optimizer, dtype), Model(optimizer, dtype)
    step = Compiled(compiled.step)
    for size in sizes:
        assert_same(step(*batch(size)), eager.step(*batch(size)))
        assert_same(compiled.state(), eager.state())
    assert (step.runs, step.step.traces) == (1, 1)


def test_another_lr_reuses_the_graph():
    eager, compiled = Model(), Model()
    step = Compiled(compiled.step)
    for lr in (0.1, 0.03, 0.0, 0.7):
        eager.optimizer.lr = compiled.optimizer.lr = lr
        step(*batch(8))
        eager.step(*batch(8))
    assert_same(compiled.state(), eager.state())
    assert step.runs == 1


def test_eager_steps_and_replays_share_the_optimizer_state():
    eager, mixed = Model(), Model()
    step = rk.jit(mixed.step)
    for size, run in enumerate([mixed.step, step, mixed.step, step, step], 4):
        run(*batch(size))
        eager.step(*batch(size))
    assert_same(mixed.state(), eager.state())


def test_setting_lr_inside_the_function_repeats():
    w = rk.Parameter([0.0])
    optimizer = rk.optim.SGD([w], 1.0)

    @rk.jit
    def step(g):
        optimizer.step([g])
        optimizer.lr = 0.25
        optimizer.step([g])

    step([1.0])
    optimizer.lr = 2.0
    step([1.0])
    assert (w.item(), optimizer.lr) == (-1.25 - 2.25, 0.25)


def test_an_lr_computed_from_the_old_lr_keeps_changing():
    w = rk.Parameter([0.0])
    optimizer = rk.optim.SGD([w], 1.0)

    @rk.jit
    def step(g):
        optimizer.step([g])
        optimizer.lr = optimizer.lr / 2

    for _ in range(3):
        step([1.0])
    assert (w.item(), optimizer.lr) == (-1.75, 0.125)


def test_an_lr_may_be_an_input():
    w = rk.Parameter([0.0])
    optimizer = rk.optim.SGD([w], 1.0)

    @rk.jit
    def step(lr):
        optimizer.lr = lr
        optimizer.step([rk.ones((1,))])

    for lr in (0.5, 0.25, 2.0):
        step(np.float64(lr))
    assert (w.item(), optimizer.lr) == (-2.75, 2.0)


SIZE_DEPENDENT = {
    "mean": lambda x, y: rk.mean(x, 0) * rk.mean(y),
    "broadcast": lambda x, y: x * y,
    "reshape": lambda x, y: rk.reshape(x, (-1,)) * rk.sum(y),
    "slices": lambda x, y: x[::-2, -1:] * y[-1, 0],
    "concat": lambda x, y: rk.square(rk.concat([x, y, x])),
    "max": lambda x, y: rk.max(rk.transpose(x), 1) + rk.max(y),
    "log_softmax": lambda x, y: rk.log_softmax(x + y, 0),
    "where": lambda x, y: rk.where(x > y, x, y),
    "gather": lambda x, y: rk.gather(x, [-1, 0], bounds="signed") * rk.gather(y, [2], bounds="clip"),
    "lookup": lambda x, y: rk.embedding_lookup(x, [0, 3], bounds="skip"),
}


@pytest.mark.parametrize("fn", SIZE_DEPENDENT.values(), ids=SIZE_DEPENDENT)
@pytest.mark.parametrize("order", [1, -1], ids=["same-shapes-first", "broadcast-first"])
def test_gradient_rules_take_their_sizes_from_the_replay(fn, order):
    def differentiate(x, y):
        return rk.value_and_grad(lambda: rk.sum(rk.tanh(fn(x, y))), [x, y])()

    step = Compiled(differentiate)
    for shapes in [((3, 2), (3, 2)), ((1, 1), (1, 1)), ((1, 5), (4, 5)), ((7, 3), (1, 3))][::order]:
        x, y = (rk.normal(shape, seed=seed) for seed, shape in enumerate(shapes))
        assert_same(step(x, y), differentiate(x, y))
    assert step.runs == 1


def test_a_result_whose_size_depends_on_the_data_compiles():
    step = Compiled(lambda rows: (rows.coalesce() * 2, rk.mean(rows.coalesce().values)))
    for ids, indices, values in (([1, 1], [1], [4]), ([2, 0], [0, 2], [2, 2]), ([3, 3, 3, 0], [0, 3], [2, 6])):
        rows, mean = step(rk.RowTensor(ids, rk.ones((len(ids),)), (4,)))
        assert_rows(rows, indices, values)
        assert_holds(mean, np.mean(values) / 2)
    assert step.runs == 1


def test_a_row_tensor_input_may_change_its_dense_shape():
    step = rk.jit(lambda rows: rows.to_dense())
    for n in (2, 4, 3):
        assert_holds(step(rk.RowTensor([1], [5.0], (n,))), [0, 5, 0, 0][:n])


def test_results_stay_valid_after_later_calls():
    step = rk.jit(lambda x: (x * 2 + 1, (x + 1)[1:], rk.zeros((2,))))
    results = [step(rk.full((2**18,), i)) for i in range(4)]
    for i, (whole, view, _) in enumerate(results):
        assert (whole.numpy() == 2 * i + 1).all()
        assert (view.numpy() == i + 1).all()
    assert not np.shares_memory(results[2][2].numpy(), results[3][2].numpy())


def test_results_keep_their_structure():
    step = Compiled(lambda x: {"pair": (x + 1, [x * 2, None]), "name": "text", "count": 3})
    for value in (1.0, 5.0):
        result = step(rk.Tensor([value]))
        first, rest = result["pair"]
        assert (type(result["pair"]), type(rest), result["name"], result["count"]) == (tuple, list, "text", 3)
        assert (first.item(), rest[0].item(), rest[1]) == (value + 1, value * 2, None)
        rest.append("a change that later calls must not see")
    assert (len(step(rk.zeros(1))["pair"][1]), step.runs) == (2, 1)


def test_an_input_a_view_or_a_captured_tensor_may_be_returned():
    captured = rk.zeros((2,))
    step = rk.jit(lambda x: (x, x[1:], captured))
    for _ in range(3):
        x = rk.ones((2,))
        results = step(x)
        assert all(np.shares_memory(a.numpy(), b.numpy()) for a, b in zip(results, (x, x, captured), strict=True))


def test_captured_tensors_are_captured_by_reference():
    tensor, array = rk.Tensor([1.0]), np.array([10], "float32")
    step = Compiled(lambda x: x + tensor * 2 + array)
    assert step([100.0]).item() == 112
    tensor += 1
    array += 10
    assert (step([100.0]).item(), step.runs) == (124, 1)


def test_a_graph_keeps_what_it_captured_alive():
    step = Compiled(lambda ids: rk.gather(np.full(2**18, 3, "float32"), ids))
    step([0])
    gc.collect()
    np.full(2**18, 9, "float32")
    assert_holds(step([5]), [3])
    assert step.runs == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: rk.zeros((2,)),
        lambda: rk.full((2,), 0),
        lambda: rk.Tensor([0.0, 0.0]),
        lambda: rk.asarray([0.0, 0.0]),
        lambda: rk.Tensor(np.zeros(2, "float32")),
        lambda: rk.Parameter([0.0, 0.0]),
    ],
    ids=["zeros", "full", "list", "asarray", "array", "parameter"],
)
def test_tensors_made_inside_are_fresh_on_each_call(make):
    def fn(x):
        total = make()
        total += x
        return total, make()

    step = Compiled(fn)
    for value in (1, 2, 3):
        total, untouched = step(rk.full((2,), value))
        assert (total.tolist(), untouched.tolist()) == ([value] * 2, [0, 0])
        untouched += 7
    assert step.runs == 1


def test_a_seed_may_be_an_input():
    step = Compiled(lambda seed: rk.normal((5,), seed=seed))
    for seed in (1, 2, 1):
        assert_same(step(np.int64(seed)), rk.normal((5,), seed=seed))
    assert step.runs == 1


def test_writes_reach_inputs_and_captured_tensors_once_per_call():
    counter = rk.zeros((2,))

    def fn(x, out):
        x *= 2
        counter[1:] += 1
        rk.gather(x, [1, 0], out=out)

    step = Compiled(fn)
    for calls in (1, 2, 3):
        x, out = np.array([1, calls], "float32"), np.zeros(4, "float32")
        assert step(x, out[::2]) is None
        assert (x.tolist(), out.tolist(), counter.tolist()) == ([2, 2 * calls], [2 * calls, 0, 2, 0], [0, calls])
    assert step.runs == 1


def test_reads_and_writes_keep_their_order():
    def fn(x):
        before, view = x + 0, x[:1]
        x += 1
        between = view * 1
        view *= 10
        return before, between, x + 0

    step = rk.jit(fn)
    for value in (1, 2, 3):
        assert_same(step(rk.full((2,), value)), fn(rk.full((2,), value)))


def test_ids_rewritten_between_two_uses_are_grouped_again():
    def fn(ids, y):
        first = rk.index_add(rk.zeros((4, 2)), ids, y)
        ids += 1
        return first, rk.index_add(rk.zeros((4, 2)), ids, y)

    step, y = rk.jit(fn), rk.normal((3, 2), seed=0)
    for ids in ([0, 1, 1], [2, 0, 2]):
        assert_same(step(rk.Tensor(ids), y), fn(rk.Tensor(ids), y))


@pytest.mark.parametrize("order", [1, -1], ids=["aliased-first", "distinct-first"])
def test_passing_one_tensor_twice_does_not_affect_other_calls(order):
    def fn(a, b):
        a += 1
        return a * 10 + b

    step = rk.jit(fn)
    for aliased in [True, False, True, False][::order]:
        a = rk.Tensor([1.0])
        assert step(a, a if aliased else rk.Tensor([5.0])).item() == (22 if aliased else 25)


@pytest.mark.parametrize("order", [1, -1], ids=["aliased-first", "distinct-first"])
def test_passing_a_captured_tensor_does_not_affect_other_calls(order):
    w = rk.Tensor([3.0])
    step = rk.jit(lambda x: x * 10 + w)
    for x, want in [(w, 33), (rk.Tensor([1.0]), 13)][::order] * 2:
        assert step(x).item() == want


@pytest.mark.parametrize("order", [1, -1], ids=["aliased-first", "distinct-first"])
@pytest.mark.parametrize("captured", [True, False], ids=["captured", "passed"])
def test_gradients_follow_the_aliasing_of_each_call(order, captured):
    w = rk.Tensor([3.0])

    def fn(x, y=w):
        return grad(lambda: rk.sum(x * y), y)

    step = rk.jit(fn)
    for x, want in [(w, 6), (rk.Tensor([5.0]), 5)][::order] * 2:
        assert (step(x) if captured else step(x, w)).item() == want


@pytest.mark.parametrize(
    ("ids", "y", "error"),
    [([0, 9], [1.0, 1.0], IndexError), ([0, 1], [1.0, 1.0, 1.0], ValueError)],
    ids=["id", "shape"],
)
def test_a_failed_replay_raises_the_eager_error_after_the_earlier_writes(ids, y, error):
    def fn(state, ids, y):
        state[0] += 1
        middle = state[1]
        rk.index_add(middle, ids, y, out=middle)
        state[2] += 1

    step, state = Compiled(fn), rk.zeros((3, 2))
    step(state, [0, 1], [1.0, 1.0])
    with pytest.raises(error) as eager:
        fn(rk.zeros((3, 2)), ids, y)
    with pytest.raises(error) as replayed:
        step(state, ids, y)
    assert str(replayed.value) == str(eager.value)
    assert_holds(state, [[2, 2], [1, 1], [1, 1]])
    step(state, [0, 1], [1.0, 1.0])
    assert_holds(state, [[3, 3], [2, 2], [2, 2]])
    assert step.runs == 1


def test_a_replay_keeps_the_checks_of_results_that_nothing_uses():
    def fn(x, ids, other):
        rk.gather(x, ids)
        rk.maximum(x, other)
        return rk.exp(x)

    step = rk.jit(fn)
    step([1.0, 2.0], [0], [1.0, 2.0])
    with raises(IndexError, "gather"):
        step([1.0, 2.0], [2], [1.0, 2.0])
    with raises(ValueError):
        step([1.0, 2.0], [0], [1.0, 2.0, 3.0])


def test_a_replay_refuses_to_write_to_a_read_only_input():
    step, frozen = rk.jit(lambda x: x.__iadd__(1)), np.zeros(2, "float32")
    frozen.flags.writeable = False
    step(rk.zeros((2,)))
    with raises(ValueError, "read-only"):
        step(frozen)
    assert not frozen.any()


def test_a_replayed_step_checks_every_gradient_before_it_writes():
    params = [rk.Parameter([0.0]), rk.Parameter([0.0])]
    step = rk.jit(rk.optim.SGD(params, 1.0).step)
    step([rk.RowTensor([0], [1.0], (1,)), rk.RowTensor([0], [1.0], (1,))])
    with raises(IndexError):
        step([rk.RowTensor([0], [1.0], (1,)), rk.RowTensor([1], [1.0], (1,))])
    assert [w.item() for w in params] == [-1, -1]


def test_a_first_call_that_fails_leaves_no_partial_graph():
    step = Compiled(lambda x, ids: rk.gather(x + 1, ids) * 2)
    with raises(IndexError):
        step([1.0], [1])
    assert [step([value], [0]).item() for value in (1.0, 2.0)] == [4, 6]
    assert step.runs == 2


def test_a_compiled_function_runs_inline_under_a_gradient():
    x, inner = rk.Tensor([3.0]), Compiled(lambda a: rk.sum(a * a))
    inner(x)
    assert_holds(grad(inner, x, x), [6])
    assert_holds(rk.vjp(inner, x, x)[1](rk.Tensor(2.0)), [12])
    assert inner.runs == 3


def test_a_compiled_function_runs_inline_under_another():
    inner = Compiled(lambda x: x * 2)
    inner(rk.zeros(1))
    outer = Compiled(lambda x: inner(x) + 1)
    assert [outer(rk.Tensor([value])).item() for value in (1.0, 2.0)] == [3, 5]
    assert (inner.runs, outer.runs) == (2, 1)


def test_explain_lists_the_nodes():
    step = rk.jit(Model().step)
    assert isinstance(step.explain(), str)
    step(*batch(4))
    assert [op for op in ("embedding_bag", "tanh", "softplus", "adagrad") if op not in step.explain().lower()] == []


def test_a_numpy_integer_indexes_and_raises_as_it_does_eagerly():
    def fn(x, i):
        row = x[i]
        row += 1
        x[i, 0] = 5
        return x**i

    step = rk.jit(fn)
    for i in map(np.int64, (2, 1)):
        assert_same(step(rk.ones((3, 2), "int32"), i), fn(rk.ones((3, 2), "int32"), i))


def test_a_list_may_be_a_shape():
    step = rk.jit(rk.reshape)
    assert [step([1, 2, 3, 4], shape).shape for shape in ([2, 2], [4, 1])] == [(2, 2), (4, 1)]


def test_a_copy_of_a_compiled_function_records_for_itself():
    step = rk.jit(lambda x: x + 1)
    step([1])
    duplicate = copy.deepcopy(step)
    assert (duplicate.traces, duplicate([2]).item()) == (0, 3)


def deduplicated_lookup(table, ids):
    distinct, inverse = rk.unique(ids, return_inverse=True)
    return rk.value_and_grad(
        lambda: rk.square(rk.gather(rk.embedding_lookup(table, distinct), inverse)).mean(), table
    )()


def messages(reduce):
    def loss(table, ids):
        return rk.square(rk.segment_reduce(rk.gather(table, 8 - ids), ids, 9, reduce=reduce)).mean()

    return lambda table, ids: rk.value_and_grad(loss, table)(table, ids)


def scattered(reduce):
    def loss(table, ids):
        return rk.scatter(table, ids, rk.tanh(rk.gather(table, 8 - ids)), reduce=reduce).mean()

    return lambda table, ids: rk.value_and_grad(loss, table)(table, ids)


def assigned(table, ids):
    def loss():
        t = table * 2
        t[ids] = table[0]
        return rk.square(t).sum()

    return rk.value_and_grad(loss, table)()


SIZED_BY_IDS = {
    "unique": lambda table, ids: rk.unique(ids, return_inverse=True, return_counts=True),
    "unique-in-order": lambda table, ids: rk.unique(table[ids], return_counts=True, sorted=False),
    "unique-then-mean": lambda table, ids: table[rk.unique(ids)].mean(0),
    "unique-then-lookup": deduplicated_lookup,
    "gather_elements": lambda table, ids: grad(lambda: rk.gather_elements(table, ids).mean(), table),
    "gather_nd": lambda table, ids: grad(lambda: rk.gather_nd(table, ids, bounds="skip").mean(), table),
    "scatter_nd": lambda table, ids: rk.scatter_nd(
        table, ids, rk.gather_nd(table, 8 - ids, bounds="clip"), bounds="skip"
    ),
    "assignment": assigned,
    **{f"segment-{reduce}": messages(reduce) for reduce in ("sum", "mean", "min", "max")},
    **{f"scatter-{reduce}": scattered(reduce) for reduce in ("set", "sum", "prod", "min", "max")},
}


@pytest.mark.parametrize("fn", SIZED_BY_IDS.values(), ids=SIZED_BY_IDS)
@pytest.mark.parametrize("sizes", [(1, 7, 0, 2000, 3), (0, 5, 1)], ids=str)
def test_the_indexing_family_replays_on_batches_of_any_length(fn, sizes):
    step, table, rng = Compiled(fn), rk.normal((9, 5), seed=0), np.random.default_rng(0)
    for size in sizes:
        ids = rk.asarray(rng.integers(0, 9, (size, 2)))
        assert_same(step(table, ids), fn(table, ids))
    assert step.runs == 1, step.step.explain()


def test_reading_the_length_of_unique_never_gives_a_stale_one():
    step = rk.jit(lambda ids: rk.ones(len(rk.unique(ids))))
    assert [step(ids).shape for ids in ([1, 1, 2], [1, 2, 3], [4, 4, 4])] == [(2,), (3,), (1,)]
