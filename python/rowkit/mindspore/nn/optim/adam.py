"""Adam."""

from typing import Any, ClassVar

import rowkit as rk

from ... import _checks, _updates, context
from ...common import Parameter, Tensor
from ...common.parameter import _HostParameter
from ._groups import LearningRate, Member, Params
from .optimizer import Gradient, Optimizer, Rule

__all__ = ["Adam", "AdamWeightDecay"]


class Adam(Optimizer):
    """Adam, with ``eps`` added to the root of the second moment before that is corrected for its bias.

    Rows that a RowTensor lacks have a gradient of zero, so a step visits the whole table. With ``use_lazy=True`` they
    are left alone. ``use_offload`` changes nothing. As in MindSpore, ``use_amsgrad`` overrides ``use_nesterov``.
    """

    _power_shape: tuple[int, ...] = ()
    _options: ClassVar[_updates.Options] = {
        "beta1": "between 0 and 1",
        "beta2": "between 0 and 1",
        "eps": "positive",
        "use_locking": "flag",
        "use_nesterov": "flag",
        "use_lazy": "flag",
        "use_offload": "flag",
    }

    def __init__(
        self,
        params: Params,
        learning_rate: LearningRate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
        use_amsgrad: bool = False,
        **kwargs: bool,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay, loss_scale)
        owner = type(self).__name__
        if unknown := kwargs.keys() - {"use_lazy", "use_offload"}:
            raise KeyError(f"{owner}: unknown options {sorted(unknown)}")
        self._use_amsgrad = _checks.flag(owner, "use_amsgrad", use_amsgrad)
        self._init_options(beta1=beta1, beta2=beta2, eps=eps, use_locking=use_locking, use_nesterov=use_nesterov)
        self._init_options(use_lazy=kwargs.get("use_lazy", False), use_offload=kwargs.get("use_offload", False))
        if self.use_lazy + self.use_offload + self.use_amsgrad > 1:
            raise ValueError(f"{owner}: only one of use_lazy, use_offload and use_amsgrad can be set")
        self.beta1_power = _HostParameter(Tensor(rk.ones(self._power_shape)), "beta1_power")
        self.beta2_power = _HostParameter(Tensor(rk.ones(self._power_shape)), "beta2_power")
        self.moment1 = self._new_states("moment1", 0.0)
        self.moment2 = self._new_states("moment2", 0.0)
        if self.use_amsgrad:
            self.vhat = self._new_states("vhat", 0.0)
        self._finish_construction("Adam with use_amsgrad" if self.use_amsgrad else "Adam")

    @property
    def use_amsgrad(self) -> bool:
        """Whether a step divides by ``vhat``, the largest second moment so far. It cannot be set."""
        return self._use_amsgrad

    def _allowed_targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(["CPU", context.get_context("device_target")]))

    def _prepare(self, member: Member, gradient: Any) -> Gradient:
        prepared = super()._prepare(member, gradient)
        return prepared if self.use_lazy else self._on_every_row(member.weight, prepared)

    def _powers(self) -> list[tuple[Parameter, rk.Tensor]]:
        betas = self._scalars(beta1=self.beta1, beta2=self.beta2)
        return [(self.beta1_power, betas["beta1"]), (self.beta2_power, betas["beta2"])]

    def _rule(self, lr: rk.Tensor) -> Rule:
        rate = _updates.adam_rate(lr, *(rk.reshape(power, ()) * beta for power, beta in self._powers()))
        scalars = self._scalars(lr=rate, beta1=self.beta1, beta2=self.beta2, eps=self.eps)
        if self.use_amsgrad:
            return Rule("amsgrad", scalars, (self.moment1, self.moment2, self.vhat), {})
        return Rule("adam", scalars, (self.moment1, self.moment2), {"nesterov": self.use_nesterov})


class AdamWeightDecay(Optimizer):
    """Adam with no correction of its bias, whose ``weight_decay`` shrinks the weights and bypasses the moments."""

    _decouples_decay = True
    _options: ClassVar[_updates.Options] = {"beta1": "between 0 and 1", "beta2": "between 0 and 1", "eps": "positive"}

    def __init__(
        self,
        params: Params,
        learning_rate: LearningRate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, params, weight_decay)
        self._init_options(beta1=beta1, beta2=beta2, eps=eps)
        self.moments1 = self._new_states("adam_m", 0.0)
        self.moments2 = self._new_states("adam_v", 0.0)
        self._finish_construction("AdamWeightDecay")

    def _prepare(self, member: Member, gradient: Any) -> Gradient:
        return self._on_every_row(member.weight, super()._prepare(member, gradient))

    def _rule(self, lr: rk.Tensor) -> Rule:
        scalars = self._scalars(lr=lr, beta1=self.beta1, beta2=self.beta2, eps=self.eps)
        return Rule("adam", scalars, (self.moments1, self.moments2), {"decoupled_weight_decay": True})
