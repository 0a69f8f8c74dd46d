"""Keeps a signal's handler, which may raise or save a checkpoint, from coming between the parts of a step."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

# Ctrl-C, what schedulers send before they stop a job, a time limit, and the death of a DataLoader's worker.
_SIGNALS = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGCHLD,
)


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Put Python's handlers of those signals, and so a `KeyboardInterrupt`, off until the end of the block."""
    with contextlib.ExitStack() as stack:
        # Handlers run only on the main thread.
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                stack.enter_context(_deferring(number, handler))
        yield


@contextlib.contextmanager
def _deferring(number: int, handler: Callable[[int, FrameType | None], Any]) -> Iterator[None]:
    frames: list[FrameType | None] = []
    signal.signal(number, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if frames:
            handler(number, frames.pop())
