"""Primitives that compare predictions with labels."""

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes
from ..._errors import translating_bad_ids
from ...common import Tensor
from ..primitive import Primitive, _WithoutAttributes
from ._elementwise import tensor_operands

REDUCTIONS = ("mean", "sum", "none")
# MindSpore adds this to a probability before it takes the logarithm.
_TINY_PROBABILITY = 1e-12


def reduced(owner: str, losses: rk.Tensor, reduction: str, dtype: rk.DType | None = None) -> Tensor:
    """Return the mean or the sum of the losses, or all of them, by default in their own dtype."""
    if _checks.choice(owner, "reduction", reduction, REDUCTIONS) != "none":
        losses = rk.mean(losses) if reduction == "mean" else rk.sum(losses)
    return wrap(Tensor, _dtypes.converted(losses, dtype or losses.dtype))


def paired(owner: str, logits: Tensor, labels: Tensor) -> tuple[rk.Tensor, rk.Tensor]:
    """Return predictions and labels of one shape, in at least float32. Broadcasting them would hide a mistake."""
    x, y = tensor_operands(owner, logits=logits, labels=labels)
    _checks.dtype(owner, "logits", x, *_dtypes.FLOATS)
    _checks.same_shape(f"{owner}: the predictions and the labels must have the same shape", x, y)
    return _dtypes.widened(x, rk.float32), _dtypes.widened(y, rk.float32)


def at_labels(owner: str, scores: rk.Tensor, labels: rk.Tensor, skips_bad_labels: bool = False) -> rk.Tensor:
    """Return the score of each label, where the classes lie along axis 1."""
    problem = f"{owner}: the labels must have the shape of the logits without axis 1"
    if scores.ndim < 2 or labels.ndim != scores.ndim - 1:
        raise ValueError(problem)
    _checks.same_shape(problem, scores[:, 0], labels)
    if skips_bad_labels:
        return rk.gather_elements(scores, labels[:, None], 1, bounds="skip")[:, 0]
    return translating_bad_ids(rk.gather_elements, scores, labels[:, None], 1)[:, 0]


def sparse_cross_entropies(owner: str, logits: Tensor, labels: Tensor, skips_bad_labels: bool) -> rk.Tensor:
    """Return the cross-entropy of each row of logits with its class."""
    x, classes = tensor_operands(owner, logits=logits, labels=labels)
    _checks.rank(owner, "logits", x, 2)
    return -at_labels(owner, rk.log_softmax(x), classes, skips_bad_labels)


def _weighted(owner: str, losses: rk.Tensor, weight: Tensor | None) -> rk.Tensor:
    return losses if weight is None else losses * tensor_operands(owner, weight=weight)[0]


class SigmoidCrossEntropyWithLogits(_WithoutAttributes):
    """The cross-entropy of ``sigmoid(logits)`` with each label. The labels get no gradient."""

    def __call__(self, logits: Tensor, label: Tensor) -> Tensor:
        x, y = paired(self.name, logits, label)
        y = rk.stop_gradient(y)
        return reduced(self.name, (1 - y) * rk.softplus(x) + y * rk.softplus(-x), "none", logits.dtype)


class SoftmaxCrossEntropyWithLogits(_WithoutAttributes):
    """The cross-entropy of each row of logits with a row of probabilities, and ``softmax(logits) - labels``."""

    def __call__(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        x, y = paired(self.name, logits, labels)
        _checks.rank(self.name, "logits", x, 2)
        logs = rk.log_softmax(x)
        losses, slopes = -rk.sum(y * logs, 1), rk.exp(logs) - y
        return reduced(self.name, losses, "none", logits.dtype), reduced(self.name, slopes, "none", logits.dtype)


class SparseSoftmaxCrossEntropyWithLogits(_WithoutAttributes):
    """The mean cross-entropy of rows of logits with their classes. A bad class is a ``RuntimeError``."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return reduced(self.name, sparse_cross_entropies(self.name, logits, labels, False), "mean")


class _WithReduction(Primitive):
    reduction: str

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(type(self).__name__)
        self.add_prim_attr("reduction", _checks.choice(self.name, "reduction", reduction, REDUCTIONS))


class BinaryCrossEntropy(_WithReduction):
    """The cross-entropy of probabilities with labels, times ``weight``."""

    def __call__(self, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        p, y = paired(self.name, input, target)
        losses = (y - 1) * rk.log(1 - p + _TINY_PROBABILITY) - y * rk.log(p + _TINY_PROBABILITY)
        return reduced(self.name, _weighted(self.name, losses, weight), self.reduction, input.dtype)


class BCEWithLogitsLoss(_WithReduction):
    """The cross-entropy of ``sigmoid(input)`` with labels, times ``weight``. ``posWeight`` weighs the positives."""

    def __call__(
        self, input: Tensor, target: Tensor, weight: Tensor | None = None, posWeight: Tensor | None = None
    ) -> Tensor:
        x, y = paired(self.name, input, target)
        losses = (1 - y) * rk.softplus(x) + _weighted(self.name, y * rk.softplus(-x), posWeight)
        return reduced(self.name, _weighted(self.name, losses, weight), self.reduction, input.dtype)


class L2Loss(_WithoutAttributes):
    """Half the sum of the squares."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return wrap(Tensor, rk.sum(rk.square(tensor_operands(self.name, input_x=input_x)[0])) / 2)
