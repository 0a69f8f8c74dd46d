"""The cache of large blocks: what bounds it, and that a steady loop still lives in it."""

import sys

import numpy as np
import pytest
from support import needs_plain_malloc, run_script, stat

import rowkit as rk

pytestmark = pytest.mark.usefixtures("empty_cache")

MIB = 2**20
# The cache looks back over one or two periods of this many allocations.
PERIOD = 2**14


def block(size):
    return rk.empty((int(size),), "uint8")


def work_on_small_tensors(count, size=100):
    for _ in range(count):
        block(size)


@pytest.mark.parametrize("order", [1, -1], ids=["growing", "shrinking"])
def test_the_cache_holds_at_most_twice_what_came_and_went(order):
    table = block(64 * MIB)
    rk.empty_cache()
    for size in np.geomspace(MIB / 16, 16 * MIB, 60)[::order]:
        block(size)
    assert 16 * MIB <= stat("cached_bytes") <= 32 * MIB
    del table


def test_the_parts_of_a_block_do_not_overlap_and_join_again():
    block(32 * MIB)
    before = stat("system_allocations")
    parts = [rk.full((4 * MIB,), value, "uint8") for value in range(8)]
    assert [(part.numpy().min(), part.numpy().max()) for part in parts] == [(value, value) for value in range(8)]
    for index in (3, 0, 7, 1, 5, 2, 6, 4):
        parts[index] = None
    assert not rk.zeros((32 * MIB,), "uint8").numpy().any()
    assert stat("system_allocations") == before


@pytest.mark.parametrize("size", [100, MIB])
def test_the_cache_shrinks_when_use_falls_for_good(size):
    block(64 * MIB)
    work_on_small_tensors(PERIOD // 2, size)
    assert stat("cached_bytes") >= 64 * MIB
    work_on_small_tensors(2 * PERIOD, size)
    assert stat("cached_bytes") <= 2 * size


def test_a_loop_that_is_longer_than_a_period_comes_to_keep_its_blocks():
    def step():
        block(64 * MIB)
        work_on_small_tensors(2 * PERIOD + 2000)

    for _ in range(3):
        step()
    before = stat("system_allocations")
    for _ in range(3):
        step()
    assert stat("system_allocations") == before


@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_training_on_batches_of_any_length_takes_nothing_from_the_system(wrap):
    table, rng = rk.Parameter(rk.zeros((5000, 64))), np.random.default_rng(0)
    optimizer = rk.optim.Adagrad([table], 0.1)

    @wrap
    def step(ids):
        optimizer.step(rk.value_and_grad(lambda: rk.sum(rk.tanh(rk.embedding_lookup(table, ids) - 1)), [table])()[1])

    def train(lengths):
        for length in lengths:
            step(rng.integers(0, 5000, int(length)))

    lengths = np.geomspace(100, 20_000, 30)
    for _ in range(2):
        train(rng.permutation(lengths))
    before = stat("system_allocations")
    train(rng.choice(lengths, 60) * rng.uniform(0.8, 1, 60))
    assert stat("system_allocations") == before


@needs_plain_malloc
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_freed_tensors_leave_room_for_numpy_under_a_limit_that_is_set_later(limit, field):
    source = f"""
        import resource, numpy as np, rowkit as rk

        used = int(open("/proc/self/statm").read().split()[{field}]) * resource.getpagesize()
        tensors = [rk.empty((8 << 20,), "uint8") for _ in range(50)]
        del tensors[0]
        resource.setrlimit(resource.{limit}, (used + (500 << 20),) * 2)
        del tensors
        np.empty(400 << 20, "uint8")
        rk.empty((400 << 20,), "uint8")
        np.empty(400 << 20, "uint8")
        before = rk.memory_stats()["system_allocations"]
        for _ in range(20):
            rk.empty((16 << 20,), "uint8")
        print(rk.memory_stats()["system_allocations"] - before)
    """
    assert int(run_script(source)) <= 1
