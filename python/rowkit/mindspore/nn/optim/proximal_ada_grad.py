"""Proximal Adagrad."""

from typing import ClassVar

import rowkit as rk

from ... import _checks, _updates
from ._groups import LearningRate, Params
from .optimizer import Optimizer, Rule

__all__ = ["ProximalAdagrad"]


class ProximalAdagrad(Optimizer):
    """Adagrad, followed by the proximal step of an L1 and an L2 penalty. A RowTensor changes its own rows alone."""

    _options: ClassVar[_updates.Options] = {"l1": "at least 0", "l2": "at least 0", "use_locking": "flag"}

    def __init__(
        self,
        params: Params,
        accum: float = 0.1,
        learning_rate: LearningRate = 0.001,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._init_options(l1=l1, l2=l2, use_locking=use_locking)
        self.accum = self._new_states("accum", _checks.real("ProximalAdagrad", "accum", accum, "at least 0"))
        self._finish_construction("ProximalAdagrad")

    def _rule(self, lr: rk.Tensor) -> Rule:
        return Rule("proximal_adagrad", self._scalars(lr=lr, l1=self.l1, l2=self.l2), (self.accum,), {})
