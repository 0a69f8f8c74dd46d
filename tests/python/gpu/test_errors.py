"""A GPU's errors are the CPU's: the same message, nothing written, and the next call works."""

import gc
import threading

import numpy as np
import pytest
from support import assert_same, raises, run_script
from support.devices import GPU, control, failing_allocations, needs_stand_in, needs_two
from support.optimizers import RECIPES, every_recipe, snapshot
from support.training import Trainer, batch

import rowkit as rk

TABLE = np.arange(30, dtype="float32").reshape(10, 3)
GOOD = np.array([[1, 2], [3, 1]])

# Each takes a table that it may write to, and ids.
CALLS = {
    "gather": lambda x, ids: rk.gather(x, ids),
    "gather-out": lambda x, ids: rk.gather(x[5:], ids, out=x[:4].reshape(2, 2, 3)),
    "gather-nothing": lambda x, ids: rk.gather(x[:, :0], ids),
    "gather-batched": lambda x, ids: rk.gather(x.reshape(2, 5, 3), ids, 1, batch_dims=1),
    "signed": lambda x, ids: x[ids],
    "lookup": lambda x, ids: rk.embedding_lookup(x, ids, offset=1, dtype="float16"),
    "bag": lambda x, ids: rk.embedding_bag(x[2:], ids, mode="mean", padding_id=2, out=x[:2]),
    "one_hot": lambda x, ids: rk.one_hot(ids, 5, out=x.reshape(-1)[:20].reshape(2, 2, 5)),
    "index_add": lambda x, ids: rk.index_add(x, ids, [[[1] * 3] * 2] * 2, out=x),
    "index_add-out": lambda x, ids: rk.index_add(x[5:], ids, [[[1] * 3] * 2] * 2, out=x[:5]),
    "coalesce": lambda x, ids: rk.RowTensor(ids.reshape(-1), x[:4], (10, 3)).coalesce(),
    "step": lambda x, ids: rk.optim.Adagrad([x[5:], x[:5]], 1).step(
        [rk.ones_like(x[5:]), rk.RowTensor(ids.reshape(-1), x[:4], (5, 3))]
    ),
    "gather_elements": lambda x, ids: rk.gather_elements(x[5:], ids, out=x[:2, :2]),
    "gather_nd": lambda x, ids: rk.gather_nd(x.reshape(5, 6), ids),
    "scatter": lambda x, ids: rk.scatter(x[5:], ids, [[[1] * 3] * 2] * 2, reduce="min", out=x[:5]),
    "scatter_elements": lambda x, ids: rk.scatter_elements(x, ids, [[2, 3], [4, 5]], reduce="prod", out=x),
    "scatter_nd": lambda x, ids: rk.scatter_nd(x.reshape(5, 6), ids, [-1, -2], out=x.reshape(5, 6)),
    "assignment": lambda x, ids: x.__setitem__(ids, 7),
    "segment_reduce": lambda x, ids: rk.segment_reduce(x[:4].reshape(2, 2, 3), ids, 5, reduce="mean", out=x[5:]),
    "unique": lambda x, ids: rk.gather(x, rk.unique(ids, return_counts=True, sorted=False)[0]),
    "clip": lambda x, ids: rk.optim.clip_by_global_norm([x, rk.RowTensor(ids.reshape(-1), x[:4], (10, 3))], 1),
    "rowwise": lambda x, ids: rk.optim.Adagrad([x[5:], x[:5]], 1, rowwise=True).step(
        [rk.ones_like(x[5:]), rk.RowTensor(ids.reshape(-1), x[:4], (5, 3))]
    ),
    "reductions": lambda x, ids: rk.gather(x, rk.concat([ids] * 50)).reshape(-1).max() + rk.concat([x] * 9).sum(),
}


def message_of(call, *arguments):
    with pytest.raises(IndexError) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("bad", [np.int64(-11), np.int64(11), np.int64(-(2**63)), np.uint64(2**63 + 1), np.int8(99)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_bad_id(name, bad, is_compiled):
    call = rk.jit(CALLS[name]) if is_compiled else CALLS[name]
    good = rk.Tensor(GOOD, bad.dtype)
    ids = np.array([[1, bad], [bad, bad]], bad.dtype)
    call(rk.Tensor(TABLE, device=GPU), good.to(GPU))
    on_gpu, on_cpu = rk.Tensor(TABLE, device=GPU), rk.Tensor(TABLE)
    assert message_of(call, on_gpu, rk.Tensor(ids, device=GPU)) == message_of(CALLS[name], on_cpu, rk.Tensor(ids))
    assert_same(on_gpu, TABLE)
    got, want = call(on_gpu, good.to(GPU)), CALLS[name](on_cpu, good)
    assert_same([on_gpu, [] if got is None else got], [on_cpu, [] if want is None else want])


def test_the_first_of_many_bad_ids_is_named():
    ids = np.zeros(100_000, "int32")
    ids[54_321:] = np.arange(10, 10 + len(ids) - 54_321)
    with raises(IndexError, "ids[54321] is 10"):
        rk.gather(rk.Tensor(TABLE, device=GPU), ids)


@pytest.mark.parametrize("offsets", [[1, 2, 5], [0, 3, 2, 5], [0, 2, 4], [0, 2**40, 5], [0, -(2**40), 5], [0]])
def test_bad_offsets(offsets):
    errors = []
    for device in ("cpu", GPU):
        out = rk.ones((len(offsets) - 1, 3), device=device)
        with pytest.raises(ValueError, match="offsets") as caught:
            rk.embedding_bag(rk.Tensor(TABLE, device=device), [0, 1, 2, 3, 99], offsets, padding_id=1, out=out)
        errors.append(str(caught.value))
        assert_same(out, np.ones(out.shape, "float32"))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("other", ["cpu", GPU, pytest.param("cuda:1", marks=needs_two)])
def test_a_failed_replay_has_made_the_writes_before_the_bad_id_and_none_after(other):
    table, before, after = rk.Tensor(TABLE, device=GPU), rk.zeros(1, device=other), rk.zeros(1, device=other)

    @rk.jit
    def step(first, second):
        before.copy_from(before + 1)
        rows = rk.gather(table, first) + rk.gather(table, second)
        after.copy_from(after + 1)
        return rows

    step([1], [2])
    with raises(IndexError, "is 77"):
        step([1, 77], [88, 2])
    assert (before.item(), after.item(), step.traces) == (2, 1, 1)


@every_recipe
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("other", ["cpu", GPU])
def test_a_step_with_a_bad_gradient_changes_no_state_and_is_not_counted(recipe, is_compiled, other):
    params = [rk.Tensor(TABLE, device=other), rk.Tensor(TABLE, "float16", GPU)]
    optimizer, dense, values = recipe(params), rk.ones((10, 3), device=other), rk.ones((2, 3), device=GPU)

    def update(ids):
        optimizer.step([dense, rk.RowTensor(ids, values, (10, 3))])

    step = rk.jit(update) if is_compiled else update
    for count in (1, 2):
        step(rk.Tensor([1, 2], device=GPU))
        before = snapshot(params, optimizer)
        with raises(IndexError, "is 20"):
            step(rk.Tensor([1, 20], device=GPU))
        assert_same(snapshot(params, optimizer), before)
        assert optimizer.state_dict()["step"].item() == count


@pytest.mark.parametrize("name", RECIPES)
def test_a_whole_step_that_fails_on_a_lookup_leaves_no_trace(name):
    on_cpu, on_gpu = Trainer(name, "float16"), Trainer(name, "float16", GPU)
    step = rk.jit(on_gpu.step)
    for size in (4, 7):
        ids, labels = batch(size)
        assert_same(step(ids, labels), on_cpu.step(ids, labels))
        with raises(IndexError, "embedding_lookup"):
            step(ids, labels + 50)
        assert_same(on_gpu.state(), on_cpu.state())


def test_a_failed_replay_counts_the_steps_before_the_bad_id_and_none_after():
    params = [rk.Tensor(TABLE, device=GPU) for _ in range(3)]
    optimizers, values = [rk.optim.Adam(param) for param in params], rk.ones((1, 3), device=GPU)

    @rk.jit
    def step(*all_ids):
        for optimizer, ids in zip(optimizers, all_ids, strict=True):
            optimizer.step(rk.RowTensor(ids, values, (10, 3)))

    step([0], [0], [0])
    later = [snapshot([params[i]], optimizers[i]) for i in (1, 2)]
    with raises(IndexError, "is 20"):
        step([0], [20], [0])
    assert optimizers[0].state_dict()["step"].item() == 2
    assert_same([snapshot([params[i]], optimizers[i]) for i in (1, 2)], later)


@needs_stand_in
@pytest.mark.parametrize("name", ["rowwise", "adam"])
def test_a_whole_step_that_runs_out_of_memory_leaves_no_trace(name):
    on_cpu, on_gpu = Trainer(name), Trainer(name, device=GPU)
    step = rk.jit(on_gpu.step)
    step(*batch(4))
    on_cpu.step(*batch(4))
    for successes in range(500):
        rk.empty_cache()
        try:
            with failing_allocations(successes):
                step(*batch(5))
            break
        except MemoryError:
            assert_same(on_gpu.state(), on_cpu.state())
    on_cpu.step(*batch(5))
    assert successes > 0
    assert_same(on_gpu.state(), on_cpu.state())


@pytest.mark.parametrize(("source", "target"), [("cpu", GPU), (GPU, "cpu")])
def test_a_snapshot_moves_between_devices(source, target):
    first, second = Trainer("adam", "float16", source, seed=7), Trainer("adam", "float16", target)
    first.step(*batch(4))
    for key, param in second.params.items():
        param.copy_from(first.params[key])
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    assert_same([second.step(*batch(5)), second.state()], [first.step(*batch(5)), first.state()])


def test_a_bad_id_outranks_a_later_error_that_the_host_finds():
    table = rk.Tensor(TABLE, device=GPU)
    step = rk.jit(lambda ids, scale: rk.gather(table, ids) * scale)
    step([1], [1.0])
    with raises(IndexError, "is 77"):
        step([77], [1.0, 2.0])


def test_more_checks_than_there_are_tickets():
    table = rk.Tensor([1, 0], device=GPU)

    @rk.jit
    def chase(ids, last):
        for _ in range(4100):
            ids = rk.gather(table, ids)
        return ids + rk.gather(table, last)

    start = rk.Tensor([0], device=GPU)
    assert [chase(start, [0]).item() for _ in range(2)] == [1, 1]
    with raises(IndexError, "is 2"):
        chase(start, [2])


def test_one_threads_bad_ids_do_not_disturb_another():
    table, outcomes = rk.Tensor(TABLE, device=GPU), []

    def work(last):
        for _ in range(100):
            try:
                outcomes.append((last, rk.gather(table, [0, last])[1, 0].item()))
            except IndexError as error:
                outcomes.append((last, str(error).split()[3]))

    threads = [threading.Thread(target=work, args=(last,)) for last in (1, 50, 2, 60)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(outcomes) == 400
    assert set(outcomes) == {(1, 3), (2, 6), (50, "50,"), (60, "60,")}


def test_running_out_of_memory():
    with raises(MemoryError, "cuda:0", 2**42):
        rk.empty(2**40, device=GPU)
    assert rk.index_add(rk.zeros(2, device=GPU), [1, 1], [1, 2]).tolist() == [0, 3]


@needs_stand_in
@pytest.mark.parametrize("name", CALLS)
def test_each_allocation_may_fail(name):
    ids, want = rk.Tensor(GOOD, device=GPU), rk.Tensor(TABLE)
    CALLS[name](want, rk.Tensor(GOOD))
    CALLS[name](rk.Tensor(TABLE, device=GPU), ids)
    table = rk.Tensor(TABLE, device=GPU)
    gc.collect()
    rk.empty_cache()
    blocks = control("count_blocks")(0)
    for successes in range(100):
        try:
            with failing_allocations(successes):
                CALLS[name](table, ids)
            break
        except MemoryError:
            assert_same(table, TABLE)
        rk.empty_cache()
        assert control("count_blocks")(0) == blocks
    assert 0 < successes < 99 or name == "gather-out"
    assert_same(table, want)


@needs_stand_in
def test_a_failed_allocation_is_tried_again():
    with failing_allocations(0, 1):
        assert rk.RowTensor([1, 0], rk.ones(2, device=GPU), (2,)).coalesce().indices.tolist() == [0, 1]


@needs_stand_in
@pytest.mark.parametrize("successes", range(8))
def test_the_first_use_of_a_device_may_fail(successes):
    script = f"""
        import contextlib, rowkit as rk
        from support import devices
        with contextlib.suppress(MemoryError), devices.failing_allocations({successes}):
            rk.gather(rk.ones(3, device="cuda"), [0, 1])
        print(rk.gather(rk.ones(3, device="cuda"), [0, 1]).tolist())
    """
    assert run_script(script) == "[1.0, 1.0]"
