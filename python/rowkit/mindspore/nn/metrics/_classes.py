"""Metrics of a classifier. Each takes scores with the classes on axis 1, and labels as ids or one-hot."""

import sys
from typing import Any

import rowkit as rk

from ... import _checks
from ._base import Mean, Metric, rearrange_inputs

# It makes 0 / 0 give 0, and is too small to change any other quotient of counts.
_TINY = sys.float_info.min


def _is_multilabel(owner: str, eval_type: str) -> bool:
    if eval_type not in ("classification", "multilabel"):
        raise TypeError(f"{owner}: eval_type must be 'classification' or 'multilabel', not {eval_type!r}")
    return eval_type == "multilabel"


def _is_binary(values: rk.Tensor) -> bool:
    return not rk.sum(rk.square(values) != values).item()


def _class_ids(owner: str, scores: rk.Tensor, labels: rk.Tensor) -> rk.Tensor:
    if labels.ndim == scores.ndim > 1 and _is_binary(labels) and not rk.sum(rk.sum(labels, 1) != 1).item():
        labels = rk.argmax(labels, 1)
    if scores.ndim < 2 or labels.shape != (scores.shape[0], *scores.shape[2:]):
        raise ValueError(f"{owner}: labels of shape {labels.shape} do not fit scores of shape {scores.shape}")
    return labels.astype(rk.int64)


def _check_multilabel(owner: str, predicted: rk.Tensor, labels: rk.Tensor) -> None:
    if predicted.shape != labels.shape or not (_is_binary(predicted) and _is_binary(labels)):
        raise ValueError(f"{owner}: multilabel predictions and labels must have one shape, and hold only 0 and 1")


class Accuracy(Mean):
    """The share of samples whose best score is their label's or, for ``"multilabel"``, whose labels are all right."""

    def __init__(self, eval_type: str = "classification") -> None:
        super().__init__()
        self._is_multilabel = _is_multilabel("Accuracy", eval_type)

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._operands(inputs, 2)
        if self._is_multilabel:
            _check_multilabel("Accuracy", scores, labels)
            are_right = rk.sum(scores != labels, 1) == 0
        else:
            are_right = _class_ids("Accuracy", scores, labels) == rk.argmax(scores, 1)
        self._add(are_right, are_right.size)


class TopKCategoricalAccuracy(Mean):
    """The share of samples whose label is among the ``k`` best scores. Of equal scores, the earlier is better."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = _checks.positive_integer(type(self).__name__, "k", k)

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._operands(inputs, 2)
        is_column = labels.shape == (len(scores), 1)
        ids = _class_ids(type(self).__name__, scores, labels[:, 0] if is_column else labels)
        self._add(rk.top_k(scores, self.k, 1)[1] == ids[:, None], ids.size)


class Top1CategoricalAccuracy(TopKCategoricalAccuracy):
    """:class:`TopKCategoricalAccuracy` with ``k=1``."""

    def __init__(self) -> None:
        super().__init__(1)


class Top5CategoricalAccuracy(TopKCategoricalAccuracy):
    """:class:`TopKCategoricalAccuracy` with ``k=5``."""

    def __init__(self) -> None:
        super().__init__(5)


class _FromCounts(Metric):
    """Counts the right predictions, all predictions and the labels, by class or, for ``"multilabel"``, by sample."""

    def __init__(self, eval_type: str = "classification") -> None:
        self._is_multilabel = _is_multilabel(type(self).__name__, eval_type)
        self.clear()

    def clear(self) -> None:
        self._counts: list[rk.Tensor] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        owner, (scores, labels) = type(self).__name__, self._operands(inputs, 2)
        if self._is_multilabel:
            _check_multilabel(owner, scores, labels)
            by_sample = [rk.reshape(rk.sum(each, 1), -1) for each in (scores * labels, scores, labels)]
            self._counts.append(rk.stack(by_sample))
            return
        ids, best, classes = _class_ids(owner, scores, labels), rk.argmax(scores, 1), scores.shape[1]
        if rk.sum(rk.clip(ids, 0, classes - 1) != ids).item():
            raise ValueError(f"{owner}: a label is outside [0, {classes})")
        if self._counts and self._counts[0].shape[1] != classes:
            raise ValueError(f"{owner}: there are {classes} classes, but earlier {self._counts[0].shape[1]}")
        ones = rk.ones_like(ids, rk.float64)
        terms = ((ones * (best == ids), ids), (ones, best), (ones, ids))
        counts = rk.stack([rk.segment_reduce(weights, at, classes) for weights, at in terms])
        self._counts = [counts + self._counts[0] if self._counts else counts]

    def _ratio(self, right: rk.Tensor, predicted: rk.Tensor, labelled: rk.Tensor) -> rk.Tensor:
        raise NotImplementedError

    def eval(self, average: bool = False) -> Any:
        """Return an array with a value for each class or sample, or their mean."""
        self._check_updated(self._counts)
        counts = rk.concat(self._counts, 1)
        ratios = self._ratio(counts[0], counts[1], counts[2])
        return rk.mean(ratios).item() if _checks.flag(type(self).__name__, "average", average) else ratios.numpy()


class Precision(_FromCounts):
    """The share of predictions that are right."""

    def _ratio(self, right: rk.Tensor, predicted: rk.Tensor, labelled: rk.Tensor) -> rk.Tensor:
        return right / (predicted + _TINY)


class Recall(_FromCounts):
    """The share of labels that are predicted."""

    def _ratio(self, right: rk.Tensor, predicted: rk.Tensor, labelled: rk.Tensor) -> rk.Tensor:
        return right / (labelled + _TINY)


class Fbeta(_FromCounts):
    """The harmonic mean of precision and recall, in which recall weighs ``beta ** 2`` times as much."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = _checks.number("Fbeta", "beta", beta, "positive")

    def _ratio(self, right: rk.Tensor, predicted: rk.Tensor, labelled: rk.Tensor) -> rk.Tensor:
        return right * (1 + self.beta**2) / (labelled * self.beta**2 + predicted + _TINY)


class F1(Fbeta):
    """:class:`Fbeta` with ``beta=1``."""

    def __init__(self) -> None:
        super().__init__(1.0)
