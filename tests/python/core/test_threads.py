"""Concurrent callers, the GIL and `fork`."""

import logging
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import Compiled, arrays, assert_holds, digest, grad, raises, run_script, threads
from support.optimizers import RECIPES
from support.races import assert_stays_in_bounds
from support.training import Trainer, batch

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


@pytest.mark.parametrize("wrap", [lambda step: step, rk.jit], ids=["eager", "compiled"])
def test_threads_train_their_own_models_as_they_would_alone(wrap):
    def train(index):
        trainer = Trainer(list(RECIPES)[index + 2], "bfloat16")
        step = wrap(trainer.step)
        for size in (3, 3000, 0, 40, 2000):
            step(*batch(size))
        return digest(trainer.state())

    with threads(3):
        assert together(train) == [train(index) for index in range(CALLERS)]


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
    assert_holds(grad(lambda: rk.sum(x * in_another_thread(lambda: rk.stop_gradient(x * 10))), x), [20])
    with pytest.raises(RuntimeError, match="another thread"):
        grad(lambda: rk.sum(x * in_another_thread(lambda: x * 10)), x)


def test_a_recording_holds_only_its_own_thread():
    counter = rk.zeros(())

    # The thread starts where a replay does not look, since anywhere else it would be a graph break.
    log = logging.Logger("side")
    log.addFilter(lambda _: not in_another_thread(lambda: counter.__iadd__(1).item()))

    def fn(x):
        log.info("recording")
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


@pytest.mark.parametrize("changing", ["ids", "offsets"])
def test_ids_and_offsets_that_change_during_a_call_never_lead_out_of_bounds(changing):
    assert_stays_in_bounds(changing, passes=2)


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_every_use_of_ids_and_its_graph_work_in_a_forked_child():
    source = """
        import os, signal, warnings
        import numpy as np, rowkit as rk
        from support import digest
        from support.cases.use import inputs, tensors
        from support.uses import USES

        warnings.simplefilter("ignore", DeprecationWarning)
        given = inputs(np.arange(33_000) * 7 % 30, 30, 4)
        steps = {name: rk.jit(use.run) for name, use in USES.items()}
        want = {name: digest(step(*tensors(given))) for name, step in steps.items()}
        if os.fork() == 0:
            signal.alarm(300)
            runs = [(name, run) for name in USES for run in (USES[name].run, steps[name])]
            print([name for name, run in runs if digest(run(*tensors(given))) != want[name]])
        else:
            print(os.wait()[1])
    """
    assert run_script(source, ROWKIT_NUM_THREADS="3").split() == ["[]", "0"]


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


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_stores_a_graph_can_record():
    source = """
        import os, signal, threading, warnings, rowkit as rk

        warnings.simplefilter("ignore", DeprecationWarning)
        recorded, storing, forked = threading.Event(), threading.Event(), threading.Event()

        class Slow:
            def __hash__(self):
                if recorded.is_set() and threading.current_thread() is other:
                    storing.set()
                    forked.wait()
                return 0

        step = rk.jit(lambda x, constant: (recorded.set(), x + 1)[1])
        other = threading.Thread(target=step, args=([1.0], Slow()))
        other.start()
        storing.wait()
        if os.fork() == 0:
            signal.alarm(5)
            os._exit(step([1.0], 0).item() != 2)
        forked.set()
        print(os.wait()[1])
    """
    assert run_script(source) == "0"
