"""The primitives that MindSpore files under arrays."""

from ._elementwise import OnesLike, Select, ZerosLike
from ._gathers import EmbeddingLookup, Gather, GatherD, GatherNd, GatherV2, SparseGatherV2
from ._reductions import Argmax
from ._scatters import ScatterAdd, ScatterDiv, ScatterMax, ScatterMin, ScatterMul, ScatterSub, ScatterUpdate
from ._segments import Unique, UnsortedSegmentMax, UnsortedSegmentMin, UnsortedSegmentSum
from ._shapes import Cast, Concat, DType, ExpandDims, Reshape, Shape, Split, Transpose

__all__ = [
    "Argmax",
    "Cast",
    "Concat",
    "DType",
    "EmbeddingLookup",
    "ExpandDims",
    "Gather",
    "GatherD",
    "GatherNd",
    "GatherV2",
    "OnesLike",
    "Reshape",
    "ScatterAdd",
    "ScatterDiv",
    "ScatterMax",
    "ScatterMin",
    "ScatterMul",
    "ScatterSub",
    "ScatterUpdate",
    "Select",
    "Shape",
    "SparseGatherV2",
    "Split",
    "Transpose",
    "Unique",
    "UnsortedSegmentMax",
    "UnsortedSegmentMin",
    "UnsortedSegmentSum",
    "ZerosLike",
]
