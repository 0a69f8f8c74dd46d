"""Ctrl-C, and the end of the interpreter."""

import gc
import itertools
import signal
import subprocess
import sys
import textwrap
from functools import partial

import pytest
from support import assert_same, child_environment, python
from support.training import Trainer, batch

import rowkit as rk

eager_and_compiled = pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])


@eager_and_compiled
def test_ctrl_c_leaves_whole_steps_and_training_goes_on(is_compiled):
    source = f"""
        import signal
        import rowkit as rk
        from support import digest
        from support.training import Trainer, batch

        signal.signal(signal.SIGINT, signal.default_int_handler)
        trainer, twin, given = Trainer("adam"), Trainer("adam"), batch(3000)
        step = rk.jit(trainer.step) if {is_compiled} else trainer.step
        for _ in range(5):
            step(*given)
            try:
                print("training", flush=True)
                while True:
                    step(*given)
            except KeyboardInterrupt:
                pass
        for _ in range(trainer.optimizer.state_dict()["step"].item()):
            twin.step(*given)
        print(digest(trainer.state()) == digest(twin.state()), flush=True)
        while True:
            step(*given)
    """
    command, environment = [sys.executable, "-c", textwrap.dedent(source)], child_environment(ROWKIT_NUM_THREADS="2")
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            for line in ["training\n"] * 5 + ["True\n"]:
                assert child.stdout.readline() == line
                with pytest.raises(subprocess.TimeoutExpired):
                    child.wait(0.02)
                child.send_signal(signal.SIGINT)
            assert child.wait(120) == -signal.SIGINT
        finally:
            child.kill()
        assert child.stderr.read().endswith("KeyboardInterrupt\n")


def run_until(moment, work):
    """Interrupts `work` at one of the moments when Python looks for signals: a call, or a return from C.

    Gives the KeyboardInterrupt, or None if there are not so many moments.
    """
    moments = itertools.count()

    def interrupt(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    # A collection may run callbacks, which would take up moments and swallow the error.
    gc.disable()
    try:
        sys.setprofile(interrupt)
        work()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)
        gc.enable()
    return None


@pytest.mark.parametrize("mode", ["eager", "recording", "replay"])
def test_an_interrupt_at_any_moment_of_a_step_takes_all_of_it_or_none(mode):
    trainer, twin, given = Trainer("adam"), Trainer("adam"), batch(4)
    compiled = rk.jit(trainer.step)
    compiled(*given)
    for moment in itertools.count():
        step = {"eager": trainer.step, "recording": rk.jit(trainer.step), "replay": compiled}[mode]
        # A prompt or a notebook keeps the error, and with it the frames that it passed through.
        error = run_until(moment, partial(step, *given))
        step(*given)
        while twin.optimizer.state_dict()["step"].item() < trainer.optimizer.state_dict()["step"].item():
            twin.step(*given)
        assert_same(trainer.state(), twin.state())
        # Under a tape or a recording that was left open, this would run inline.
        probe = rk.jit(rk.exp)
        probe([0.0])
        assert probe.traces == 1, moment
        if error is None:
            break
    assert moment > 5


LIVE_OBJECTS = """
import atexit, sys, threading
import numpy as np, rowkit as rk
from support.training import Trainer, batch

trainer = Trainer("adam")
step = rk.jit(trainer.step)
step(*batch(3000))
table = trainer.params["words"]
live = [step, rk.vjp(lambda: rk.exp(table), table), rk.quantize(table), rk.RowTensor([0], table[:1], table.shape)]
live += [table.__dlpack__(), table.__dlpack__(max_version=(1, 0)), np.from_dlpack(rk.asarray(np.ones(9))), live]
np.live = live
atexit.register(lambda: print(rk.sum(rk.ones(1_000_000)).item()))


def in_daemon(work):
    def repeat():
        while True:
            work()
            ran.set()

    ran = threading.Event()
    threading.Thread(target=repeat, daemon=True).start()
    ran.wait()


def stop_in(wrapper):
    arrived, never = threading.Event(), threading.Event()
    threading.Thread(target=wrapper(lambda: (rk.exp(table), arrived.set(), never.wait())), daemon=True).start()
    arrived.wait()
"""
ENDINGS = {
    "objects": "",
    "daemons in ops": """
        ids = np.arange(200_000) % 50
        in_daemon(lambda: rk.index_add(np.ones((50, 17), "float32"), ids.copy(), rk.gather(table, ids)))
        in_daemon(lambda: rk.from_dlpack(rk.ones(300_000).numpy()) + 1)
    """,
    "daemons in steps": """
        other = Trainer("rowwise")
        in_daemon(lambda: other.step(*batch(3000)))
        in_daemon(lambda: step(*batch(3000)))
    """,
    "daemons recording": "stop_in(rk.jit); stop_in(lambda fn: rk.value_and_grad(fn, table))",
    "exit while recording": "rk.jit(rk.value_and_grad(lambda: (rk.exp(table), sys.exit()), table))()",
    "finalizer": """
        class Late:
            def __del__(self, step=step, given=batch(3000)):
                step(*given)

        late = Late()
    """,
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_the_interpreter_exits_cleanly_with_live_tensors_graphs_capsules_and_threads(ending):
    done = python("-c", LIVE_OBJECTS + textwrap.dedent(ending), ROWKIT_NUM_THREADS="3")
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "1000000.0\n")
