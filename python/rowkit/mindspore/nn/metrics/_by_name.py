"""Makes metrics from their names."""

from collections.abc import Callable
from typing import Any

from . import _classes, _curves, _means
from ._base import Metric

_BY_NAME: dict[str, Callable[..., Metric]] = {
    "F1": _classes.F1,
    "acc": _classes.Accuracy,
    "accuracy": _classes.Accuracy,
    "loss": _means.Loss,
    "mae": _means.MAE,
    "mse": _means.MSE,
    "precision": _classes.Precision,
    "recall": _classes.Recall,
    "roc": _curves.ROC,
    "top_1_accuracy": _classes.Top1CategoricalAccuracy,
    "top_5_accuracy": _classes.Top5CategoricalAccuracy,
    "topk": _classes.TopKCategoricalAccuracy,
}


def names() -> list[str]:
    """Return the names that :func:`get_metric_fn` takes."""
    return list(_BY_NAME)


def get_metric_fn(name: str, *args: Any, **kwargs: Any) -> Metric:
    """Return a new metric."""
    if name not in _BY_NAME:
        raise KeyError(f"rowkit does not provide the metric {name!r}, only {names()}")
    return _BY_NAME[name](*args, **kwargs)


def get_metrics(metrics: dict[str, Metric] | set[str] | None) -> dict[str, Metric] | None:
    """Return a dict of metrics as it is, and one of new metrics for a set of names."""
    if isinstance(metrics, set):
        return {name: get_metric_fn(name) for name in sorted(metrics)}
    if metrics is None or (isinstance(metrics, dict) and all(isinstance(each, Metric) for each in metrics.values())):
        return metrics
    raise TypeError(f"metrics must be a set of names or a dict of Metrics, not {metrics!r}")
