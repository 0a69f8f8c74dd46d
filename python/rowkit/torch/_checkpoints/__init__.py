"""Saves a module and its optimizers to a folder, and loads them on any number of ranks."""

from ._calls import Checkpoints, load_sharded, save_sharded

__all__ = ["Checkpoints", "load_sharded", "save_sharded"]
