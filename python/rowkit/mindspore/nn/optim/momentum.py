"""Gradient descent with momentum."""

from typing import ClassVar

import rowkit as rk

from ... import _checks, _updates
from ...common import Tensor
from ...common.parameter import _HostParameter
from ._groups import LearningRate, Params
from .optimizer import Optimizer, Rule

__all__ = ["Momentum"]


class Momentum(Optimizer):
    """:class:`SGD` with no dampening, whose state is called ``moments``."""

    _options: ClassVar[_updates.Options] = {"use_nesterov": "flag"}

    def __init__(
        self,
        params: Params,
        learning_rate: LearningRate,
        momentum: float,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._init_options(use_nesterov=use_nesterov)
        self.momentum = _HostParameter(Tensor(_checks.real("Momentum", "momentum", momentum, "at least 0")), "momentum")
        self.moments = self._new_states("moments", 0.0)
        self._finish_construction("Momentum")

    def _rule(self, lr: rk.Tensor) -> Rule:
        return Rule(
            "sgd", self._scalars(lr=lr, momentum=self.momentum), (self.moments,), {"nesterov": self.use_nesterov}
        )
