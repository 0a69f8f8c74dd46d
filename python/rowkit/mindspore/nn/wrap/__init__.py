"""Cells that wrap a network."""

from .cell_wrapper import TrainOneStepCell, WithLossCell

__all__ = ["TrainOneStepCell", "WithLossCell"]
