"""Sizes that cannot be met, under a cap on memory."""

import sys

import pytest
from support import needs_plain_malloc, python, run_script

pytestmark = [needs_plain_malloc, pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")]


def test_an_absurd_size_is_refused_at_once_and_the_next_call_works():
    done = python("-c", "from support import absurd; absurd.refuse_all()", ROWKIT_NUM_THREADS="2")
    assert done.returncode == 0, f"at {done.stdout.splitlines()[-1:]}\n{done.stderr}"


def test_a_vast_axis_of_an_empty_tensor_takes_no_time():
    done = python(
        "-c", "from support import absurd; absurd.answer_for_vast_but_empty_tensors()", ROWKIT_NUM_THREADS="2"
    )
    assert done.returncode == 0, f"at {done.stdout.splitlines()[-1:]}\n{done.stderr}"


def test_cached_memory_is_given_up_before_an_allocation_fails():
    source = """
        import rowkit as rk
        from support import caps
        caps.cap_memory()
        for share in (0.4, 0.8, 0.4):
            rk.empty(int(share * caps.HEADROOM_BYTES), "uint8")
        print("done")
    """
    assert run_script(source) == "done"


def test_an_op_makes_do_with_the_threads_whose_stacks_fit():
    source = """
        import mmap, os, rowkit as rk
        from support import caps
        x = rk.zeros(2**22)
        caps.cap_memory()
        ballast = mmap.mmap(-1, caps.HEADROOM_BYTES - 2**23)
        before = len(os.listdir("/proc/self/task"))
        rk.set_num_threads(256)
        x += 1
        print(x.numpy().min(), len(os.listdir("/proc/self/task")) - before < 255)
    """
    assert run_script(source, ROWKIT_NUM_THREADS="1") == "1.0 True"
