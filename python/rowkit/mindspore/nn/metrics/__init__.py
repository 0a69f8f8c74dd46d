"""Metrics for ``Model.eval``."""

from ._base import Metric, rearrange_inputs
from ._by_name import get_metric_fn, get_metrics, names
from ._classes import (
    F1,
    Accuracy,
    Fbeta,
    Precision,
    Recall,
    Top1CategoricalAccuracy,
    Top5CategoricalAccuracy,
    TopKCategoricalAccuracy,
)
from ._curves import ROC, auc
from ._means import MAE, MSE, Loss

__all__ = [
    "F1", "MAE", "MSE", "ROC", "Accuracy", "Fbeta", "Loss", "Metric", "Precision", "Recall", "Top1CategoricalAccuracy",
    "Top5CategoricalAccuracy", "TopKCategoricalAccuracy", "auc", "get_metric_fn", "get_metrics", "names",
    "rearrange_inputs",
]  # fmt: skip
