"""Reads an optimizer's ``params``: Parameters, or dicts that give groups of them options of their own."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import rowkit as rk

from ... import _checks
from ..._errors import not_provided
from ...common import Parameter, Tensor
from ...common.parameter import _HostParameter
from ..learning_rate_schedule import LearningRateSchedule

Params = Iterable[Parameter] | Iterable[dict[str, Any]]
LearningRate = float | Tensor | Iterable[float] | LearningRateSchedule
Rate = Parameter | LearningRateSchedule

_KEYS = frozenset({"params", "lr", "weight_decay", "order_params", "grad_centralization"})


class Member(NamedTuple):
    """A Parameter with its options. Members that share a learning rate hold the same object."""

    weight: Parameter
    rate: Rate
    decay: float | None  # None if it follows the optimizer's weight_decay


def as_rate(owner: str, value: LearningRate, name: str) -> Rate:
    """Return a learning rate as a 0-d Parameter, a 1-D one with an element for each step, or a schedule."""
    if isinstance(value, LearningRateSchedule):
        return value
    if isinstance(value, int | float):
        value = _checks.number(owner, "learning_rate", value, "at least 0")
    elif isinstance(value, Iterable) and not isinstance(value, str | rk.Tensor):
        value = list(value)
    elif not isinstance(value, rk.Tensor):
        raise TypeError(f"{owner}: learning_rate must be a number, a Tensor or an iterable, not {type(value).__name__}")
    rate = _HostParameter(Tensor(value, rk.float32), name)
    if rate.ndim > 1:
        raise ValueError(f"{owner}: learning_rate must have 0 or 1 dimensions, not {rate.ndim}")
    return rate


def read_members(owner: str, params: Params, rate: Rate, decays_all: bool) -> list[Member]:
    """Return the members, in the order of their gradients.

    Outside groups, and unless ``decays_all``, a Parameter with ``beta`` or ``gamma`` in its name does not decay:
    MindSpore takes it for part of a normalisation.
    """
    items = _as_list(owner, params)
    if all(isinstance(item, dict) for item in items):
        members = _from_groups(owner, items, rate)
    else:
        members = [
            Member(weight, rate, None if decays_all or not ("beta" in weight.name or "gamma" in weight.name) else 0)
            for weight in _as_weights(owner, items)
        ]
    if len({id(member.weight) for member in members}) < len(members):
        raise RuntimeError(f"{owner}: params lists a Parameter twice, which would update it twice")
    return members


def _as_list(owner: str, params: object) -> list[Any]:
    if params is not None and (not isinstance(params, Iterable) or isinstance(params, rk.Tensor)):
        raise TypeError(f"{owner}: params must be a list, not {type(params).__name__}")
    if not (items := list(params or ())):
        raise ValueError(f"{owner}: params must not be empty")
    return items


def _as_weights(owner: str, params: object) -> list[Parameter]:
    weights = _as_list(owner, params)
    if not all(isinstance(weight, Parameter) for weight in weights):
        raise TypeError(f"{owner}: params must hold Parameters alone, or dicts alone")
    return weights


def _from_groups(owner: str, groups: list[dict[str, Any]], rate: Rate) -> list[Member]:
    members: list[Member] = []
    order = None
    for number, group in enumerate(groups):
        if unknown := group.keys() - _KEYS:
            raise KeyError(f"{owner}: a group's keys must be among {sorted(_KEYS)}, not {sorted(unknown)}")
        if "order_params" in group:
            if len(group) > 1:
                raise ValueError(f"{owner}: order_params must be in a dict of its own")
            order = _as_weights(owner, group["order_params"])
            continue
        if group.get("grad_centralization"):
            raise NotImplementedError(not_provided("grad_centralization"))
        own_rate = as_rate(owner, group["lr"], f"learning_rate_group_{number}") if "lr" in group else rate
        own_decay = None
        if "weight_decay" in group:
            own_decay = _checks.number(owner, "weight_decay", group["weight_decay"], "at least 0")
        members += [Member(weight, own_rate, own_decay) for weight in _as_weights(owner, group["params"])]
    if order is None:
        return members
    places = {id(weight): place for place, weight in enumerate(order)}
    if len(order) != len(members) or places.keys() != {id(member.weight) for member in members}:
        raise ValueError(f"{owner}: order_params must list each Parameter of the groups once")
    return sorted(members, key=lambda member: places[id(member.weight)])
