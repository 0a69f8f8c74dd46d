"""Puts operands on the device that the context's target runs on.

A Tensor that is elsewhere is copied for each use. Parameters are written in place and get sparse gradients, which a
copy would lose, so they are moved instead. All of them move at once: which ones a function uses shows only while it is
being recorded, and by then it is too late to move them.
"""

import os
import threading
import weakref
from typing import Any

import rowkit as rk
from rowkit.extend import is_array, is_recording, move

from . import _tracing, context


class _Parameters:
    """The Parameters that are alive."""

    def __init__(self) -> None:
        self._common_device: str | None = None
        # The keys are ids, because a set would compare its members with the elementwise ==.
        self._members: weakref.WeakValueDictionary[int, rk.Tensor] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        # The thread that held the lock may not exist in a forked child.
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def add(self, parameter: rk.Tensor) -> None:
        with self._lock:
            self._members[id(parameter)] = parameter
            if parameter.device != self._common_device:
                self._common_device = None

    def move_to(self, device: str) -> None:
        """Move them all, unless a tape or a recording is open. Graphs are then recorded again."""
        if device == self._common_device or _tracing.is_active() or is_recording():
            return
        with self._lock:
            # Running out of memory would leave them on two devices.
            self._common_device = None
            for parameter in list(self._members.values()):
                if parameter.device != device:
                    move(parameter, device)
            self._common_device = device


parameters = _Parameters()


def prepare_target() -> str:
    """Move the Parameters to the target's device, and return that device."""
    device = context._device()
    parameters.move_to(device)
    return device


def on(device: str, value: Any) -> Any:
    """Return a tensor, a RowTensor or an array on ``device``, copied only if need be, and anything else as it is."""
    if isinstance(value, rk.Tensor):
        return value if value.device == device else rk.Tensor.to(value, device)
    if isinstance(value, rk.RowTensor):
        return value if value.device == device else rk.RowTensor.to(value, device)
    return on(device, rk.asarray(value)) if is_array(value) else value


def on_target(*values: object) -> list[Any]:
    """Return the operands of one operator on the target's device."""
    device = prepare_target()
    # A NumPy float64, such as np.sqrt(width), is a Python float to MindSpore, and so widens no Tensor.
    return [float(value) if isinstance(value, float) else on(device, value) for value in values]
