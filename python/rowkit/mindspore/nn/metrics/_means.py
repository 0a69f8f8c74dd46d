"""The mean loss, and the mean errors of a regression."""

from typing import Any

import rowkit as rk

from ._base import Mean, rearrange_inputs


class Loss(Mean):
    """The mean over the batches of each batch's mean loss."""

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        (loss,) = self._operands(inputs, 1)
        if loss.ndim > 1:
            raise ValueError(f"Loss: the loss must have 0 or 1 dimensions, not {loss.ndim}")
        self._add(rk.mean(loss), 1)


class MAE(Mean):
    """The sum of the absolute errors of ``(y_pred, y)``, divided by the number of samples."""

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, wanted = self._operands(inputs, 2)
        self._add(rk.abs(rk.reshape(wanted, predicted.shape) - predicted), len(wanted))


class MSE(Mean):
    """The sum of the squared errors of ``(y_pred, y)``, divided by the number of samples."""

    @rearrange_inputs
    def update(self, *inputs: Any) -> None:
        predicted, wanted = self._operands(inputs, 2)
        self._add(rk.square(rk.reshape(wanted, predicted.shape) - predicted), len(wanted))
