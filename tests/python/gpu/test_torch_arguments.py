"""PyTorch's CUDA tensors over the stand-in's memory. PyTorch can describe and free them without a driver."""

import ctypes
import itertools
import signal
import types

import numpy as np
import pytest
from support import assert_same, capsules
from support.devices import View, address_of, control, failing_allocations, needs_stand_in

import rowkit as rk

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
pytestmark = [needs_stand_in, pytest.mark.skipif(not torch.version.cuda, reason="needs a PyTorch built with CUDA")]

PER_THREAD = 2
VALUES = np.arange(6, dtype="float32")
# Where DLPack's exchange API has managed_tensor_to_py_object_no_sync.
IMPORT_OFFSET = 32


def lend_to_pytorch(memory):
    """Returns PyTorch's tensor, and a producer that counts its releases. torch.from_dlpack would start CUDA."""
    producer = View(memory, VALUES)
    producer.managed.tensor.device_id = memory.__dlpack_device__()[1]
    api = capsules.capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    function = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p).from_address(api + IMPORT_OFFSET)
    result = ctypes.py_object()
    function(ctypes.addressof(producer.managed), ctypes.addressof(result))
    tensor = result.value
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(tensor))
    return tensor, producer


def set_current_stream(monkeypatch, device, handle):
    streams = {torch.device(device): types.SimpleNamespace(device=torch.device(device), cuda_stream=handle)}
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)


@pytest.mark.parametrize(("current_device", "our_stream"), [(0, 0), (1, PER_THREAD)], ids=["device", "stream"])
def test_a_tensor_is_read_after_pytorchs_work_whatever_the_device_and_stream(monkeypatch, current_device, our_stream):
    memory, theirs = rk.zeros(6, device="cuda:1"), control("new_stream")(1)
    rk.empty_cache()
    control("set_device")(1)
    control("copy")(address_of(memory), VALUES.ctypes.data, VALUES.nbytes, True, theirs)
    control("set_device")(0)

    monkeypatch.setattr(torch.cuda, "current_device", lambda: current_device)
    set_current_stream(monkeypatch, "cuda:1", theirs)
    with rk.stream(our_stream):
        assert_same(rk.gather(lend_to_pytorch(memory)[0], [5, 1]), VALUES[[5, 1]])


@pytest.fixture
def pytorch_allocates(monkeypatch):
    """PyTorch cannot allocate here, so the stand-in does."""

    def storage(cls, nbytes, device):
        control("set_device")(device.index)
        address = control("allocate")(nbytes)
        control("set_device")(0)
        return types.SimpleNamespace(data_ptr=lambda: address)

    monkeypatch.setattr("rowkit.torch._bridge.torch", types.SimpleNamespace(**vars(torch)))
    monkeypatch.setattr("rowkit.torch._bridge.torch.UntypedStorage", type("Storage", (), {"__new__": storage}))


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_zero_grad_frees_a_gradient_whose_step_is_still_queued(monkeypatch, pytorch_allocates, has_own_stream):
    set_current_stream(monkeypatch, "cuda:0", control("new_stream")(0) if has_own_stream else 0)
    weights, gradient = rk.zeros(6, device="cuda"), rk.Tensor(VALUES, device="cuda")
    param = torch.nn.Parameter(lend_to_pytorch(weights)[0])
    optimizer = rt.optim.SGD([param], lr=1.0)
    for _ in range(3):
        waits = control("count_waits")()
        param.grad, producer = lend_to_pytorch(gradient)
        optimizer.step()
        optimizer.zero_grad()
        assert (producer.deleted, control("count_waits")()) == (1, waits)
    assert_same(weights, 0 - 3 * VALUES)


@pytest.fixture
def three_devices(monkeypatch, pytorch_allocates):
    """An optimizer of a keyed layer on the host and two parameters on each GPU, and a function that reads them all."""
    devices = [torch.device("cuda", index) for index in (1, 0)]
    streams = {
        each: types.SimpleNamespace(device=each, cuda_stream=control("new_stream")(each.index)) for each in devices
    }
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    weights = [rk.zeros(6, device=str(device)) for device in devices for _ in range(2)]
    loans = [lend_to_pytorch(memory) for each in weights for memory in (each, rk.Tensor(VALUES, device=each.device))]
    params = [torch.nn.Parameter(tensor) for tensor, _ in loans[::2]]
    for param, (gradient, _) in zip(params, loans[1::2], strict=True):
        param.grad = gradient
    layer = rt.KeyedEmbedding(1)
    layer(torch.tensor([7])).sum().backward()
    # Negating the gradients takes memory.
    optimizer = rt.optim.SGD([*params, layer.weight], lr=1.0, maximize=True)

    def read():
        counts = [int(state["step"]) for state in optimizer.state.values()]
        return len(layer.table), [each[1].item() for each in weights], counts

    yield optimizer, read
    optimizer.zero_grad()


def test_a_step_that_runs_out_of_memory_on_one_device_changes_no_other(three_devices):
    optimizer, read = three_devices
    for successes in itertools.count():
        try:
            with failing_allocations(successes):
                optimizer.step()
            break
        except MemoryError:
            assert read() == (0, [0] * 4, [])
    # Each of the four negations failed once. The updates need no memory.
    assert (successes, read()) == (4, (1, [1] * 4, [1] * 5))


def test_ctrl_c_does_not_come_between_devices(three_devices, monkeypatch):
    (optimizer, read), update = three_devices, rk.extend.update_groups
    monkeypatch.setattr(
        "rowkit.torch._optimizer.update_groups", lambda *args: (update(*args), signal.raise_signal(signal.SIGINT))
    )
    with pytest.raises(KeyboardInterrupt):
        optimizer.step()
    assert (read(), signal.getsignal(signal.SIGINT)) == ((1, [1] * 4, [1] * 5), signal.default_int_handler)
