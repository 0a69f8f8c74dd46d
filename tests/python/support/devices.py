"""Helpers for tests on a GPU, or on the stand-in for one."""

import contextlib
import ctypes
import functools
import os
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

import rowkit as rk
from support import capsules

GPU = "cuda:0"
GPUS = rk.info()["gpu_names"]
IS_STAND_IN = "stand-in" in GPUS.get(GPU, "")

needs_stand_in = pytest.mark.skipif(not IS_STAND_IN, reason="needs the stand-in's controls")
needs_hardware = pytest.mark.skipif(IS_STAND_IN, reason="needs a real GPU")
needs_two = pytest.mark.skipif(len(GPUS) < 2, reason="needs two devices")


@functools.cache
def control(name):
    """One of the stand-in's own functions."""
    result, *arguments = {
        "count_waits": (c_int64,),
        "count_launches": (c_int64,),
        "count_blocks": (c_int64, c_int),
        "count_device_waits": (c_int64,),
        "current_device": (c_int,),
        "set_device": (None, c_int),
        "has_context": (c_bool, c_int),
        "allocate": (c_void_p, c_size_t),
        "fail_allocations": (c_int64, c_int64, c_int64),
        "new_stream": (c_void_p, c_int),
        "destroy_stream": (None, c_void_p),
        "synchronize": (None, c_void_p),
        "order": (None, c_void_p, c_void_p),
        "copy": (None, c_void_p, c_void_p, c_size_t, c_bool, c_void_p),
    }[name]
    return ctypes.CFUNCTYPE(result, *arguments)((f"stand_in_{name}", ctypes.CDLL(os.environ["ROWKIT_CUDA_LIBRARY"])))


def count_waits(fn, *args):
    """How often a call makes the host wait for the stand-in."""
    rk.empty_cache()
    before = control("count_waits")()
    fn(*args)
    return control("count_waits")() - before


def count_launches(fn, *args):
    """How many kernels, fills and copies a call queues on the stand-in."""
    before = control("count_launches")()
    fn(*args)
    return control("count_launches")() - before


@contextlib.contextmanager
def failing_allocations(successes, failures=2**62):
    control("fail_allocations")(successes, failures)
    try:
        yield
    finally:
        control("fail_allocations")(-1, 0)


def address_of(tensor):
    capsule = tensor.__dlpack__(stream=-1, max_version=(1, 0))
    return capsules.contents(capsule).tensor.data


class View(capsules.Producer):
    """Offers some of a GPU tensor's bytes as another library would, with any strides."""

    def __init__(self, memory, like, offset=0):
        code = {"b": capsules.BOOL, "i": capsules.INT, "u": capsules.UINT}.get(like.dtype.kind, capsules.FLOAT)
        super().__init__(
            np.empty(0),
            like.shape,
            [stride // like.itemsize for stride in like.strides],
            data=address_of(memory),
            byte_offset=offset,
            device_type=capsules.CUDA,
            code=capsules.BFLOAT if like.dtype.name == "bfloat16" else code,
            bits=8 * like.itemsize,
        )
        self.memory = memory

    def _delete(self, managed):
        super()._delete(managed)
        self.memory = None


def mirror(array):
    """A GPU tensor with an array's values, strides and alignment, and one of the bytes that it lies among."""
    low, high = np.lib.array_utils.byte_bounds(array if array.base is None else root_of(array))
    padded = np.zeros(low % 64 + high - low + 1, "uint8")
    ctypes.memmove(padded.ctypes.data + low % 64, low, high - low)
    memory = rk.Tensor(padded, device=GPU)
    return rk.from_dlpack(View(memory, array, array.ctypes.data - low + low % 64)), memory[low % 64 : -1]


def root_of(array):
    return root_of(array.base) if isinstance(array.base, np.ndarray) else array


def upload(array):
    """Like `mirror`, where DLPack can describe the strides."""
    is_described = array.size > 0 and all(stride % array.itemsize == 0 for stride in array.strides)
    return mirror(array)[0] if is_described else rk.Tensor(array, device=GPU)


def devices_in(result):
    if isinstance(result, tuple | list):
        return {device for item in result for device in devices_in(item)}
    return {result.device}
