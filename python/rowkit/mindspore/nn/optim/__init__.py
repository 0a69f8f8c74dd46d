"""Optimizers: Cells that are called with a gradient for each of their Parameters."""

from .ada_grad import Adagrad
from .adam import Adam, AdamWeightDecay
from .ftrl import FTRL
from .lazyadam import LazyAdam
from .momentum import Momentum
from .optimizer import Optimizer
from .proximal_ada_grad import ProximalAdagrad
from .sgd import SGD

__all__ = ["FTRL", "SGD", "Adagrad", "Adam", "AdamWeightDecay", "LazyAdam", "Momentum", "Optimizer", "ProximalAdagrad"]
