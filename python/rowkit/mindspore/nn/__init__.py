"""Cells."""

from . import optim as optim
from .cell import Cell as Cell
from .layer import *  # noqa: F403
