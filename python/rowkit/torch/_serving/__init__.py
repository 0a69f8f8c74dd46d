"""A module in one of rowkit's files, and its tables in 8 or 4 bits."""

from ._loading import load
from ._quantizing import quantize
from ._saving import save

__all__ = ["load", "quantize", "save"]
