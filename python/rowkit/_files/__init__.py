"""Tensors and quantised tables in safetensors files. docs/formats.md specifies what is stored."""

from .loading import load, load_metadata
from .writing import save

__all__ = ["load", "load_metadata", "save"]
