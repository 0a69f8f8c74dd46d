"""Lets a framework supply the memory of rowkit's tensors."""

from collections.abc import Callable
from typing import Protocol

from . import _core


class Allocation(Protocol):
    """Memory that goes back to its allocator when the object is dropped, as a PyTorch storage's does."""

    def data_ptr(self) -> int: ...


class using_allocator:
    """Within the block, queue this thread's work on ``stream``, and take new tensors on ``device`` from ``allocate``.

    ``allocate(nbytes)`` gives memory for that stream, or raises. ``reclaim()`` empties the allocator's cache. Both are
    called in the middle of an op, and must not use rowkit.
    """

    __slots__ = ("_allocator", "_stream")

    def __init__(
        self, device: str, stream: int, allocate: Callable[[int], Allocation], reclaim: Callable[[], object]
    ) -> None:
        self._stream = stream
        self._allocator: tuple[str, tuple[object, object] | None] = device, (allocate, reclaim)

    def __enter__(self) -> None:
        self._allocator = _core.swap_allocator(*self._allocator)
        try:
            self._stream = _core.swap_stream(self._stream)
        except TypeError:
            self._allocator = _core.swap_allocator(*self._allocator)
            raise

    def __exit__(self, *error: object) -> None:
        self._stream = _core.swap_stream(self._stream)
        self._allocator = _core.swap_allocator(*self._allocator)
