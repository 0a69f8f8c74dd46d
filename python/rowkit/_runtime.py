"""What rowkit runs on."""

import contextlib
from collections.abc import Iterator
from typing import TypedDict

from . import _core


class Info(TypedDict):
    version: str
    isa: str
    threads: int
    devices: list[str]
    gpu_names: dict[str, str]


def info() -> Info:
    """Return the version, the CPU kernels' instruction set, the number of threads, the devices and each GPU's model."""
    gpus = {f"cuda:{index}": name for index, name in enumerate(_core.gpu_names())}
    return {
        "version": _core.version,
        "isa": _core.isa,
        "threads": _core.get_num_threads(),
        "devices": ["cpu", *gpus],
        "gpu_names": gpus,
    }


@contextlib.contextmanager
def stream(handle: int) -> Iterator[None]:
    """Queue this thread's work on a CUDA stream, for the GPU that it belongs to. 0 is the legacy default stream.

    ``handle`` is a ``cudaStream_t`` as an int: ``cuda_stream`` of PyTorch's streams, or ``ptr`` of CuPy's.
    """
    if not isinstance(handle, int) or isinstance(handle, bool):
        raise TypeError(f"stream: handle must be an int, such as a stream's cuda_stream, not {type(handle).__name__}")
    if not 0 <= handle < 2**63:
        raise ValueError(f"stream: {handle} is not a stream's handle")
    previous = _core.swap_stream(handle)
    try:
        yield
    finally:
        _core.swap_stream(previous)
