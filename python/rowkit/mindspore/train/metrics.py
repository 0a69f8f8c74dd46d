"""The newer path of :mod:`mindspore.nn.metrics`."""

from ..nn import metrics as _metrics
from ..nn.metrics import *  # noqa: F403

__all__ = list(_metrics.__all__)
