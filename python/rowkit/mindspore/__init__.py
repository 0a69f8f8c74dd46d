"""MindSpore's names and module paths for the operators that take an index, as thin adapters over rowkit.

Run a MindSpore program unchanged with ``python -m rowkit.mindspore script.py``, or call :func:`install` before
``import mindspore``. Modules without a leading underscore sit where MindSpore has them.
"""

from . import _imports
from . import common as common
from . import communication as communication
from . import context as context
from . import dataset as dataset
from . import experimental as experimental
from . import log as log
from . import mindrecord as mindrecord
from . import nn as nn
from . import numpy as numpy
from . import ops as ops
from . import parallel as parallel
from . import train as train
from ._imports import install as install
from .common import Parameter as Parameter
from .common import ParameterTuple as ParameterTuple
from .common import RowTensor as RowTensor
from .common import Tensor as Tensor
from .common import dtype as dtype
from .common import jit as jit
from .common import ms_function as ms_function
from .common import set_seed as set_seed
from .common.dtype import *  # noqa: F403
from .context import *  # noqa: F403
from .ops import grad as grad
from .ops import value_and_grad as value_and_grad
from .ops import vmap as vmap
from .train import Callback as Callback
from .train import CheckpointConfig as CheckpointConfig
from .train import FixedLossScaleManager as FixedLossScaleManager
from .train import LossMonitor as LossMonitor
from .train import Model as Model
from .train import ModelCheckpoint as ModelCheckpoint
from .train import RunContext as RunContext
from .train import TimeMonitor as TimeMonitor
from .train import load_checkpoint as load_checkpoint
from .train import load_param_into_net as load_param_into_net
from .train import save_checkpoint as save_checkpoint

_imports.explain_missing_names()
