"""Tensors on a GPU: moving them, and what meets them."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_holds, assert_rows, assert_same, capsules, grad, raises, run_script
from support.devices import GPU, GPUS, address_of, needs_two

import rowkit as rk

VALUES = np.arange(6, dtype="float32").reshape(3, 2)


@pytest.fixture
def x():
    return rk.Tensor(VALUES, device="cuda")


def test_to_and_back(x):
    assert (x.device, x.to("cpu").device, x.copy().device, rk.Tensor(x).device) == (GPU, "cpu", GPU, GPU)
    assert address_of(x.to(GPU)) == address_of(rk.asarray(x)) == address_of(x)
    assert address_of(rk.Tensor(x, device=GPU)) != address_of(x)
    assert_same(x[::-1, 1].to("cpu"), VALUES[::-1, 1])
    assert_same(rk.asarray(VALUES.T).to(GPU), VALUES.T)


def test_numpy_gets_a_copy(x):
    x.numpy()[:] = 9
    assert_same(np.asarray(x), VALUES)
    assert_same(np.from_dlpack(x, device="cpu"), VALUES)
    assert x[1, 1].item() == 3
    with raises(BufferError, "GPU"):
        memoryview(x)
    with raises(ValueError, "without a copy"):
        np.asarray(x, copy=False)
    with raises(ValueError, "read-only"):
        np.negative(VALUES, out=x)


def test_repr_pickle_and_deepcopy_keep_the_device(x):
    assert repr(x[0]) == "Tensor([0., 1.], dtype=float32, device='cuda:0')"
    weight = rk.Parameter(x, "weight")
    for duplicate in (copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert (type(duplicate), duplicate.name, duplicate.device) == (rk.Parameter, "weight", GPU)
        assert_same(duplicate, VALUES)


def test_numbers_lists_and_host_ids_follow_the_data(x):
    assert_holds([1, 2] * x[1] + np.float32(1) + rk.Tensor(1.0), [4, 8])
    assert_holds(rk.where([True, False], x[0], [7, 8]), [0, 8])
    assert_holds(rk.concat([[9.0], x[0]]), [9, 0, 1])
    assert_holds(rk.embedding_bag(x, np.array([1, 2]), [0, 2], weights=[1, 10]), [[42, 53]])
    assert_holds(rk.one_hot([1], 2, rk.Tensor(5.0), out=x[:1]), [[0, 5]])
    assert_holds(rk.jit(lambda x, scale: x[2] * scale)(x, [2, 3]), [8, 15])
    assert_holds(rk.vjp(lambda: x[2] * 2, x)[1]([1, 2])[2], [2, 4])


def test_assignment_takes_a_source_from_anywhere(x):
    host = rk.zeros((3, 2))
    x[:, 0] = np.array([7, 8, 9])
    host[::-1] = x
    assert_holds(host, [[9, 5], [8, 3], [7, 1]])


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: x + VALUES,
        lambda x: rk.concat([rk.Tensor(VALUES), x]),
        lambda x: rk.gather(VALUES, x.argmax(1)),
        lambda x: rk.gather(x, [0, 1, 2], out=VALUES.copy()),
        lambda x: rk.index_add(x, [0, 1, 2], VALUES),
        lambda x: rk.embedding_bag(x, [[0]], weights=VALUES[:1, :1]),
        lambda x: rk.RowTensor(x.argmax(1), VALUES, (3, 2)),
        lambda x: rk.RowTensor([0, 1, 2], VALUES, (3, 2)) + x,
        lambda x: rk.optim.SGD(x, 0.1).step(VALUES),
        lambda x: rk.optim.SGD(x, 0.1).step(rk.RowTensor([0, 1, 2], VALUES, (3, 2))),
        lambda x: rk.Tensor(1.0).__iadd__(x[0, 0]),
    ],
)
def test_mixed_devices_are_refused(x, mix):
    with raises(ValueError, "cpu", GPU):
        mix(x)
    assert_same(x, VALUES)


def test_gradients_cross_devices(x):
    scale = rk.Tensor(2.0)
    host = rk.Tensor(VALUES)
    by_host, by_scale = grad(lambda: (host.to(GPU) * x * scale).sum().to("cpu"), [host, scale])
    assert (by_host.device, by_scale.device) == ("cpu", "cpu")
    assert_same([by_host, by_scale], [2 * VALUES, np.float32(55)])
    assert grad(lambda: host.sum(), x).device == GPU


def test_a_row_tensor_moves_whole():
    rows = rk.RowTensor([2, 2], [1.0, 2.0], (3,)).to(GPU)
    assert (rows.device, rows.indices.device, rows.dense_shape) == (GPU, GPU, (3,))
    assert_rows(rows.coalesce().to("cpu"), [2], [3])


def test_a_graph_is_recorded_for_each_device(x):
    double = rk.jit(lambda x: x * 2)
    assert [double(tensor).device for tensor in (x, VALUES, x)] == [GPU, "cpu", GPU]
    assert double.traces == 2


@needs_two
def test_two_gpus(x):
    far = (x + 1).to("cuda:1")
    x[...] = 0
    assert (far.device, far.__dlpack_device__()) == ("cuda:1", (capsules.CUDA, 1))
    with raises(ValueError, GPU, "cuda:1"):
        x + far
    with raises(IndexError, "is 3"):
        rk.optim.SGD([x, far], 1).step([rk.ones_like(x), rk.RowTensor([3], far[:1], (3, 2))])
    rk.optim.SGD([x, far], 1).step([rk.ones_like(x), rk.RowTensor([2], far[:1], (3, 2))])
    assert_same([x, far.to(GPU)], [np.full_like(VALUES, -1), np.float32([[1, 2], [3, 4], [4, 4]])])


def test_an_absent_gpu_is_named():
    with raises(RuntimeError, "cuda:99", f"cuda:{len(GPUS) - 1}"):
        rk.zeros(1, device="cuda:99")


def test_dlpack_describes_the_device(x):
    capsule = x[1:].__dlpack__(max_version=(1, 0))
    described = capsules.contents(capsule).tensor
    assert (described.device_type, described.device_id, described.data) == (capsules.CUDA, 0, address_of(x) + 8)
    assert address_of(rk.from_dlpack(capsules.LegacyExporter(x))) == address_of(x)
    with raises(ValueError, "stream is 0"):
        x.__dlpack__(stream=0)
    with raises(BufferError, GPU):
        x.__dlpack__(dl_device=(capsules.CPU, 0), copy=False)


def test_gpu_memory_is_counted():
    rk.empty_cache()
    before = rk.memory_stats()["gpu_allocated_bytes"]
    tensor = rk.empty(1000, device=GPU)
    assert rk.memory_stats()["gpu_allocated_bytes"] == before + 4000
    del tensor
    assert rk.memory_stats()["gpu_allocated_bytes"] == before


def test_a_forked_child_is_told_why_and_keeps_the_cpu():
    script = """
        import os, warnings, rowkit as rk
        warnings.simplefilter("ignore")
        tensor = rk.ones(3, device="cuda")
        if os.fork() == 0:
            try:
                tensor + 1
            except RuntimeError as error:
                del tensor
                rk.empty_cache()
                print("spawn" in str(error), rk.ones(2).sum().item(), flush=True)
            os._exit(0)
        os.wait()
        borrowed = rk.from_dlpack(tensor) + 1
    """
    assert run_script(script) == "True 2.0"
