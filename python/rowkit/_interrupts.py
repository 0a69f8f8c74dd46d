"""Keeps a signal's handler, which may raise or save a checkpoint, from coming between the parts of a step or a load."""

import contextlib
import ctypes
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
_sigaction = ctypes.CDLL(None).sigaction
# It has room for any system's struct sigaction, which is only saved and put back.
_Action = ctypes.c_uint64 * 64

_Handler = Callable[[int, FrameType | None], Any]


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
def _deferring(number: int, handler: _Handler) -> Iterator[None]:
    frames: list[FrameType | None] = []
    _set_handler(number, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        _set_handler(number, handler)
        if frames:
            handler(number, frames.pop())


def _set_handler(number: int, handler: _Handler) -> None:
    """Replace only Python's handler. `signal.signal` also drops `siginterrupt`, and C handlers like faulthandler's."""
    _sigaction(number, None, action := _Action())
    try:
        signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)
