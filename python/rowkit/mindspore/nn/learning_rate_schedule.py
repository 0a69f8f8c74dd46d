"""Learning rates that are computed from an optimizer's ``global_step``, inside its graph."""

import math

import rowkit as rk
from rowkit.extend import wrap

from .. import _checks
from ..common import Tensor
from .cell import Cell

__all__ = [
    "CosineDecayLR", "ExponentialDecayLR", "InverseDecayLR", "LearningRateSchedule", "NaturalExpDecayLR",
    "PolynomialDecayLR", "WarmUpLR",
]  # fmt: skip


class LearningRateSchedule(Cell):
    """A Cell that gives the learning rate of a step, counted from 0. A subclass defines ``construct``."""

    def construct(self, global_step: Tensor) -> Tensor:
        """Return the rate."""
        _checks.tensors(type(self).__name__, global_step=global_step)
        return wrap(Tensor, self._rate(rk.asarray(global_step).astype(rk.float64)).astype(rk.float32))

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define construct")


def _floor(values: rk.Tensor) -> rk.Tensor:
    """Round down numbers that are not negative."""
    return values.astype(rk.int64).astype(rk.float64)


class _Decay(LearningRateSchedule):
    def __init__(self, learning_rate: float, decay_rate: float, decay_steps: int, is_stair: bool = False) -> None:
        super().__init__()
        owner = type(self).__name__
        self.learning_rate = _checks.real(owner, "learning_rate", learning_rate, "positive")
        self.decay_rate = _checks.real(owner, "decay_rate", decay_rate, "positive")
        self.decay_steps = _checks.positive_integer(owner, "decay_steps", decay_steps)
        self.is_stair = _checks.flag(owner, "is_stair", is_stair)

    def _periods(self, step: rk.Tensor) -> rk.Tensor:
        return _floor(step / self.decay_steps) if self.is_stair else step / self.decay_steps


class ExponentialDecayLR(_Decay):
    """``learning_rate * decay_rate ** p``, where ``p`` is ``step / decay_steps``, rounded down with ``is_stair``."""

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        return rk.exp(self._periods(step) * math.log(self.decay_rate)) * self.learning_rate


class NaturalExpDecayLR(_Decay):
    """``learning_rate * exp(-decay_rate * p * decay_steps)``, with the ``p`` of :class:`ExponentialDecayLR`."""

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        return rk.exp(self._periods(step) * (-self.decay_rate * self.decay_steps)) * self.learning_rate


class InverseDecayLR(_Decay):
    """``learning_rate / (1 + decay_rate * p)``, with the ``p`` of :class:`ExponentialDecayLR`."""

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        return self.learning_rate / (self._periods(step) * self.decay_rate + 1)


class CosineDecayLR(LearningRateSchedule):
    """Falls from ``max_lr`` to ``min_lr`` along half a cosine wave of ``decay_steps``, and stays there."""

    def __init__(self, min_lr: float, max_lr: float, decay_steps: int) -> None:
        super().__init__()
        self.min_lr = _checks.real("CosineDecayLR", "min_lr", min_lr, "at least 0")
        self.max_lr = _checks.real("CosineDecayLR", "max_lr", max_lr, "positive")
        self.decay_steps = _checks.positive_integer("CosineDecayLR", "decay_steps", decay_steps)
        if min_lr >= max_lr:
            raise ValueError(f"CosineDecayLR: min_lr, {min_lr}, must be below max_lr, {max_lr}")

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        wave = rk.cos(rk.minimum(step / self.decay_steps, 1) * math.pi)
        return (wave + 1) * ((self.max_lr - self.min_lr) / 2) + self.min_lr


class PolynomialDecayLR(LearningRateSchedule):
    """Goes from ``learning_rate`` to ``end_learning_rate`` as ``(1 - step / decay_steps) ** power`` goes to 0.

    It then stays there, unless ``update_decay_steps`` raises ``decay_steps`` to its next multiple.
    """

    def __init__(
        self,
        learning_rate: float,
        end_learning_rate: float,
        decay_steps: int,
        power: float,
        update_decay_steps: bool = False,
    ) -> None:
        super().__init__()
        owner = "PolynomialDecayLR"
        self.start_learning_rate = _checks.real(owner, "learning_rate", learning_rate, "positive")
        self.end_learning_rate = _checks.real(owner, "end_learning_rate", end_learning_rate, "at least 0")
        self.decay_steps = _checks.positive_integer(owner, "decay_steps", decay_steps)
        self.power = _checks.real(owner, "power", power, "positive")
        self.update_decay_steps = _checks.flag(owner, "update_decay_steps", update_decay_steps)

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        done = step / self.decay_steps
        if self.update_decay_steps:
            done = done / (_floor(rk.maximum(step - 1, 0) / self.decay_steps) + 1)
        left = (1 - rk.minimum(done, 1)) ** self.power
        return left * (self.start_learning_rate - self.end_learning_rate) + self.end_learning_rate


class WarmUpLR(LearningRateSchedule):
    """Rises evenly from 0 to ``learning_rate`` in ``warmup_steps``, and stays there."""

    def __init__(self, learning_rate: float, warmup_steps: int) -> None:
        super().__init__()
        self.learning_rate = _checks.real("WarmUpLR", "learning_rate", learning_rate, "at least 0")
        self.warmup_steps = _checks.positive_integer("WarmUpLR", "warmup_steps", warmup_steps)

    def _rate(self, step: rk.Tensor) -> rk.Tensor:
        return rk.minimum(step / self.warmup_steps, 1) * self.learning_rate
