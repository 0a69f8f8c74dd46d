"""Cells that wrap a network."""

from .cell_wrapper import TrainOneStepCell, WithLossCell
from .grad_reducer import DistributedGradReducer

__all__ = ["DistributedGradReducer", "TrainOneStepCell", "WithLossCell"]
