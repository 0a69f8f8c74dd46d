"""MindSpore's path to Tensor."""

from .._tensor import Tensor

__all__ = ["Tensor"]
