"""The older path of :mod:`.function`, which also holds some primitives that are ready to call."""

from . import operations as _operations
from .function import *  # noqa: F403

cast = _operations.Cast()
dtype = _operations.DType()
reduce_max = _operations.ReduceMax()
reduce_mean = _operations.ReduceMean()
reduce_sum = _operations.ReduceSum()
