"""Follow the regularised leader."""

from typing import ClassVar

import rowkit as rk

from ... import _checks, _updates
from ._groups import Params
from .optimizer import Optimizer, Rule

__all__ = ["FTRL"]


class FTRL(Optimizer):
    """FTRL-proximal, with one fixed learning rate. A RowTensor changes its own rows alone."""

    _decays_all = True
    _options: ClassVar[_updates.Options] = {
        "lr_power": "at most 0",
        "l1": "at least 0",
        "l2": "at least 0",
        "use_locking": "flag",
    }

    def __init__(
        self,
        params: Params,
        initial_accum: float = 0.1,
        learning_rate: float = 0.001,
        lr_power: float = -0.5,
        l1: float = 0.0,
        l2: float = 0.0,
        use_locking: bool = False,
        loss_scale: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        if self.dynamic_lr or self.is_group_lr:
            raise ValueError("FTRL: the learning rate cannot differ between steps or between groups")
        _checks.real("FTRL", "learning_rate", learning_rate, "positive")
        self._init_options(lr_power=lr_power, l1=l1, l2=l2, use_locking=use_locking)
        start = _checks.real("FTRL", "initial_accum", initial_accum, "at least 0")
        self.moments = self._new_states("moments", start)
        self.linear = self._new_states("linear", 0.0)
        self._finish_construction("FTRL")

    @property
    def lr(self) -> float:
        """``learning_rate``, as the shortest decimal that gives the same float32."""
        return float(str(self.learning_rate.asnumpy()))

    @lr.setter
    def lr(self, value: float) -> None:
        self._overwrite("learning_rate", _checks.number("FTRL", "lr", value, "positive"))

    def _rule(self, lr: rk.Tensor) -> Rule:
        scalars = self._scalars(lr=lr, l1=self.l1, l2=self.l2, lr_power=self.lr_power)
        return Rule("ftrl", scalars, (self.moments, self.linear), {})
