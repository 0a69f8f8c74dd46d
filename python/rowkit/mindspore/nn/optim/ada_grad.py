"""Adagrad."""

from typing import ClassVar

import rowkit as rk

from ... import _checks, _updates
from ._groups import LearningRate, Params
from .optimizer import Optimizer, Rule

__all__ = ["Adagrad"]


class Adagrad(Optimizer):
    """``accum += g * g``, if ``update_slots``; ``w -= g * learning_rate / sqrt(accum)``, with no epsilon."""

    _options: ClassVar[_updates.Options] = {"update_slots": "flag"}

    def __init__(
        self,
        params: Params,
        accum: float = 0.1,
        learning_rate: LearningRate = 0.001,
        update_slots: bool = True,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        self._init_options(update_slots=update_slots)
        self.accum = self._new_states("accum", _checks.real("Adagrad", "accum", accum, "at least 0"))
        self._finish_construction("Adagrad")

    def _rule(self, lr: rk.Tensor) -> Rule:
        return Rule("proximal_adagrad", {"lr": lr}, (self.accum,), {"keep_accumulator": not self.update_slots})
