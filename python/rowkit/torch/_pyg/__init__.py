"""Converts PyTorch Geometric's layers. This package imports PyG, so it is loaded only once the program has done so."""

from .classes import convert_layers, revert_layers

__all__ = ["convert_layers", "revert_layers"]
