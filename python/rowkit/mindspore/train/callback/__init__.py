"""What ``Model`` calls around its steps and epochs."""

from ._callback import Callback, RunContext
from ._checkpoint import CheckpointConfig, ModelCheckpoint
from ._monitors import LossMonitor, TimeMonitor

__all__ = ["Callback", "CheckpointConfig", "LossMonitor", "ModelCheckpoint", "RunContext", "TimeMonitor"]
