"""Every deep-learning operation that takes an index: gathers, embeddings, index-adds and sparse training.

>>> table = rk.Parameter([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])
>>> loss, grad = rk.value_and_grad(lambda ids: rk.embedding_lookup(table, ids).sum(), table)([2, 2])
>>> rk.optim.SGD(table, lr=0.5).step(grad)
>>> table.tolist()
[[0.0, 1.0], [2.0, 3.0], [3.0, 4.0]]
"""

from . import _core, optim
from ._constructors import empty, full, full_like, normal, ones, ones_like, uniform, zeros, zeros_like
from ._core import (
    abs,
    argmax,
    clip,
    concat,
    embedding_bag,
    embedding_bag_argmax,
    embedding_bag_backward,
    embedding_bag_weights_backward,
    embedding_lookup,
    empty_cache,
    exp,
    gather,
    gather_elements,
    gather_nd,
    get_num_threads,
    index_add,
    log,
    log_softmax,
    max,
    maximum,
    mean,
    memory_stats,
    minimum,
    one_hot,
    relu,
    reshape,
    scatter,
    scatter_elements,
    scatter_nd,
    segment_reduce,
    set_num_threads,
    sigmoid,
    softplus,
    sqrt,
    square,
    stop_gradient,
    sum,
    tanh,
    transpose,
    unique,
    where,
)
from ._dtypes import (
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._dtypes import bool_ as bool
from ._files import load, load_metadata, save
from ._gradients import value_and_grad, vjp
from ._interchange import asarray, from_dlpack
from ._jit import jit
from ._quantized import QuantizedTable, quantize
from ._runtime import info, stream
from ._tensors import Parameter, RowTensor, Tensor

__version__ = _core.version

__all__ = [
    "DType", "Parameter", "QuantizedTable", "RowTensor", "Tensor", "abs", "argmax", "asarray", "bfloat16", "bool",
    "clip", "concat", "embedding_bag", "embedding_bag_argmax", "embedding_bag_backward",
    "embedding_bag_weights_backward", "embedding_lookup", "empty", "empty_cache", "exp", "float16", "float32",
    "float64", "from_dlpack", "full", "full_like", "gather", "gather_elements", "gather_nd", "get_num_threads",
    "index_add", "info", "int8", "int16", "int32", "int64", "jit", "load", "load_metadata", "log", "log_softmax", "max",
    "maximum", "mean", "memory_stats", "minimum", "normal", "one_hot", "ones", "ones_like", "optim", "quantize", "relu",
    "reshape", "save", "scatter", "scatter_elements", "scatter_nd", "segment_reduce", "set_num_threads", "sigmoid",
    "softplus", "sqrt", "square", "stop_gradient", "stream", "sum", "tanh", "transpose", "uint8", "uint16", "uint32",
    "uint64", "uniform", "unique", "value_and_grad", "vjp", "where", "zeros", "zeros_like",
]  # fmt: skip
