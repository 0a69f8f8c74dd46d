"""Primitives."""

from . import _inner_ops as _inner_ops
from .array_ops import EmbeddingLookup, Gather, GatherV2, SparseGatherV2
from .math_ops import IndexAdd
from .nn_ops import OneHot

__all__ = ["EmbeddingLookup", "Gather", "GatherV2", "IndexAdd", "OneHot", "SparseGatherV2"]
