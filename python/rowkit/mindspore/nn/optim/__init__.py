"""Optimizers: Cells that are called with a gradient for each of their Parameters."""

from . import _init_args, optimizer
from .ada_grad import Adagrad
from .adam import Adam, AdamWeightDecay
from .ftrl import FTRL
from .lazyadam import LazyAdam
from .momentum import Momentum
from .optimizer import Optimizer
from .proximal_ada_grad import ProximalAdagrad
from .sgd import SGD

__all__ = ["FTRL", "SGD", "Adagrad", "Adam", "AdamWeightDecay", "LazyAdam", "Momentum", "Optimizer", "ProximalAdagrad"]

# Programs import it from this module.
vars(optimizer)["opt_init_args_register"] = _init_args.opt_init_args_register
