"""The allocator's statistics, scratch memory, leaks, and tables of more than 2^31 elements."""

import contextlib
import gc

import numpy as np
import pytest
from support import assert_holds, assert_rows, grad

import rowkit as rk

MIB = 2**20


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    rk.empty_cache()


def stat(name):
    return rk.memory_stats()[name]


def test_statistics_follow_a_block_into_the_cache_and_out():
    start = rk.memory_stats()
    assert (start["cached_bytes"], start["peak_bytes"]) == (0, start["allocated_bytes"])
    block = rk.ones((8 * MIB,), "uint8")
    assert 8 * MIB <= stat("allocated_bytes") - start["allocated_bytes"] <= 12 * MIB
    assert stat("system_allocations") == start["system_allocations"] + 1
    del block
    assert stat("allocated_bytes") == start["allocated_bytes"]
    assert stat("cached_bytes") >= 8 * MIB
    assert stat("peak_bytes") >= start["allocated_bytes"] + 8 * MIB
    rk.empty_cache()
    assert (stat("cached_bytes"), stat("peak_bytes")) == (0, start["allocated_bytes"])


def test_emptying_the_cache_spares_live_tensors():
    block = rk.ones((8 * MIB,), "uint8")
    rk.empty_cache()
    assert block.numpy().all()


def test_the_cache_is_bounded():
    for size in range(1, 65):
        rk.empty((size * 16 * MIB,), "uint8")
    assert stat("cached_bytes") < 8192 * MIB


READS = {
    "lookup": rk.embedding_lookup,
    "bag": lambda table, ids: rk.embedding_bag(table, ids, mode="mean"),
    "gather": lambda table, ids: rk.gather(table, ids, sparse_grad=True),
}


def training_step(table, optimizer, read):
    optimizer = optimizer([table], 0.1)

    def step(ids):
        loss, grads = rk.value_and_grad(lambda: rk.sum(rk.square(read(table, ids) - 1)), [table])()
        optimizer.step(grads)
        return loss

    return step


def scratch_bytes(work):
    rk.empty_cache()
    before = stat("allocated_bytes")
    work()
    return stat("peak_bytes") - before


def spread_ids(rows):
    """Ids that span the table, but lie in few enough of its pages to keep a test cheap."""
    return np.random.default_rng(0).integers(-400, 400, (64, 8)) % rows


@pytest.mark.parametrize("optimizer", [rk.optim.SGD, rk.optim.Adagrad])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_the_scratch_of_a_step_follows_the_batch_and_not_the_table(optimizer, read, wrap):
    def scratch(rows):
        step = wrap(training_step(rk.Parameter(rk.zeros((rows, 4)), copy=False), optimizer, read))
        return scratch_bytes(lambda: [step(spread_ids(rows)) for _ in range(2)])

    # One bit for each row of the large table would be 2 MiB.
    assert 0 < scratch(2**24) <= scratch(2**10) + MIB // 4


@pytest.mark.parametrize("shape", [(2**24,), (2**23, 4)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_add_in_place_needs_no_scratch_for_the_table(shape, dtype):
    x, ids = rk.zeros(shape, dtype), spread_ids(shape[0])
    y = rk.ones(ids.shape + shape[1:], dtype)
    assert scratch_bytes(lambda: rk.index_add(x, ids, y, out=x)) < MIB // 2


def test_a_few_rows_of_a_strided_table_cost_no_copy_of_it():
    table = rk.Parameter(rk.zeros((2**20, 8))[:, 2:5], copy=False)
    for read in READS.values():
        step = training_step(table, rk.optim.SGD, read)
        assert scratch_bytes(lambda step=step: step(spread_ids(2**20))) < MIB // 2


@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_a_steady_loop_takes_no_more_memory(wrap):
    step = wrap(training_step(rk.Parameter(rk.zeros((5000, 64))), rk.optim.Adagrad, rk.embedding_lookup))
    ids = np.random.default_rng(0).integers(0, 5000, 20_000)
    for _ in range(3):
        step(ids)
    before = stat("system_allocations"), stat("allocated_bytes")
    for _ in range(5):
        step(ids)
    assert (stat("system_allocations"), stat("allocated_bytes")) == before


def test_failures_and_unused_pullbacks_leak_nothing():
    def work():
        table = rk.Parameter(rk.ones((1000, 16)))
        step = rk.jit(training_step(table, rk.optim.Adagrad, lambda t, ids: rk.gather(rk.exp(t), ids)))
        for ids in ([1000], [0], [1000], [1]):
            with contextlib.suppress(IndexError):
                step(ids)
        rk.vjp(lambda: rk.exp(table) * table, table)
        for bad_call in (
            lambda: rk.embedding_bag(table[:, ::2], [0, 1], [0, 3]),
            lambda: rk.index_add(table, [0, 1000], table[:2], out=table),
            lambda: rk.RowTensor([1000], table[:1], (1000, 16)).coalesce(),
        ):
            with contextlib.suppress(IndexError, ValueError):
                bad_call()

    before = stat("allocated_bytes")
    work()
    gc.collect()
    assert stat("allocated_bytes") == before


def lazy_zeros(shape, dtype):
    try:
        return rk.zeros(shape, dtype)
    except MemoryError:
        pytest.skip("the system will not map a table this large")


@pytest.mark.parametrize(("dtype", "rows"), [("float32", 2**25 + 3), ("int8", 2**26 + 3)])
def test_the_last_row_of_a_huge_table_is_reached_with_int32_ids(dtype, rows):
    table, ids = lazy_zeros((rows, 64), dtype), np.array([rows - 1], "int32")
    row = np.arange(64, dtype=dtype)[None]
    rk.index_add(table, ids, row, out=table)
    assert (table.numpy()[-1] == row).all()
    assert not table.numpy()[:3].any()
    for got in (rk.gather(table, ids), rk.embedding_lookup(table, ids), rk.embedding_bag(table, ids[None]), table[-1:]):
        assert_holds(got, row, dtype)
    assert_rows(rk.vjp(lambda: rk.embedding_bag(table, ids[None]), table)[1](row), [rows - 1], row, dtype)
    assert_holds(rk.gather(table.reshape((-1,)), [rows * 64 - 1]), [63], dtype)


def test_the_last_row_of_a_huge_table_is_trained():
    rows = 2**25 + 3
    table, ids = rk.Parameter(lazy_zeros((rows, 64), "float32"), copy=False), np.array([rows - 1], "int32")
    rk.optim.SGD([table], 0.5).step(grad(lambda: rk.sum(rk.embedding_lookup(table, ids)), [table]))
    assert (table.numpy()[-1] == -0.5).all()
    assert not table.numpy()[:3].any()
