"""Losses as Cells. Most hold the options of a function in ``ops``."""

from typing import TYPE_CHECKING

import rowkit as rk

from ... import _checks, _dtypes, ops
from ..._imports import defined_in
from ...common import Tensor
from ...ops.operations._elementwise import operands
from ...ops.operations._losses import REDUCTIONS, reduced, sparse_cross_entropies
from ..cell import Cell


class LossBase(Cell):
    """The base class of losses. ``reduction`` is ``"mean"``, ``"sum"`` or ``"none"``."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = _checks.choice(type(self).__name__, "reduction", reduction, REDUCTIONS)
        # A subclass may give `reduction` a meaning of its own, and may use these primitives.
        self._reduction = reduction
        self.reduce_mean, self.reduce_sum, self.mul, self.cast = (
            ops.ReduceMean(),
            ops.ReduceSum(),
            ops.Mul(),
            ops.Cast(),
        )

    def get_axis(self, x: Tensor) -> tuple[int, ...]:
        """Return all the axes of ``x``."""
        return tuple(range(x.ndim))

    def get_loss(self, x: Tensor, weights: float | Tensor = 1.0) -> Tensor:
        """Return ``weights * x``, reduced in at least float32, in the dtype of ``x``."""
        owner = type(self).__name__
        losses, factors = operands(owner, x=x, weights=weights)
        return reduced(owner, _dtypes.widened(losses, rk.float32) * factors, self._reduction, losses.dtype)


class L1Loss(LossBase):
    """The absolute differences."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss."""
        return ops.l1_loss(logits, labels, self.reduction)


class MAELoss(L1Loss):
    """Another name of :class:`L1Loss`."""


class MSELoss(LossBase):
    """The squared differences."""

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss."""
        return ops.mse_loss(logits, labels, self.reduction)


class RMSELoss(LossBase):
    """The root of the mean squared difference."""

    def __init__(self) -> None:
        super().__init__()

    def construct(self, logits: Tensor, label: Tensor) -> Tensor:
        """Return the loss."""
        return ops.sqrt(ops.mse_loss(logits, label))


class SmoothL1Loss(LossBase):
    """See ``ops.smooth_l1_loss``."""

    def __init__(self, beta: float = 1.0, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.beta = beta

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss."""
        return ops.smooth_l1_loss(logits, labels, self.beta, self.reduction)


class BCELoss(LossBase):
    """See ``ops.binary_cross_entropy``."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight = weight

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of probabilities."""
        return ops.binary_cross_entropy(logits, labels, self.weight, self.reduction)


class BCEWithLogitsLoss(LossBase):
    """See ``ops.binary_cross_entropy_with_logits``."""

    def __init__(self, reduction: str = "mean", weight: Tensor | None = None, pos_weight: Tensor | None = None) -> None:
        super().__init__(reduction)
        self.weight, self.pos_weight = weight, pos_weight

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        """Return the loss."""
        return ops.binary_cross_entropy_with_logits(input, target, self.weight, self.pos_weight, self.reduction)


class SoftmaxCrossEntropyWithLogits(LossBase):
    """The cross-entropy of each row of logits with a row of probabilities or, if ``sparse``, with a class.

    As in MindSpore, a bad class is a ``RuntimeError`` for ``"mean"``, and has a loss of 0 for the other reductions.
    """

    def __init__(self, sparse: bool = False, reduction: str = "none") -> None:
        super().__init__(reduction)
        self.sparse = _checks.flag("SoftmaxCrossEntropyWithLogits", "sparse", sparse)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss."""
        owner = type(self).__name__
        if not self.sparse:
            return self.get_loss(ops.SoftmaxCrossEntropyWithLogits()(logits, labels)[0])
        return reduced(owner, sparse_cross_entropies(owner, logits, labels, self.reduction != "mean"), self.reduction)


class NLLLoss(LossBase):
    """See ``ops.nll_loss``."""

    def __init__(self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.weight, self.ignore_index = weight, _checks.integer("NLLLoss", "ignore_index", ignore_index)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss of log-probabilities."""
        return ops.nll_loss(logits, labels, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(LossBase):
    """See ``ops.cross_entropy``."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction)
        if not 0 <= _checks.real("CrossEntropyLoss", "label_smoothing", label_smoothing, "finite") <= 1:
            raise ValueError(f"CrossEntropyLoss: label_smoothing must be in [0, 1], but is {label_smoothing}")
        self.weight, self.ignore_index = weight, _checks.integer("CrossEntropyLoss", "ignore_index", ignore_index)
        self.label_smoothing = label_smoothing

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the loss."""
        return ops.cross_entropy(logits, labels, self.weight, self.ignore_index, self.reduction, self.label_smoothing)


class _WithMargin(LossBase):
    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = _checks.number(type(self).__name__, "margin", margin, "finite")


class MarginRankingLoss(_WithMargin):
    """See ``ops.margin_ranking_loss``."""

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        """Return the loss."""
        return ops.margin_ranking_loss(input1, input2, target, self.margin, self.reduction)


class CosineEmbeddingLoss(_WithMargin):
    """See ``ops.cosine_embedding_loss``."""

    def construct(self, logits_x1: Tensor, logits_x2: Tensor, labels: Tensor) -> Tensor:
        """Return the loss."""
        return ops.cosine_embedding_loss(logits_x1, logits_x2, labels, self.margin, self.reduction)


if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
