"""Losses. Each takes a ``reduction`` of ``"mean"``, ``"sum"`` or ``"none"``."""

from typing import TYPE_CHECKING

import rowkit as rk

from ... import _checks, _dtypes
from ..._imports import defined_in
from ...common import Tensor
from .. import operations as P
from ..operations._elementwise import tensor_operands
from ..operations._losses import at_labels, paired, reduced
from ..operations._matrices import along_channels, check_channels


def binary_cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """Return the cross-entropy of probabilities, which MindSpore calls ``logits`` here, with labels."""
    return P.BinaryCrossEntropy(reduction)(logits, labels, weight)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the cross-entropy of ``sigmoid(input)`` with labels. ``pos_weight`` weighs the positives."""
    return P.BCEWithLogitsLoss(reduction)(input, target, weight, pos_weight)


def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Return the squared differences."""
    x, y = tensor_operands("mse_loss", input=input, target=target)
    differences = x - y
    dtype = differences.dtype if differences.dtype in _dtypes.FLOATS else rk.float32
    return reduced("mse_loss", rk.square(_dtypes.widened(differences, rk.float32)), reduction, dtype)


def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Return the absolute differences."""
    x, y = tensor_operands("l1_loss", input=input, target=target)
    return reduced("l1_loss", rk.abs(x - y), reduction)


def smooth_l1_loss(input: Tensor, target: Tensor, beta: float = 1.0, reduction: str = "none") -> Tensor:
    """Return ``d * d / (2 * beta)`` for an absolute difference ``d`` below ``beta``, and else ``d - beta / 2``."""
    x, y = paired("smooth_l1_loss", input, target)
    beta, distances = _checks.number("smooth_l1_loss", "beta", beta, "at least 0"), rk.abs(x - y)
    losses = rk.where(distances < beta, rk.square(distances) / (2 * beta), distances - beta / 2) if beta else distances
    return reduced("smooth_l1_loss", losses, reduction, input.dtype)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """Return ``max(0, margin - target * (input1 - input2))``."""
    owner = "margin_ranking_loss"
    first, second, signs = tensor_operands(owner, input1=input1, input2=input2, target=target)
    _checks.same_shape(f"{owner}: the three inputs must have the same shape", first, second, signs)
    return reduced(owner, rk.relu(margin - signs * (first - second)), reduction, first.dtype)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """Return, for each pair of rows, ``1 - cos`` where ``target`` is 1 and ``max(0, cos - margin)`` where it is -1."""
    owner = "cosine_embedding_loss"
    a, b = paired(owner, input1, input2)
    (signs,) = tensor_operands(owner, target=target)
    cosines = rk.sum(a * b, 1) / (rk.sqrt(rk.sum(rk.square(a), 1)) * rk.sqrt(rk.sum(rk.square(b), 1)))
    _checks.same_shape(f"{owner}: target must have the shape of the inputs without axis 1", cosines, signs)
    losses = rk.where(signs == 1, 1 - cosines, rk.where(signs == -1, rk.relu(cosines - margin), 0))
    return reduced(owner, losses, reduction, input1.dtype)


def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return minus the log-probability of each class in ``target``. The classes lie along axis 1.

    ``weight`` has one for each class, and the mean divides by the weights of the labels that are not ``ignore_index``.
    """
    logs, labels = tensor_operands("nll_loss", inputs=inputs, target=target)
    if logs.ndim == 1:
        logs, labels = logs[None], rk.reshape(labels, 1)
    terms, class_weights = _weighted_by_class(logs, weight)
    counts = labels != ignore_index
    classes = rk.where(counts, labels, 0)
    losses = -at_labels("nll_loss", terms, classes)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * rk.mean(terms, 1)
    losses = rk.where(counts, losses, 0)
    if reduction != "mean":
        return reduced("nll_loss", losses, reduction, logs.dtype)
    total = rk.sum(counts if class_weights is None else rk.where(counts, rk.gather(class_weights, classes), 0))
    return reduced("nll_loss", rk.sum(losses) / total, "none", logs.dtype)


def _weighted_by_class(logs: rk.Tensor, weight: Tensor | None) -> tuple[rk.Tensor, rk.Tensor | None]:
    """Return the weighted log-probabilities in at least float32, and the weights on the target."""
    wide = _dtypes.widened(logs, rk.float32)
    if weight is None:
        return wide, None
    (weights,) = tensor_operands("the loss", weight=weight)
    check_channels("the loss", "weight", logs, weights)
    return wide * along_channels(weights, logs.ndim), _dtypes.widened(weights, rk.float32)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return :func:`nll_loss` of the log-softmax along axis 1. A ``target`` of floats holds probabilities."""
    _checks.tensors("cross_entropy", input=input, target=target)
    logs = P.LogSoftmax(1 if input.ndim > 1 else 0)(input)
    if target.dtype not in _dtypes.FLOATS:
        return nll_loss(logs, target, weight, ignore_index, reduction, label_smoothing)
    wide, chances = (each if input.ndim > 1 else each[None] for each in paired("cross_entropy", logs, target))
    terms, _ = _weighted_by_class(wide, weight)
    losses = -rk.sum(terms * chances, 1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * rk.mean(terms, 1)
    return reduced("cross_entropy", losses, reduction, input.dtype)


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
