"""DLPack's protocol: devices, streams and versions. The capsules are made and read in C."""

from typing import TYPE_CHECKING, Any

from . import _core, _implicit

if TYPE_CHECKING:
    from ._tensors import Tensor

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
NO_STREAM, LEGACY_STREAM = -1, 1


def device_of(tensor: "Tensor") -> tuple[int, int]:
    return (_CPU, 0) if tensor.device == "cpu" else (_CUDA, int(tensor.device.removeprefix("cuda:")))


def export(
    tensor: "Tensor",
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """Return a capsule. On a GPU, the consumer's stream first waits for the work that is queued."""
    _implicit.refuse_gradient(tensor, "DLPack", BufferError)
    if dl_device is not None and tuple(dl_device) != device_of(tensor):
        if tuple(dl_device) != (_CPU, 0) or copy is False:
            raise BufferError(f"__dlpack__: cannot share a tensor on {tensor.device} with DLPack's device {dl_device}")
        tensor = _core.to_device(tensor, "cpu")
    if tensor.device == "cpu":
        stream = NO_STREAM
    elif stream is None:
        stream = LEGACY_STREAM
    elif stream == 0 or stream < NO_STREAM:
        raise ValueError(f"__dlpack__: stream is {stream}, which DLPack does not allow; the default stream is 1")
    return _core.to_capsule(tensor, max_version is not None and max_version[0] >= 1, copy, stream)


def consume(producer: Any) -> "Tensor":
    """Return a tensor over a producer's memory. On a GPU, this thread's stream first waits for the producer's work."""
    kind, index = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (_CPU, 0)
    stream = _core.stream_on(f"cuda:{index}") if kind in (_CUDA, _CUDA_MANAGED) else None
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = producer.__dlpack__(stream=stream)
    return _core.from_capsule(capsule)
