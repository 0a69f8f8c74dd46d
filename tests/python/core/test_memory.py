"""The allocator's statistics, scratch memory, leaks, and tables of more than 2^31 elements."""

import contextlib
import gc
import sys

import numpy as np
import pytest
from support import assert_holds, assert_rows, grad, needs_plain_malloc, scratch_bytes, stat
from support.endurance import assert_memory_stays_flat
from support.optimizers import RECIPES

import rowkit as rk

pytestmark = pytest.mark.usefixtures("empty_cache")

MIB = 2**20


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


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_scratch_of_clipping_and_of_every_update_follows_the_batch(recipe, dtype):
    def scratch(rows):
        table = rk.Parameter(rk.zeros((rows, 2), dtype), copy=False)
        optimizer, ids = recipe(table), spread_ids(rows).ravel()
        grads = rk.RowTensor(ids, rk.ones((len(ids), 2)), table.shape)
        return scratch_bytes(lambda: optimizer.step(rk.optim.clip_by_global_norm(grads, 1)[0]))

    # One bit for each row of the large table would be 256 KiB.
    assert 0 < scratch(2**21) <= scratch(2**10) + MIB // 8


@pytest.mark.parametrize("reduce", ["set", "sum", "prod", "min", "max"])
def test_a_scatter_in_place_needs_no_scratch_for_the_table(reduce):
    x, ids = rk.zeros((2**22, 8)), spread_ids(2**22)
    tuples, y = np.stack([ids, ids % 8], -1), rk.ones(ids.shape)
    assert scratch_bytes(lambda: rk.scatter(x, ids[:, 0], y, reduce=reduce, out=x)) < MIB // 4
    assert scratch_bytes(lambda: rk.scatter_elements(x, ids, y, reduce=reduce, out=x)) < MIB // 4
    assert scratch_bytes(lambda: rk.scatter_nd(x, tuples, y, reduce=reduce, out=x)) < MIB // 4


def test_writing_rows_of_a_strided_table_costs_no_copy_of_it():
    table, ids, y = rk.zeros((2**20, 8))[:, 2:5], spread_ids(2**20), rk.ones((64, 8, 3))
    assert scratch_bytes(lambda: table.__setitem__(ids, 1)) < MIB // 2
    assert scratch_bytes(lambda: rk.scatter_nd(table, ids[..., None], y, out=table)) < MIB // 2


def test_the_scratch_of_unique_does_not_follow_the_values():
    assert scratch_bytes(lambda: rk.unique(spread_ids(2**30), return_counts=True)) < MIB // 4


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


@needs_plain_malloc
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_varied_batches_and_errors_keep_memory_flat(mode):
    assert_memory_stays_flat(mode, 3000)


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
            lambda: rk.scatter_nd(table, [[0], [1000]], table[:2], out=table),
            lambda: rk.segment_reduce(table[:2], [0, 5], 5, reduce="mean"),
            lambda: rk.gather(table, rk.unique([1000, 0], return_counts=True, sorted=False)[0]),
            lambda: rk.optim.clip_by_global_norm([table, rk.RowTensor([1000], table[:1], (1000, 16))], 1),
            lambda: rk.optim.clip_by_global_norm([table], -1),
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


def test_the_last_element_of_a_huge_table_is_reached_by_element_and_by_tuple():
    rows = 2**26 + 3
    table, last = lazy_zeros((rows, 64), "int8"), np.full((1, 64), rows - 1, "int32")
    corner = np.array([[rows - 1, 63]], "int32")
    table[last[0, :1]] = 2
    rk.scatter_elements(table, last, np.arange(64, dtype="int8")[None], reduce="prod", out=table)
    rk.scatter_nd(table, corner, [-5], reduce="min", out=table)
    assert_holds(rk.gather_elements(table, last), [[*range(0, 126, 2), -5]], "int8")
    assert_holds(rk.gather_nd(table, corner), [-5], "int8")
    assert table.numpy()[-1, -1] == -5
    assert not table.numpy()[:3].any()


@pytest.mark.parametrize(("name", "dtype"), [("adam", "bfloat16"), ("rowwise", "float32")])
def test_the_last_row_of_a_huge_table_has_its_own_state(name, dtype):
    def last_row_after_two_steps(rows):
        table = rk.Parameter(lazy_zeros((rows, 64), dtype), copy=False)
        try:
            optimizer = RECIPES[name](table, 0.5, eps=0.0)
        except MemoryError:
            pytest.skip("the system will not map a state this large")
        optimizer.step(rk.RowTensor([2], rk.full((1, 64), 100), table.shape))
        optimizer.step(rk.RowTensor(np.array([rows - 1], "int32"), rk.ones((1, 64)), table.shape))
        return table[-1].astype("float32").numpy()

    np.testing.assert_allclose(last_row_after_two_steps(2**25 + 3), last_row_after_two_steps(4), 2**-7)
