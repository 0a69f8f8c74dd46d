"""Tensors, Parameters, dtypes and ``jit``."""

from . import dtype as dtype
from . import initializer as initializer
from .api import jit as jit
from .api import ms_function as ms_function
from .dtype import *  # noqa: F403
from .parameter import Parameter as Parameter
from .parameter import ParameterTuple as ParameterTuple
from .seed import set_seed as set_seed
from .sparse_tensor import RowTensor as RowTensor
from .sparse_tensor import RowTensorInner as RowTensorInner
from .tensor import Tensor as Tensor
