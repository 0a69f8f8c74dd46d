"""Which cards a process touches, and which it can use."""

import pytest
from support import python
from support.devices import control, needs_stand_in, needs_two

import rowkit as rk

pytestmark = needs_stand_in

ONLY_THE_SECOND_GPU = """
import threading, numpy as np, rowkit as rk
from support.devices import View, control

def work():
    table = rk.ones((4, 2), device="cuda:1")
    producer = View(table, np.ones((4, 2), "f"))
    producer.managed.tensor.device_id = 1
    producer.__dlpack_device__ = lambda: (2, 1)
    doubled = rk.from_dlpack(producer) * 2
    assert rk.gather(doubled, [1]).tolist() == [[2, 2]] and producer.deleted
    rk.empty_cache()

work()
thread = threading.Thread(target=work)
thread.start()
thread.join()
print(control("has_context")(0), control("has_context")(1))
"""

A_CARD_WITHOUT_CODE = """
import ctypes, os, rowkit as rk
ctypes.CDLL(os.environ["ROWKIT_CUDA_LIBRARY"]).stand_in_set_capability(0, 75)
for _ in range(2):
    try:
        rk.empty(4, device="cuda:0")
    except RuntimeError as error:
        print(error)
print(rk.ones(1, device="cuda:1").item())
"""


def test_a_process_that_uses_one_gpu_makes_no_context_on_another():
    done = python("-c", ONLY_THE_SECOND_GPU)
    assert (done.stdout, done.stderr) == ("False True\n", "")


@needs_two
@pytest.mark.parametrize("current", [1, 0])
def test_the_threads_device_is_left_as_it_was(current):
    control("set_device")(current)
    assert rk.ones(1, device="cuda:0").to("cuda:1").item() == 1
    assert control("current_device")() == current


def test_a_card_without_code_is_refused_with_the_cure():
    *errors, on_the_other_card = python("-c", A_CARD_WITHOUT_CODE).stdout.splitlines()
    assert (len(errors), on_the_other_card) == (2, "1.0")
    for words in "cuda:0", "is sm_75", "built for sm_80, sm_90", "ROWKIT_CUDA_ARCHITECTURES=75":
        assert all(words in error for error in errors)
