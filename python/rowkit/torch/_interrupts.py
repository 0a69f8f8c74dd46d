"""Keeps Ctrl-C from coming between the parts of a step."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Put Python's handler of SIGINT, and so a `KeyboardInterrupt`, off until the end of the block."""
    handler = signal.getsignal(signal.SIGINT)
    # Handlers run only on the main thread.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda number, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames.pop())
