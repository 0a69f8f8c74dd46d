"""Lists with a learning rate for each step. Each takes one of the schedules at the step's epoch."""

from collections.abc import Sequence

import rowkit as rk

from .. import _checks
from . import learning_rate_schedule as _schedules

__all__ = [
    "cosine_decay_lr", "exponential_decay_lr", "inverse_decay_lr", "natural_exp_decay_lr", "piecewise_constant_lr",
    "polynomial_decay_lr", "warmup_lr",
]  # fmt: skip


def _by_epoch(schedule: _schedules.LearningRateSchedule, total_step: int, step_per_epoch: int) -> list[float]:
    steps = range(_checks.positive_integer(type(schedule).__name__, "total_step", total_step))
    _checks.positive_integer(type(schedule).__name__, "step_per_epoch", step_per_epoch)
    return list(schedule._rate(rk.Tensor([step // step_per_epoch for step in steps], rk.float64, "cpu")).tolist())


def piecewise_constant_lr(milestone: Sequence[int], learning_rates: Sequence[float]) -> list[float]:
    """Return each rate for the steps from the last milestone up to its own."""
    owner = "piecewise_constant_lr"
    if len(milestone) != len(learning_rates) or list(milestone) != sorted(milestone):
        raise ValueError(f"{owner}: the milestones must ascend, and be as many as the rates")
    rates: list[float] = []
    for end, rate in zip(milestone, learning_rates, strict=True):
        count = _checks.positive_integer(owner, "a milestone", end) - len(rates)
        rates += [_checks.real(owner, "a rate", rate, "finite")] * count
    return rates


def exponential_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """Return the rates of ``ExponentialDecayLR``."""
    schedule = _schedules.ExponentialDecayLR(learning_rate, decay_rate, decay_epoch, is_stair)
    return _by_epoch(schedule, total_step, step_per_epoch)


def natural_exp_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """Return the rates of ``NaturalExpDecayLR``."""
    schedule = _schedules.NaturalExpDecayLR(learning_rate, decay_rate, decay_epoch, is_stair)
    return _by_epoch(schedule, total_step, step_per_epoch)


def inverse_decay_lr(
    learning_rate: float,
    decay_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    is_stair: bool = False,
) -> list[float]:
    """Return the rates of ``InverseDecayLR``."""
    schedule = _schedules.InverseDecayLR(learning_rate, decay_rate, decay_epoch, is_stair)
    return _by_epoch(schedule, total_step, step_per_epoch)


def cosine_decay_lr(
    min_lr: float, max_lr: float, total_step: int, step_per_epoch: int, decay_epoch: int
) -> list[float]:
    """Return the rates of ``CosineDecayLR``."""
    return _by_epoch(_schedules.CosineDecayLR(min_lr, max_lr, decay_epoch), total_step, step_per_epoch)


def polynomial_decay_lr(
    learning_rate: float,
    end_learning_rate: float,
    total_step: int,
    step_per_epoch: int,
    decay_epoch: int,
    power: float,
    update_decay_epoch: bool = False,
) -> list[float]:
    """Return the rates of ``PolynomialDecayLR``."""
    schedule = _schedules.PolynomialDecayLR(learning_rate, end_learning_rate, decay_epoch, power, update_decay_epoch)
    return _by_epoch(schedule, total_step, step_per_epoch)


def warmup_lr(learning_rate: float, total_step: int, step_per_epoch: int, warmup_epoch: int) -> list[float]:
    """Return the rates of ``WarmUpLR``."""
    return _by_epoch(_schedules.WarmUpLR(learning_rate, warmup_epoch), total_step, step_per_epoch)
