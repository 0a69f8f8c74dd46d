"""Operators on functions, and the older path of some functions that are made of several primitives."""

from ..function import clip_by_global_norm as clip_by_global_norm
from ..function import clip_by_value as clip_by_value
from ..function import dot as dot
from ..function import matmul as matmul
from ..function import repeat_elements as repeat_elements
from ..function import tensor_dot as tensor_dot
from ._maps import HyperMap, Map, MultitypeFuncGraph
from .base import GradOperation

__all__ = ["GradOperation", "HyperMap", "Map", "MultitypeFuncGraph"]
