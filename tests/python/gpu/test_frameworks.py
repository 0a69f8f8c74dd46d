"""DLPack with PyTorch, CuPy and JAX on a real GPU: shared memory, lifetimes and stream order."""

import contextlib
import ctypes
import gc
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.devices import needs_hardware

import rowkit as rk

pytestmark = needs_hardware

VALUES = np.arange(24, dtype=np.float32).reshape(6, 4)
# Long enough that a consumer which does not wait is sure to read too early.
STALL_MICROSECONDS = 300_000
CU_STREAM_NON_BLOCKING = 1
LEGACY_STREAM = 0


class Driver:
    """The few calls of CUDA's driver that make a stream and hold it up, whichever framework is installed."""

    def __init__(self):
        self._library = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self._call("cuCtxSetCurrent", context)

    def _call(self, name, *arguments):
        assert getattr(self._library, name)(*arguments) == 0, name

    def new_stream(self):
        """A stream that has no implicit order with the legacy one."""
        stream = ctypes.c_void_p()
        self._call("cuStreamCreate", ctypes.byref(stream), CU_STREAM_NON_BLOCKING)
        return stream.value

    def stall(self, stream):
        usleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
        self._call("cuLaunchHostFunc", ctypes.c_void_p(stream), usleep, ctypes.c_void_p(STALL_MICROSECONDS))

    def is_busy(self, stream):
        return self._library.cuStreamQuery(ctypes.c_void_p(stream)) != 0

    def synchronize(self):
        self._call("cuCtxSynchronize")


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")
        if not self.module.cuda.is_available():
            pytest.skip("this PyTorch has no GPU")
        self.from_dlpack = self.module.from_dlpack

    def array(self, values):
        return self.module.tensor(values, device="cuda:0")

    def address(self, array):
        return array.data_ptr()

    def numpy(self, array):
        return array.cpu().numpy()

    @contextlib.contextmanager
    def own_stream(self):
        stream = self.module.cuda.Stream()
        with self.module.cuda.stream(stream):
            yield stream.cuda_stream


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        self.from_dlpack = self.module.from_dlpack

    def array(self, values):
        return self.module.asarray(values)

    def address(self, array):
        return array.data.ptr

    def numpy(self, array):
        return array.get()

    @contextlib.contextmanager
    def own_stream(self):
        with self.module.cuda.Stream(non_blocking=True) as stream:
            yield stream.ptr


class Jax:
    def __init__(self):
        # JAX would otherwise take three quarters of the card from the tests that follow.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.module = pytest.importorskip("jax")
        if self.module.default_backend() != "gpu":
            pytest.skip("this JAX has no GPU")
        self.from_dlpack = self.module.numpy.from_dlpack

    def array(self, values):
        return self.module.numpy.asarray(values)

    def address(self, array):
        return array.unsafe_buffer_pointer()

    def numpy(self, array):
        return np.asarray(array)

    def own_stream(self):
        """JAX always works on streams of its own."""
        return contextlib.nullcontext()


@pytest.fixture(params=[Torch, CuPy, Jax])
def framework(request):
    return request.param()


@pytest.fixture(params=[Torch, CuPy])
def mutable(request):
    """A framework whose arrays can be written, and whose stream can be chosen."""
    return request.param()


@pytest.fixture(scope="module")
def driver():
    return Driver()


@pytest.fixture(params=["legacy stream", "own stream"])
def stream(request, driver):
    """The stream that rowkit works on during the test."""
    handle = LEGACY_STREAM if request.param == "legacy stream" else driver.new_stream()
    with rk.stream(handle):
        yield handle
    driver.synchronize()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "float16", "float32"])
def test_a_round_trip_keeps_the_memory(framework, dtype):
    values = VALUES.astype(dtype)
    array = framework.array(values)
    tensor = rk.from_dlpack(array)
    assert tensor.device == "cuda:0"
    assert_array_equal(tensor.numpy(), values, strict=True)
    back = framework.from_dlpack(tensor)
    assert framework.address(back) == framework.address(array)
    assert_array_equal(framework.numpy(back), values, strict=True)


def test_exports_of_one_tensor_share_its_memory(framework):
    tensor = rk.Tensor(VALUES, device="cuda")
    first, second = framework.from_dlpack(tensor), framework.from_dlpack(tensor)
    assert framework.address(first) == framework.address(second)
    assert_array_equal(framework.numpy(first), VALUES, strict=True)


def test_ops_take_a_frameworks_arrays(framework):
    ids = np.array([5, 0, 5], np.int32)
    rows = rk.gather(framework.array(VALUES), framework.array(ids))
    assert rows.device == "cuda:0"
    assert_array_equal(framework.numpy(framework.from_dlpack(rows)), VALUES[ids])


def test_a_write_by_rowkit_reaches_a_strided_array(mutable):
    array, expected = mutable.array(VALUES), VALUES.copy()
    view = array[1::2, ::2]
    rk.index_add(view, [2, 2], mutable.array(np.ones((2, 2), np.float32)), out=view)
    expected[5, ::2] += 2
    assert_array_equal(mutable.numpy(array), expected)


def test_a_write_by_the_framework_reaches_a_strided_tensor(mutable):
    tensor, expected = rk.Tensor(VALUES, device="cuda"), VALUES.copy()
    view = mutable.from_dlpack(tensor[1::2, ::2])
    view += 100
    expected[1::2, ::2] += 100
    assert_array_equal(tensor.numpy(), expected)


def test_bfloat16_with_pytorch():
    torch = Torch().module
    array = torch.tensor(VALUES, device="cuda:0").bfloat16()
    rows = torch.from_dlpack(rk.gather(array, [3, 1]))
    assert rows.dtype == torch.bfloat16
    assert torch.equal(rows, array[[3, 1]])


def test_memory_outlives_the_object_that_it_came_from(framework):
    imported = rk.from_dlpack(framework.array(VALUES))
    exported = framework.from_dlpack(rk.Tensor(VALUES, device="cuda"))
    gc.collect()
    # Had either block been freed, its library's cache would hand it out again here.
    others = [(framework.array(-VALUES), rk.Tensor(-VALUES, device="cuda")) for _ in range(8)]
    assert_array_equal(imported.numpy(), VALUES)
    assert_array_equal(framework.numpy(exported), VALUES)
    del others


# The first use of a kernel or of a block of memory can wait for the whole card, which would hide a missing wait.
# So each test of order runs its steps several times, with other values each time.
ROUNDS = (1, 2, 3)


def test_the_framework_waits_for_rowkits_stream(framework, driver, stream):
    tensor = rk.Tensor(VALUES, device="cuda")
    with framework.own_stream():
        for doublings in ROUNDS:
            driver.synchronize()
            driver.stall(stream)
            tensor += tensor
            was_queued = driver.is_busy(stream)
            assert_array_equal(framework.numpy(framework.from_dlpack(tensor) + 1), VALUES * 2**doublings + 1)
    assert was_queued


def test_rowkit_waits_for_the_frameworks_stream(mutable, driver, stream):
    array = mutable.array(VALUES)
    with mutable.own_stream() as producer:
        for doublings in ROUNDS:
            driver.synchronize()
            driver.stall(producer)
            array += array
            was_queued = driver.is_busy(producer)
            assert_array_equal((-rk.from_dlpack(array)).numpy(), -VALUES * 2**doublings)
    assert was_queued


def test_rowkit_waits_for_a_long_computation_in_jax(stream):
    jax, size = Jax().module, 4096
    identity = jax.numpy.eye(size, dtype="float32")
    # JAX's stream cannot be stalled from outside, so it is kept busy with products that change nothing.
    slow = jax.jit(lambda x, identity: jax.lax.fori_loop(0, 100, lambda _, x: x @ identity, x)[0])
    for value in ROUNDS:
        row = slow(jax.numpy.full((size, size), value, "float32"), identity)
        assert_array_equal((-rk.from_dlpack(row)).numpy(), np.full(size, -value))
