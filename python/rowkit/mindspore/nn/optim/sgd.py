"""Stochastic gradient descent."""

from typing import ClassVar

import rowkit as rk

from ... import _checks, _updates
from ...common import Tensor
from ...common.parameter import _HostParameter
from ._groups import LearningRate, Params
from .optimizer import Optimizer, Rule

__all__ = ["SGD"]


class SGD(Optimizer):
    """``accum = momentum * accum + (1 - dampening) * g``, undampened at first; ``w -= learning_rate * accum``.

    With ``nesterov``, ``w`` moves by ``g + momentum * accum``. A RowTensor changes its own rows alone.
    """

    _options: ClassVar[_updates.Options] = {"dampening": "at least 0", "nesterov": "flag"}

    def __init__(
        self,
        params: Params,
        learning_rate: LearningRate = 0.1,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        loss_scale: float = 1.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        momentum = _checks.number("SGD", "momentum", momentum, "at least 0")
        self.dampening = _checks.number("SGD", "dampening", dampening, "at least 0")
        self.nesterov = _checks.flag("SGD", "nesterov", nesterov)
        if nesterov and (dampening or not momentum):
            raise ValueError("SGD: nesterov needs a positive momentum and no dampening")
        self.momentum = _HostParameter(Tensor(momentum), "momentum")
        self.accum = self._new_states("accum", 0.0)
        self._finish_construction("SGD")

    def _rule(self, lr: rk.Tensor) -> Rule:
        scalars = self._scalars(lr=lr, momentum=self.momentum, dampening=self.dampening)
        if self.dampening:
            scalars["dampening"] = rk.where(scalars["momentum"] == 0, 0, scalars["dampening"])
            # The update counts on this copy, and does not dampen the first step.
            scalars["step"] = rk.reshape(self.global_step, ()).astype(rk.int64)
        return Rule("sgd", scalars, (self.accum,), {"nesterov": self.nesterov})
