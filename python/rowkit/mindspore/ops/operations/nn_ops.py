"""The primitives that MindSpore files under neural networks."""

from ._elementwise import ReLU as ReLU
from ._elementwise import Sigmoid as Sigmoid
from ._elementwise import Softplus as Softplus
from ._elementwise import Tanh as Tanh
from ._one_hot import OneHot as OneHot
from ._reductions import LogSoftmax as LogSoftmax
from ._sparse_optimizers import FusedSparseAdam as FusedSparseAdam
from ._sparse_optimizers import FusedSparseFtrl as FusedSparseFtrl
from ._sparse_optimizers import FusedSparseLazyAdam as FusedSparseLazyAdam
from ._sparse_optimizers import FusedSparseProximalAdagrad as FusedSparseProximalAdagrad
from ._sparse_optimizers import SparseApplyAdagrad as SparseApplyAdagrad
from ._sparse_optimizers import SparseApplyFtrl as SparseApplyFtrl
from ._sparse_optimizers import SparseApplyProximalAdagrad as SparseApplyProximalAdagrad
