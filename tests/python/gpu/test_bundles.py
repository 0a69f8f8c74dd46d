"""Kernels that share launches give the bits and the errors of kernels that are launched one by one."""

import threading

import numpy as np
import pytest
from support import assert_same, raises
from support.devices import GPU, control, failing_allocations, needs_stand_in

import rowkit as rk

SHAPES = [(50, 8), (3, 8), (700, 4), (50, 8), (1, 3), (9, 8)]
MODES = ["sum", "mean", "sum", "max", "sqrtn", "sum"]


def batch_of(seed, device, size=40):
    """Each table's ids and offsets. The first table has a bag of several runs, and the last has no ids."""
    rng, batch = np.random.default_rng(seed), []
    for number, (rows, _) in enumerate(SHAPES):
        lengths = rng.integers(0, 6, size) * (number < 5)
        lengths[0] += 600 * (number == 0)
        batch.append(
            [
                rk.Tensor(part, device=device)
                for part in (rng.integers(0, rows, lengths.sum()), np.r_[0, lengths.cumsum()])
            ]
        )
    return batch


def one_by_one(tables, batch):
    pooled = [rk.embedding_bag(x, *own, mode=mode) for x, own, mode in zip(tables, batch, MODES, strict=True)]
    return rk.concat(pooled, axis=1)


def together(tables, batch):
    ids, offsets = zip(*batch, strict=True)
    return rk.embedding_features(tables, ids, offsets=offsets, modes=MODES)


def trainer(read, device, compile=lambda fn: fn):
    tables = [rk.Parameter(rk.normal(shape, seed=seed, device=device)) for seed, shape in enumerate(SHAPES)]
    optimizer = rk.optim.Adam(tables, 0.1)

    def step(batch):
        loss, grads = rk.value_and_grad(lambda: rk.tanh(read(tables, batch)).sum(), tables)()
        optimizer.step(grads)
        return loss

    return compile(step), tables


STEPS = [(one_by_one, rk.jit), (together, rk.jit), (together, lambda fn: fn)]


@pytest.mark.parametrize(("read", "compile"), STEPS)
def test_steps_have_the_bits_of_the_host(read, compile):
    (step, tables), (on_host, expected) = trainer(read, GPU, compile), trainer(one_by_one, "cpu")
    for seed, size in enumerate((40, 40, 1, 300)):
        assert_same(step(batch_of(seed, GPU, size)), on_host(batch_of(seed, "cpu", size)))
        assert_same(tables, expected)


@pytest.mark.parametrize(("read", "compile"), STEPS)
def test_the_first_bad_input_is_reported_and_nothing_is_written(read, compile):
    step, tables = trainer(read, GPU, compile)
    step(batch_of(0, GPU))
    before, batch = [table.copy() for table in tables], batch_of(1, GPU)
    place = ["feature 2"] if read is together else []
    batch[4][1][3] = 999
    batch[2][0][5] = 700
    with raises(IndexError, *place, "ids[5] is 700"):
        step(batch)
    batch[2][0][5] = 0
    with raises(ValueError, "offsets[3] is 999"):
        step(batch)
    assert_same([table.copy() for table in tables], before)


@needs_stand_in
@pytest.mark.parametrize(("read", "compile"), STEPS)
def test_a_step_that_runs_out_of_memory_writes_nothing(read, compile):
    (step, tables), (on_host, expected) = trainer(read, GPU, compile), trainer(one_by_one, "cpu")
    batch = batch_of(0, GPU)
    step(batch)
    on_host(batch_of(0, "cpu"))
    blocks, successes = control("count_blocks")(0), 0
    while True:
        try:
            with failing_allocations(successes):
                step(batch)
            break
        except MemoryError:
            assert_same(tables, expected)
            successes += 1
    on_host(batch_of(0, "cpu"))
    assert_same(tables, expected)
    assert successes > 20
    assert control("count_blocks")(0) <= blocks


def test_a_bad_id_on_the_gpu_keeps_every_thread_from_updating_the_hosts_parameters():
    table, params = rk.ones((4, 2), device=GPU), [rk.Parameter(rk.zeros(20_000)) for _ in range(16)]
    optimizer, grads = rk.optim.SGD(params, 1.0), [rk.ones(20_000)] * 16
    step = rk.jit(lambda ids: (rk.embedding_lookup(table, ids), optimizer.step(grads))[0])
    step(rk.Tensor([0], device=GPU))
    for _ in range(200):
        with raises(IndexError, "is 4"):
            step(rk.Tensor([4], device=GPU))
    assert [param.max().item() + param.mean().item() for param in params] == [-2] * 16


def test_threads_that_share_a_gpu_flush_each_others_bundles():
    wrong = []

    def work():
        (step, tables), (on_host, expected) = trainer(one_by_one, GPU, rk.jit), trainer(one_by_one, "cpu")
        for seed in range(15):
            step(batch_of(seed, GPU))
            on_host(batch_of(seed, "cpu"))
        wrong.extend(not np.array_equal(got.numpy(), want.numpy()) for got, want in zip(tables, expected, strict=True))

    workers = [threading.Thread(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert wrong == [False] * 3 * len(SHAPES)
