"""The base class of optimizers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import rowkit as rk
from rowkit import _core
from rowkit._core import wrap

from ... import _checks, _devices, _dtypes, _updates, context
from ..._errors import translating_bad_ids
from ...common import Parameter, ParameterTuple, Tensor
from ...common.parameter import _HostParameter
from ..cell import Cell
from ._groups import LearningRate, Member, Params, as_rate, read_members

__all__ = ["Optimizer"]

Gradient = rk.Tensor | rk.RowTensor


class Rule(NamedTuple):
    """The arguments of rowkit's update that are an optimizer's own."""

    name: str
    scalars: dict[str, rk.Tensor]
    states: tuple[ParameterTuple, ...]
    options: dict[str, Any]


class Optimizer(Cell):
    """Updates ``parameters`` in place when called with their gradients, each a Tensor or a RowTensor.

    ``weight_decay * loss_scale * w`` is added to each entry of a gradient, which is then divided by ``loss_scale``.
    Duplicate rows are summed, and rows that a Parameter lacks are dropped. A bad gradient changes nothing.

    ``learning_rate`` is a number, or a sequence with one for each step. ``parameters`` may be dicts of ``params``,
    ``lr`` and ``weight_decay``, and one of ``order_params`` to give the order of the gradients.
    """

    _decays_all = False

    def __init__(
        self, learning_rate: LearningRate, parameters: Params, weight_decay: float = 0.0, loss_scale: float = 1.0
    ) -> None:
        super().__init__(auto_prefix=False)
        owner = type(self).__name__
        self.loss_scale = _checks.number(owner, "loss_scale", loss_scale, "positive")
        decay = _checks.number(owner, "weight_decay", weight_decay, "at least 0")
        rate = as_rate(owner, learning_rate, "learning_rate")
        self._members = read_members(owner, parameters, rate, decay, self._decays_all)
        self._target: str = context.get_context("device_target")
        self.is_group_lr = any(member.rate is not rate for member in self._members)
        self.dynamic_lr = any(member.rate.ndim for member in self._members)
        self.global_step = _HostParameter(Tensor([0], rk.int32), "global_step")
        self.learning_rate = ParameterTuple(member.rate for member in self._members) if self.is_group_lr else rate
        self.parameters = ParameterTuple(member.weight for member in self._members)

    @property
    def target(self) -> str:
        """Where MindSpore would run a sparse update. Here it runs where the Parameters are."""
        return self._target

    @target.setter
    def target(self, value: str) -> None:
        if not isinstance(value, str):
            raise TypeError(f"{type(self).__name__}: target must be a string, not {type(value).__name__}")
        self._target = _checks.choice(type(self).__name__, "target", value, self._allowed_targets())

    def _allowed_targets(self) -> tuple[str, ...]:
        return context._TARGETS

    def get_lr(self) -> Tensor | tuple[Tensor, ...]:
        """Return the learning rate of the next step or, if groups have their own, one for each Parameter."""
        rates = tuple(wrap(Tensor, self._present_rate(member.rate).copy()) for member in self._members)
        return rates if self.is_group_lr else rates[0]

    def construct(self, gradients: Sequence[Gradient]) -> tuple[bool, ...]:
        """Take one step."""
        owner = type(self).__name__
        if not isinstance(gradients, tuple | list):
            raise TypeError(f"{owner}: gradients must be a tuple, not {type(gradients).__name__}")
        if len(gradients) != len(self._members):
            raise ValueError(f"{owner}: there are {len(self._members)} Parameters, but {len(gradients)} gradients")
        _devices.prepare_target()
        prepared = [self._prepare(*pair) for pair in zip(self._members, gradients, strict=True)]
        places: dict[int, list[int]] = {}
        for place, member in enumerate(self._members):
            places.setdefault(id(member.rate), []).append(place)
        rules = [self._rule(self._present_rate(self._members[group[0]].rate)) for group in places.values()]
        if len(rules) > 1:
            # Each learning rate has an update of its own, and the last must not fail after the first has written.
            for rule in rules:
                _core.update(rule.name, (), (), {"lr": rule.scalars["lr"]})
            for member, gradient in zip(self._members, prepared, strict=True):
                self._check_fit(member.weight, gradient)
        for group, rule in zip(places.values(), rules, strict=True):
            weights, *states = (tuple(tensors[at] for at in group) for tensors in (self.parameters, *rule.states))
            own = tuple(prepared[at] for at in group)
            _core.update(rule.name, weights, own, rule.scalars, *states, bounds="skip", **rule.options)
        self._count_step()
        return (True,) * len(prepared)

    def _rule(self, lr: rk.Tensor) -> Rule:
        """Return the update of the next step, changing nothing."""
        raise NotImplementedError(f"{type(self).__name__} does not define construct")

    def _count_step(self) -> None:
        self.global_step.copy_from(rk.asarray(self.global_step) + 1)

    def _scalars(self, **values: Any) -> dict[str, rk.Tensor]:
        return {name: _updates.scalar(type(self).__name__, name, value) for name, value in values.items()}

    def _present_rate(self, rate: Parameter) -> rk.Tensor:
        return rk.reshape(translating_bad_ids(rk.gather, rate, self.global_step) if rate.ndim else rate, ())

    def _prepare(self, member: Member, gradient: Any) -> Gradient:
        """Return a gradient on its Parameter's device, with the weight decay and without the loss scale."""
        owner, weight = type(self).__name__, rk.asarray(member.weight)
        if not isinstance(gradient, rk.RowTensor):
            _checks.tensors(owner, gradient=gradient)
        _checks.dtype(owner, member.weight.name, weight, *_dtypes.FLOATS)
        gradient = _devices.on(weight.device, gradient)
        plain = wrap(rk.RowTensor, gradient) if isinstance(gradient, rk.RowTensor) else rk.asarray(gradient)
        result: Any = _dtypes.widened(plain, weight.dtype)  # type: ignore[type-var]
        _checks.dtype(owner, f"the gradient of {member.weight.name}", result, weight.dtype)
        if decay := member.decay * self.loss_scale:
            self._check_fit(member.weight, result)
            if isinstance(result, rk.RowTensor):
                values = rk.gather(weight, result.indices, bounds="skip") * decay + result.values
                result = rk.RowTensor(result.indices, values, weight.shape)
            else:
                result = weight * decay + result
        scaled: Gradient = result if self.loss_scale == 1 else result * (1 / self.loss_scale)
        return scaled

    def _check_fit(self, weight: Parameter, gradient: Gradient) -> None:
        problem = f"{type(self).__name__}: the gradient of {weight.name} must have its shape, {weight.shape}"
        if not isinstance(gradient, rk.RowTensor):
            _checks.same_shape(problem, weight, gradient)
        elif gradient.dense_shape != weight.shape:
            raise ValueError(problem)
