"""Tensors in the memory of a framework's allocator, whose part the tests play through the stand-in."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest
from support import assert_same, python, raises
from support.devices import GPU, View, address_of, control, count_launches, failing_allocations, needs_stand_in

import rowkit as rk
from rowkit import extend

pytestmark = needs_stand_in

LEGACY = 1
VALUES = np.arange(24, dtype="float32").reshape(6, 4)
GARBAGE = np.full(1 << 16, 0xFF, "uint8")
IDS = np.array([5, 0, 5])


class Block:
    def __init__(self, address):
        self.address = address

    def data_ptr(self):
        return self.address


class Framework:
    """Like PyTorch, it takes a released block to be free for work on its stream, and at once queues some."""

    def __init__(self, stream):
        self.stream, self.live, self.allocations, self.reclaims = stream, set(), 0, 0

    def allocate(self, nbytes):
        address = control("allocate")(nbytes)
        if not address:
            raise RuntimeError("the framework has run out")
        self.live.add(address)
        self.allocations += 1
        block = Block(address)
        weakref.finalize(block, self._reuse, address, nbytes).atexit = False
        return block

    def _reuse(self, address, nbytes):
        self.live.remove(address)
        control("copy")(address, GARBAGE.ctypes.data, min(nbytes, GARBAGE.size), True, self.stream)
        control("synchronize")(self.stream)

    def reclaim(self):
        self.reclaims += 1
        control("fail_allocations")(-1, 0)

    def current(self):
        return extend.using_allocator(GPU, self.stream, self.allocate, self.reclaim)


@pytest.fixture(params=["legacy", "own"])
def framework(request):
    rk.empty_cache()
    return Framework(LEGACY if request.param == "legacy" else control("new_stream")(0))


def test_results_and_sparse_gradients_are_the_frameworks_and_go_back_at_once(framework):
    table = rk.Tensor(VALUES, device=GPU)
    own_bytes, device_waits = rk.memory_stats()["gpu_allocated_bytes"], control("count_device_waits")()
    for _ in range(10):
        with framework.current():
            rows = rk.gather(table * 2, IDS, bounds="clip")
            gradient = rk.RowTensor(IDS, rows, VALUES.shape).coalesce()
            assert {address_of(part) for part in (rows, gradient.indices, gradient.values)} <= framework.live
            assert rk.memory_stats()["gpu_allocated_bytes"] == own_bytes
            assert_same(gradient.values, VALUES[[0, 5]] * np.float32([[2], [4]]))
            rows += rows
        del rows, gradient
        assert not framework.live
    assert control("count_device_waits")() == device_waits


def test_only_the_threads_own_tensors_on_that_device_are_lent(framework):
    with framework.current():
        thread = threading.Thread(target=lambda: rk.ones(3, device=GPU))
        thread.start()
        thread.join()
        rk.ones(3), rk.ones(3, device="cuda:1")
    rk.ones(3, device=GPU)
    assert framework.allocations == 0


def test_a_block_that_another_stream_uses_goes_back_when_that_work_is_done(framework):
    with framework.current():
        lent = rk.Tensor(VALUES, device=GPU)
    with rk.stream(control("new_stream")(0)):
        doubled = lent + lent
        del lent
        assert len(framework.live) == 1
        assert_same(doubled, VALUES * 2)
    assert not framework.live


def test_a_block_that_was_exported_outlasts_the_consumers_reads(framework):
    theirs, seen = control("new_stream")(0), np.zeros_like(VALUES)
    with framework.current():
        lent = rk.Tensor(VALUES, device=GPU)
        lent.__dlpack__(stream=theirs)
        control("copy")(seen.ctypes.data, address_of(lent), seen.nbytes, False, theirs)
        del lent
    rk.empty_cache()
    control("synchronize")(theirs)
    assert_same(seen, VALUES)
    assert not framework.live


def test_many_tables_still_share_their_launches(framework):
    def train(device):
        tables = [rk.Parameter(rk.normal((6, 4), seed=seed, device=device)) for seed in range(12)]
        optimizer, ids = rk.optim.Adagrad(tables, 0.1), rk.Tensor(np.tile(IDS, (2, 1)), device=device)
        gradient = rk.value_and_grad(lambda: rk.concat([rk.embedding_bag(t, ids) for t in tables]).sum(), tables)
        step = rk.jit(lambda: optimizer.step(gradient()[1]))
        return [count_launches(step) for _ in range(3)][-1], [table.numpy() for table in tables]

    launches, expected = train(GPU)[0], train("cpu")[1]
    with framework.current():
        launches_on_loan, found = train(GPU)
    assert launches_on_loan == launches
    assert_same(found, expected)
    gc.collect()
    assert framework.allocations > 12
    assert not framework.live


def test_the_allocator_is_asked_again_and_its_reason_is_given(framework):
    table = rk.Tensor(VALUES, device=GPU)
    with framework.current():
        with failing_allocations(0, 1):
            assert_same(table + table, VALUES * 2)
        with failing_allocations(0), raises(MemoryError, "96 bytes", "the framework has run out"):
            table + table
        assert_same(table + table, VALUES * 2)
    assert not framework.live


def test_scratch_memory_is_reclaimed_from_the_framework(framework):
    """Each allocation in turn is the first of an endless run of failures, which only reclaiming ends."""
    many = np.arange(20_000) % 7
    ids = rk.Tensor(many, device=GPU)
    for successes in range(30):
        reclaims = framework.reclaims
        with framework.current(), failing_allocations(successes):
            try:
                assert_same(rk.unique(ids), np.arange(7))
            except MemoryError:
                assert framework.reclaims == reclaims
    assert framework.reclaims > 0


def test_a_bundle_that_finds_no_scratch_memory_makes_room_for_the_next_try(framework):
    tables, ids = [rk.ones((7, 2), device=GPU)] * 3, [rk.Tensor(IDS, device=GPU)] * 3
    for successes in range(12):
        with framework.current(), failing_allocations(successes), contextlib.suppress(MemoryError):
            assert rk.embedding_features(tables, ids).tolist() == [[1] * 6] * 3
    assert framework.reclaims > 0
    assert not framework.live


def test_a_misaligned_block_is_refused(framework):
    allocator = extend.using_allocator(GPU, 0, lambda nbytes: Block(control("allocate")(nbytes + 4) + 4), print)
    with allocator, raises(ValueError, "aligned to 64"):
        rk.ones(3, device=GPU)


def test_memory_that_is_borrowed_through_dlpack_still_waits_for_its_work(framework):
    producer = View(rk.Tensor(VALUES, device=GPU), VALUES)
    with framework.current():
        negated = -rk.from_dlpack(producer)
        assert producer.deleted == 0
        assert_same(negated, -VALUES)
    assert producer.deleted == 1


TWO_THREADS = """
import faulthandler, sys, threading, numpy as np, rowkit as rk
sys.path.insert(0, {folder!r})
from test_allocators import GPU, Framework, control, failing_allocations
faulthandler.dump_traceback_later(60, exit=True)

def while_another_thread_uses_the_gpu(function):
    def wrapper(*arguments):
        thread = threading.Thread(target=rk.empty_cache)
        result = function(*arguments)
        thread.start()
        thread.join()
        return result
    return wrapper

framework = Framework(control("new_stream")(0))
for name in "allocate", "_reuse", "reclaim":
    setattr(framework, name, while_another_thread_uses_the_gpu(getattr(framework, name)))
tables, ids = [rk.ones((7, 2), device=GPU)] * 3, rk.Tensor(np.arange(20_000) % 7, device=GPU)
with framework.current():
    print(rk.embedding_features(tables, [ids[:2]] * 3).sum().item())
    for successes in range(12):
        try:
            with failing_allocations(successes):
                rk.unique(ids)
        except MemoryError:
            pass
print(framework.reclaims > 0)
"""


def test_the_device_is_never_locked_while_the_framework_is_called(request):
    done = python("-c", TWO_THREADS.format(folder=str(request.path.parent)))
    assert (done.stdout, done.stderr) == ("12.0\nTrue\n", "")
