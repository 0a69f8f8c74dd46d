"""Operators as functions."""

from ._grad import grad, value_and_grad
from .array_func import gather, one_hot
from .math_func import index_add
from .vmap_func import vmap

__all__ = ["gather", "grad", "index_add", "one_hot", "value_and_grad", "vmap"]
