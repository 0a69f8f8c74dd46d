"""Activations and dropout."""

from typing import TYPE_CHECKING

import rowkit as rk

from ... import _checks
from ..._errors import not_provided
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..primitive import _as_function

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


def softmax(input: Tensor, axis: int = -1, *, dtype: rk.DType | None = None) -> Tensor:
    """Return the softmax along ``axis``, of the input converted to ``dtype`` if that is given."""
    return P.Softmax(axis)(input if dtype is None else P.Cast()(input, dtype))


def logsigmoid(x: Tensor) -> Tensor:
    """Return ``log(sigmoid(x))``, which stays finite for any finite ``x``."""
    return -P.Softplus()(P.Neg()(x))


def silu(input: Tensor) -> Tensor:
    """Return ``input * sigmoid(input)``."""
    return P.Sigmoid()(input) * input


def relu6(x: Tensor) -> Tensor:
    """Return ``min(max(x, 0), 6)``."""
    return P.ReLU6()(x)


def leaky_relu(input: Tensor, alpha: float = 0.2) -> Tensor:
    """Return ``input`` where it is positive, and ``alpha * input`` elsewhere."""
    return P.Select()(P.Greater()(input, 0), input, P.Mul()(input, alpha))


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return :func:`leaky_relu` with one slope, or with one for each place along axis 1."""
    return P.PReLU()(input, weight)


def elu(input_x: Tensor, alpha: float = 1.0) -> Tensor:
    """Return ``input_x`` where it is positive, and ``alpha * (exp(input_x) - 1)`` elsewhere."""
    return P.Elu(alpha)(input_x)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return the Gaussian error linear unit. rowkit has no error function, so ``approximate`` must be ``"tanh"``."""
    if _checks.choice("gelu", "approximate", approximate, ("none", "tanh")) == "none":
        raise NotImplementedError(not_provided("the exact gelu, only its approximation by tanh"))
    return P.GeLU()(input)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, seed: int | None = None) -> Tensor:
    """Return ``input`` with each element zeroed with the chance ``p`` and the others scaled up; see ``Dropout``."""
    if not 0 <= _checks.number("dropout", "p", p, "finite") < 1:
        raise ValueError(f"dropout: p must be in [0, 1), but is {p}")
    if not _checks.flag("dropout", "training", training):
        return input
    return P.Dropout(1 - p, *(() if seed is None else (seed, 1)))(input)[0]


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
