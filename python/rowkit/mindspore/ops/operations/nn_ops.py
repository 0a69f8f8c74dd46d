"""The primitives that MindSpore files under neural networks."""

from ._elementwise import ReLU, Sigmoid, Softplus, Tanh
from ._one_hot import OneHot
from ._reductions import LogSoftmax
from ._sparse_optimizers import (
    FusedSparseAdam,
    FusedSparseFtrl,
    FusedSparseLazyAdam,
    FusedSparseProximalAdagrad,
    SparseApplyAdagrad,
    SparseApplyFtrl,
    SparseApplyProximalAdagrad,
)

__all__ = [
    "FusedSparseAdam",
    "FusedSparseFtrl",
    "FusedSparseLazyAdam",
    "FusedSparseProximalAdagrad",
    "LogSoftmax",
    "OneHot",
    "ReLU",
    "Sigmoid",
    "Softplus",
    "SparseApplyAdagrad",
    "SparseApplyFtrl",
    "SparseApplyProximalAdagrad",
    "Tanh",
]
