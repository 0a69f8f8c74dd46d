"""Activations."""

from ...common import Tensor
from .. import operations as P
from ..primitive import _as_function

__all__ = ["log_softmax", "relu", "sigmoid", "softplus"]

sigmoid = _as_function(P.Sigmoid, __name__)


def log_softmax(logits: Tensor, axis: int = -1) -> Tensor:
    """Return the logarithm of the softmax along ``axis``."""
    return P.LogSoftmax(axis)(logits)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return ``max(input, 0)``, which ``inplace`` also writes to ``input``."""
    result = P.ReLU()(input)
    return P.Assign()(input, result) if inplace else result


def softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """Return ``log(1 + exp(beta * input)) / beta``, or ``input`` where ``beta * input`` is above ``threshold``."""
    scaled = P.Mul()(input, beta)
    return P.Select()(scaled > threshold, input, P.Softplus()(scaled) / beta)
