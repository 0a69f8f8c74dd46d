"""Streams, and DLPack with another library, whose part the tests play through the stand-in."""

import os
import threading

import numpy as np
import pytest
from support import assert_same, capsules, python, raises
from support.devices import GPU, View, address_of, control, needs_stand_in

import rowkit as rk

pytestmark = needs_stand_in

LEGACY, PER_THREAD = 1, 2
VALUES = np.arange(6, dtype="float32")


def handle_of(kind):
    return {"legacy": LEGACY, "per-thread": PER_THREAD}.get(kind) or control("new_stream")(0)


@pytest.fixture(params=["legacy", "per-thread", "own"])
def ours(request):
    handle = handle_of(request.param)
    with rk.stream(handle):
        yield handle


@pytest.fixture(params=["legacy", "own"])
def theirs(request):
    return handle_of(request.param)


def queue_read(address, stream):
    result = np.zeros_like(VALUES)
    control("copy")(result.ctypes.data, address, result.nbytes, False, stream)
    return result


def test_work_goes_on_the_threads_stream(ours):
    tensor = rk.Tensor(VALUES, device=GPU) * 2
    seen = queue_read(address_of(tensor), ours)
    control("synchronize")(ours)
    assert_same(seen, VALUES * 2)


def test_work_on_any_streams_is_in_one_order():
    tensor = rk.Tensor(VALUES, device=GPU)

    def double(handle):
        with rk.stream(handle):
            tensor.copy_from(tensor + tensor)

    handles = [handle_of(kind) for kind in ("own", "legacy", "per-thread", "per-thread", "own", "own")]
    for handle in handles:
        thread = threading.Thread(target=double, args=(handle,))
        thread.start()
        thread.join()
    control("destroy_stream")(handles[-1])
    assert_same(tensor, VALUES * 64)


def test_a_stream_is_not_taken_for_the_destroyed_one_whose_handle_it_has():
    tensor, handles = rk.ones(4, device=GPU), set()
    for _ in range(3):
        handles.add(handle := handle_of("own"))
        with rk.stream(handle):
            tensor += tensor
        control("destroy_stream")(handle)
    assert len(handles) == 1
    assert tensor.tolist() == [8] * 4


def test_a_stream_applies_only_to_its_own_device():
    with rk.stream(control("new_stream")(1)):
        tensor = (rk.Tensor(VALUES, device="cuda:1") + 1).to(GPU) + 1
    assert_same(tensor, VALUES + 2)
    assert control("current_device")() == 0


def test_the_previous_stream_comes_back():
    first, second = handle_of("own"), handle_of("own")
    producers = [View(rk.Tensor(VALUES, device=GPU), VALUES) for _ in range(3)]
    with rk.stream(first):
        with pytest.raises(KeyError), rk.stream(second):
            raise KeyError(rk.from_dlpack(producers[0]))
        rk.from_dlpack(producers[1])
    rk.from_dlpack(producers[2])
    assert [producer.streams for producer in producers] == [[second], [first], [LEGACY]]


def test_a_consumer_waits_for_our_work_and_we_for_its_reads(ours, theirs):
    capsule = (rk.Tensor(VALUES, device=GPU) + 1).__dlpack__(stream=theirs)
    seen = queue_read(capsules.contents(capsule).tensor.data, theirs)
    del capsule
    # Had the memory been released too soon, this would make the stand-in abort.
    rk.empty_cache()
    control("synchronize")(theirs)
    assert_same(seen, VALUES + 1)


def test_we_wait_for_a_producers_work_on_whichever_stream_we_go_on(ours, theirs):
    class Writer(View):
        def __dlpack__(self, *, stream=None, **options):
            control("copy")(address_of(self.memory), VALUES.ctypes.data, VALUES.nbytes, True, theirs)
            control("order")(theirs, stream)
            return super().__dlpack__(stream=stream, **options)

    memory = rk.zeros(6, device=GPU)
    rk.empty_cache()
    tensor = rk.from_dlpack(Writer(memory, VALUES))
    with rk.stream(handle_of("own")):
        assert_same(-tensor, -VALUES)


def test_borrowed_memory_goes_back_only_after_the_work_on_it(ours):
    producer = View(rk.Tensor(VALUES, device=GPU), VALUES)
    result = rk.from_dlpack(producer) + 1
    assert producer.deleted == 0
    assert_same(result, VALUES + 1)
    assert producer.deleted == 1


def test_borrowed_memory_goes_back_at_once_after_an_op_that_waited():
    producer = View(rk.Tensor(VALUES, device=GPU), VALUES)
    rk.gather(producer, [1])
    assert producer.deleted == 1


@pytest.mark.parametrize("handle", ["0", None, True, 1.0])
def test_a_stream_is_an_int(handle):
    with raises(TypeError, "stream", "int"), rk.stream(handle):
        pass


@pytest.mark.parametrize(
    "misuse",
    [
        "ctypes.string_at(devices.address_of(tensor), 4)",
        "(rk.from_dlpack(capsules.Producer(np.ones(4, 'f'), [4], device_type=2)) + 1).numpy()",
        "(rk.from_dlpack(devices.View(tensor, np.ones(5, 'f'))) + 1).numpy()",
        "(rk.from_dlpack(devices.View(tensor.to('cuda:1'), np.ones(4, 'f'))) + 1).numpy()",
    ],
    ids=["host-reads-device", "kernel-reads-host", "kernel-overruns", "kernel-reads-other-device"],
)
def test_the_stand_in_notices(misuse, request):
    if "kernel-reads" in request.node.name and "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("the stand-in follows a kernel's accesses with hooks that AddressSanitizer's build lacks")
    imports = "import ctypes, numpy as np, rowkit as rk; from support import capsules, devices"
    start = f"{imports}; tensor = rk.ones(4, device='cuda')"
    done = python("-c", f"{start}; tensor.numpy(); print('ready', flush=True); {misuse}")
    assert (done.stdout, done.returncode != 0, "Traceback" in done.stderr) == ("ready\n", True, False)
