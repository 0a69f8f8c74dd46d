"""The arguments of an update on states that the caller owns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core
from ._groups import Variable
from ._types import Bounds, Scalar


class Update(NamedTuple):
    """What the binding reads, by place."""

    rule: str
    params: tuple[Variable, ...]
    gradients: tuple[Any, ...]
    states: tuple[Variable, ...]  # every parameter's first state, then every parameter's second, and so on
    scalars: Mapping[str, Scalar]
    decoupled_weight_decay: bool = False
    nesterov: bool = False
    rowwise: bool = False
    keep_accumulator: bool = False
    bounds: Bounds = "raise"
    coalesced: bool = False
    are_coalesced: tuple[bool, ...] | None = None


def describe(
    rule: str,
    params: Sequence[Variable],
    grads: Sequence[Any],
    states: Sequence[Sequence[Variable]] = (),
    *,
    lr: Scalar,
    decoupled_weight_decay: bool = False,
    nesterov: bool = False,
    rowwise: bool = False,
    keep_accumulator: bool = False,
    bounds: Bounds = "raise",
    coalesced: bool | Sequence[bool] = False,
    **scalars: Scalar,
) -> Update:
    """Check the form of the arguments of ``optim.update``."""
    for role, given in [("params", params), ("grads", grads), *(("each of states", state) for state in states)]:
        if not isinstance(given, tuple | list):
            raise TypeError(f"update: {role} must be a list or tuple, not {type(given).__name__}")
        if len(given) != len(params):
            raise ValueError(f"update: {role} must have {len(params)} items, as params has, not {len(given)}")
    all_states = tuple([tensor for state in states for tensor in state])
    # Anything else might be converted to a copy, in which the update would be lost.
    if not all(issubclass(kind, Variable) for kind in set(map(type, (*params, *all_states)))):
        raise TypeError("update: params and states must hold Tensors or KeyedTables")
    for_all, for_each = (False, tuple(coalesced)) if isinstance(coalesced, Sequence) else (coalesced, None)
    if for_each is not None and len(for_each) != len(params):
        raise ValueError(f"update: coalesced must have {len(params)} items, as params has, not {len(for_each)}")
    options = decoupled_weight_decay, nesterov, rowwise, keep_accumulator, bounds, for_all, for_each
    return Update(rule, tuple(params), tuple(grads), all_states, scalars | {"lr": lr}, *options)


def update_groups(groups: Iterable[Mapping[str, Any]], before_writing: Callable[[], object] | None = None) -> None:
    """Call ``optim.update`` with each of these keyword arguments, as one step: if one call fails, none writes.

    ``before_writing()`` is called once nothing else can make the step fail. If it raises, nothing is written.
    """
    _core.update(tuple([describe(**group) for group in groups]), before_writing)
