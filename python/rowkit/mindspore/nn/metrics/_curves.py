"""The ROC curve of a binary classifier, and the area under a curve."""

import itertools
from typing import Any

from numpy.typing import NDArray

import rowkit as rk

from ... import _checks
from ..._errors import not_provided
from ._base import Metric, rearrange_inputs


class ROC(Metric):
    """The rates of false and true positives, and their thresholds, for scores and labels of one shape."""

    def __init__(self, class_num: int | None = None, pos_label: int | None = None) -> None:
        if class_num not in (None, 1):
            raise NotImplementedError(not_provided("ROC with several classes"))
        self.pos_label = 1 if pos_label is None else _checks.integer("ROC", "pos_label", pos_label)
        self.clear()

    def clear(self) -> None:
        self._scores: list[rk.Tensor] = []
        self._positives: list[rk.Tensor] = []

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        scores, labels = self._operands(inputs, 2)
        if scores.shape != labels.shape:
            raise ValueError(f"ROC: the scores have shape {scores.shape}, but the labels {labels.shape}")
        self._scores.append(rk.reshape(scores, -1).copy())
        self._positives.append(rk.reshape(labels == self.pos_label, -1).astype(rk.int64))

    def eval(self) -> tuple[NDArray[Any], ...]:
        """Return the three arrays, from the highest threshold down. The first threshold is above every score."""
        self._check_updated(self._scores)
        negated, ranks = rk.unique(-rk.concat(self._scores), return_inverse=True)
        positives, rates = rk.concat(self._positives), []
        for kind, chosen in (("negative", 1 - positives), ("positive", positives)):
            so_far = list(itertools.accumulate(rk.segment_reduce(chosen, ranks, len(negated)).tolist(), initial=0))
            if not so_far[-1]:
                raise ValueError(f"ROC: there is no {kind} sample")
            rates.append(rk.Tensor(so_far, rk.float64, "cpu") / so_far[-1])
        return tuple(each.numpy() for each in (*rates, rk.concat([1 - negated[:1], -negated])))


def auc(x: NDArray[Any], y: NDArray[Any], reorder: bool = False) -> float:
    """Return the area under ``(x, y)`` by the trapezoid rule. Without ``reorder``, ``x`` must be monotonic."""
    xs, ys = (rk.reshape(rk.asarray(each), -1).astype(rk.float64) for each in (x, y))
    if len(xs) != len(ys) or len(xs) < 2:
        raise ValueError(f"auc: x and y must have one length of at least 2, not {len(xs)} and {len(ys)}")
    if reorder:
        points = rk.Tensor(sorted(zip(xs.tolist(), ys.tolist(), strict=True)), rk.float64, "cpu")
        xs, ys = points[:, 0], points[:, 1]
    widths = xs[1:] - xs[:-1]
    if rk.sum(widths < 0).item() and rk.sum(widths > 0).item():
        raise ValueError("auc: x neither rises nor falls throughout; pass reorder=True")
    return float(rk.sum(rk.abs(widths) * (ys[1:] + ys[:-1])).item()) / 2
