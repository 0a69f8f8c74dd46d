"""PyTorch's CUDA tensors as arguments of rowkit's own ops. The stand-in holds the memory of a disguised CPU tensor."""

import types

import numpy as np
import pytest
from support import assert_same
from support.devices import View, address_of, control, needs_stand_in

import rowkit as rk

torch = pytest.importorskip("torch")
pytestmark = needs_stand_in

PER_THREAD = 2
VALUES = np.arange(6, dtype="float32")


class OnSecondGpu(torch.Tensor):
    """PyTorch's own __dlpack__ takes it for a tensor on cuda:1."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cpu, is_cuda = torch.device("cuda:1"), False, True

    def detach(self):
        return self

    def __dlpack_device__(self):
        return 2, 1


@pytest.mark.parametrize(("current_device", "our_stream"), [(0, 0), (1, PER_THREAD)], ids=["device", "stream"])
def test_a_tensor_is_read_after_pytorchs_work_whatever_the_device_and_stream(monkeypatch, current_device, our_stream):
    memory, theirs = rk.zeros(6, device="cuda:1"), control("new_stream")(1)
    producer = View(memory, VALUES)
    producer.managed.tensor.device_id = 1
    rk.empty_cache()
    control("set_device")(1)
    control("copy")(address_of(memory), VALUES.ctypes.data, VALUES.nbytes, True, theirs)
    control("set_device")(0)

    streams = {torch.device("cuda:1"): types.SimpleNamespace(cuda_stream=theirs)}
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current_device)
    monkeypatch.setattr(torch.cuda, "current_stream", streams.get)
    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", lambda _: producer.capsule)
    with rk.stream(our_stream):
        assert_same(rk.gather(torch.zeros(6).as_subclass(OnSecondGpu), [5, 1]), VALUES[[5, 1]])
