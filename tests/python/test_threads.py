"""Concurrent callers, the GIL and `fork`."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import arrays
import numpy as np
import pytest
from support import Compiled, assert_holds, digest, grad, raises, run_script, threads

import rowkit as rk

CALLERS = 4


def together(work):
    """The results of `work(0)`, `work(1)` and so on, each run by its own thread at the same time."""
    barrier = threading.Barrier(CALLERS, timeout=60)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(CALLERS) as pool:
        return list(pool.map(start, range(CALLERS)))


def in_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def inputs(index):
    rng = np.random.default_rng(index)
    return rk.normal((500, 33), seed=index), rk.asarray(arrays.zipf_ids(rng, 8000 + 400 * index, 500).reshape(-1, 8))


def forward_and_backward(table, ids):
    def loss():
        added = rk.index_add(rk.stop_gradient(table), ids, rk.embedding_lookup(table, ids))
        return rk.sum(rk.tanh(rk.embedding_bag(table, ids))) + rk.mean(added)

    value, rows = rk.value_and_grad(loss, table)()
    return value, rows.coalesce()


@pytest.mark.parametrize("mode", ["eager", "recorded-before", "recorded-in-a-race"])
def test_concurrent_callers_get_their_own_results(mode):
    arguments = [inputs(index) for index in range(CALLERS)]
    want = [{digest(forward_and_backward(*args))} for args in arguments]
    run = forward_and_backward if mode == "eager" else rk.jit(forward_and_backward)
    if mode == "recorded-before":
        run(*arguments[0])
    with threads(3):
        assert together(lambda index: {digest(run(*arguments[index])) for _ in range(15)}) == want


def test_threads_may_differentiate_the_same_table():
    table, ids = inputs(0)
    want = digest(forward_and_backward(table, ids))
    assert together(lambda _: {digest(forward_and_backward(table, ids)) for _ in range(10)}) == [{want}] * CALLERS


def test_each_thread_gets_its_own_error():
    def fail(index):
        ids = np.zeros(200_000, "int64")
        ids[-1] = 100 + index
        for _ in range(30):
            with raises(IndexError, f"is {100 + index},"):
                rk.gather(rk.ones((3, 4)), ids)

    together(fail)


def test_the_thread_count_may_change_during_calls():
    table, ids = inputs(0)
    want = digest(forward_and_backward(table, ids))

    def work(index):
        digests = set()
        for turn in range(12):
            rk.set_num_threads(1 + (index + turn) % 5)
            rk.empty_cache()
            digests.add(digest(forward_and_backward(table, ids)))
        return digests

    with threads(2):
        assert together(work) == [{want}] * CALLERS


def test_a_tape_records_only_its_own_thread():
    x = rk.Tensor([2.0])
    assert_holds(grad(lambda: rk.sum(x * in_another_thread(lambda: x * 10)), x), [20])


def test_a_recording_holds_only_its_own_thread():
    counter = rk.zeros(())

    def fn(x):
        in_another_thread(lambda: counter.__iadd__(1).item())
        return x + 1

    step = Compiled(fn)
    assert [step([value]).item() for value in (1.0, 2.0)] == [2, 3]
    assert (counter.item(), step.runs) == (1, 1)


def test_a_pullback_may_run_on_another_thread():
    x = rk.Tensor([2.0])
    _, pullback = rk.vjp(lambda: x * x, x)
    assert_holds(in_another_thread(lambda: pullback(rk.ones((1,)))), [4])


@pytest.mark.parametrize("name", ["gather", "index_add", "exp", "replay"])
def test_a_large_op_releases_the_gil(name):
    """With switching off, the waiting thread can run only while the op has let go of the GIL."""
    table, ids, y = rk.ones((100, 64)), rk.zeros((50_000,), "int64"), rk.ones((50_000, 64))
    replay = rk.jit(rk.gather)
    op = {
        "gather": lambda: rk.gather(table, ids),
        "index_add": lambda: rk.index_add(table, ids, y),
        "exp": lambda: rk.exp(y),
        "replay": lambda: replay(table, ids),
    }[name]
    op()
    gate, ran, interval = threading.Event(), [], sys.getswitchinterval()
    waiter = threading.Thread(target=lambda: ran.append(gate.wait()))
    sys.setswitchinterval(1000)
    try:
        waiter.start()
        gate.set()
        released = any(op() is not None and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        waiter.join()
    assert released


def test_ids_that_change_during_a_call_never_reach_outside_the_table():
    source = """
        import threading
        import numpy as np, rowkit as rk
        import arrays

        ids, done = np.zeros(60_000, "int64"), threading.Event()

        def spoil():
            while not done.is_set():
                for value in (2**40, 1, -(2**40), 2, 5, 0, 0, 0):
                    ids[::-97] = value

        table, y = arrays.lay_out(np.ones((5, 8), "float32"), "contiguous"), np.ones((len(ids), 8), "float32")
        target, scalars = (arrays.lay_out(np.zeros(shape, "float32"), "contiguous") for shape in ((5, 8), (5,)))
        threading.Thread(target=spoil, daemon=True).start()
        for bounds in ["raise", "signed", "skip", "clip"] * 6:
            for op in (
                lambda: rk.gather(table, ids, bounds=bounds),
                lambda: rk.gather(table.T.copy(), ids, 1, bounds=bounds),
                lambda: rk.embedding_bag(table, ids.reshape(-1, 20), mode="mean", bounds=bounds),
                lambda: rk.one_hot(ids, 5, bounds=bounds),
                lambda: rk.index_add(target, ids, y, bounds=bounds, out=target) * 0,
                lambda: rk.index_add(scalars, ids, y[:, 0], bounds=bounds, out=scalars) * 0,
                lambda: rk.RowTensor(ids, y, (5, 8)).coalesce().values * 0,
                lambda: rk.gather_elements(table, ids.reshape(-1, 8), bounds=bounds),
                lambda: rk.gather_nd(table, ids.reshape(-1, 2), bounds=bounds),
                lambda: rk.scatter(target, ids, y, bounds=bounds, out=target) * 0,
                lambda: rk.scatter_nd(scalars, ids[:, None], y[:, 0], reduce="min", bounds=bounds, out=scalars) * 0,
                lambda: rk.segment_reduce(y, ids, 5, reduce="mean", bounds=bounds),
                lambda: rk.unique(ids, return_counts=True, sorted=False)[1] * 0,
            ):
                try:
                    result = op().numpy()
                except IndexError:
                    continue
                assert ((result == 0) | (result == 1)).all()
        done.set()
        print(arrays.guards_intact(target), arrays.guards_intact(scalars))
    """
    assert run_script(source, ROWKIT_NUM_THREADS="2") == "True True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("parent", ["idle", "busy"])
def test_a_forked_child_finishes_with_the_same_result(parent):
    source = f"""
        import os, signal, threading, warnings
        import numpy as np, rowkit as rk

        warnings.simplefilter("ignore", DeprecationWarning)
        table, ids = rk.normal((1000, 64), seed=0), np.arange(30_000) % 1000

        def work():
            return rk.index_add(table, ids, rk.gather(table, ids)).numpy().tobytes()

        def keep_busy():
            while not done.is_set():
                work()

        want, done = work(), threading.Event()
        other = threading.Thread(target=keep_busy if {parent == "busy"} else work)
        other.start()
        statuses = set()
        for _ in range(6):
            child = os.fork()
            if child == 0:
                signal.alarm(60)
                os._exit(work() != want)
            statuses.add(os.waitpid(child, 0)[1])
        done.set()
        other.join()
        print(statuses, work() == want)
    """
    assert run_script(source, ROWKIT_NUM_THREADS="3") == "{0} True"


@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs Linux and two cores")
def test_jobs_move_to_the_threads_of_pytorch_and_back_if_those_stall_and_a_fork_still_works():
    pytest.importorskip("torch")
    source = """
        import os, signal, time, warnings
        from pathlib import Path
        import numpy as np, torch, rowkit as rk

        warnings.simplefilter("ignore", DeprecationWarning)
        torch.set_num_threads(2)
        others, ones = set(os.listdir("/proc/self/task")), np.ones((1000, 64), "float32")
        table, ids = rk.asarray(ones * np.arange(1000, dtype="float32")[:, None]), np.arange(30_000) % 1000

        def is_right():
            return bool((rk.gather(table, ids).numpy()[:, 5] == ids).all())

        assert is_right()
        (worker,) = set(os.listdir("/proc/self/task")) - others

        def activity():
            return Path(f"/proc/self/task/{worker}/status").read_text().splitlines()[-2:]

        def worker_is_idle():
            before = activity()
            for _ in range(10):
                assert torch.ones(1 << 17).sum() == 1 << 17 and is_right()
            return activity() == before

        def run_on(cores):
            for thread in os.listdir("/proc/self/task"):
                os.sched_setaffinity(int(thread), cores)

        # On one core the two pools are sure to meet, and PyTorch's is sure to stall.
        cores, deadline = list(os.sched_getaffinity(0)), time.monotonic() + 120
        while not worker_is_idle():
            assert time.monotonic() < deadline
            run_on(cores[:1])
            worker_is_idle()
            run_on(cores)
            time.sleep(0.7)
        run_on(cores[:1])
        while worker_is_idle():
            assert time.monotonic() < deadline
        run_on(cores)
        while not worker_is_idle():
            assert time.monotonic() < deadline
        child = os.fork()
        if child == 0:
            signal.alarm(60)
            os._exit(not (is_right() and torch.ones(1 << 17).sum() == 1 << 17))
        print(os.waitpid(child, 0)[1], is_right())
    """
    assert run_script(source, ROWKIT_NUM_THREADS="2") == "0 True"
