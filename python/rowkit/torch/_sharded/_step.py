"""Makes an optimizer's step on sharded keyed layers happen on every rank or on none.

Each rank plans its update, and votes before it writes. A rank that fails sooner votes against. The vote is one small
sum, which also shows whether a table may pass its `max_rows`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from rowkit.extend import deferring_interrupts

from .._keyed import KeyedGradient, KeyedWeight
from ._eviction import PROBES, count_keys, evict_together
from ._ranks import Ranks


class Voters:
    """The ranks of one process group, during one step on their weights."""

    def __init__(self, ranks: Ranks, weights: Sequence[KeyedWeight]) -> None:
        self._ranks = ranks
        self._limited = [(each, each.shared_max_rows) for each in weights if each.shared_max_rows is not None]
        self._may_be_over: list[tuple[KeyedWeight, int]] = []
        # The step may leave no memory on the device.
        self._room = torch.empty(PROBES + 3 * len(self._limited), dtype=torch.int64, device=weights[0].device)

    def _sum(self, numbers: Sequence[int]) -> list[int]:
        own = self._room[: len(numbers)].copy_(torch.tensor(numbers, device="cpu"))
        totals: list[int] = self._ranks.sum(own).tolist()
        return totals

    def vote(self, error: Exception | None) -> Exception | None:
        """Share whether this rank has failed, and return its `error`, or else that of another."""
        own = [each for weight, _ in self._limited for each in (int(weight.grad is not None), *_bound_keys(weight))]
        num_failed, *totals = self._sum([int(error is not None), *own])
        if num_failed:
            return self._ranks.first_error(error)
        for at, (weight, max_rows) in enumerate(self._limited):
            num_gradients, stored, waiting = totals[3 * at : 3 * at + 3]
            if num_gradients and max(stored, waiting) > max_rows:
                self._may_be_over.append((weight, max_rows))
        return None

    def evict(self) -> None:
        if self._may_be_over:
            evict_together([(weight.table, max_rows) for weight, max_rows in self._may_be_over], self._sum)


def _bound_keys(weight: KeyedWeight) -> tuple[int, int]:
    """The most stored and waiting keys that this rank can have after the step."""
    most_new = len(weight.grad.indices()) if isinstance(weight.grad, KeyedGradient) else 0
    stored, waiting = count_keys(weight.table)
    return stored + most_new, waiting + most_new


def find_voters(param_groups: Iterable[Mapping[str, Any]]) -> list[Voters]:
    """Return those of each process group that shares a keyed layer. Gradients do not matter, as a rank may lack one."""
    by_group: dict[object, tuple[Ranks, list[KeyedWeight]]] = {}
    for param in (param for group in param_groups for param in group["params"]):
        if type(param) is KeyedWeight and param.ranks is not None:
            by_group.setdefault(param.ranks.group, (param.ranks, []))[1].append(param)
    return [Voters(*each) for each in by_group.values()]


def step_together(all_voters: Sequence[Voters], take_step: Callable[[Callable[[], None]], None]) -> None:
    """Call `take_step` with a function that it must call just before it writes, and which raises if any rank failed."""
    has_voted = is_agreed = False

    def vote(error: Exception | None = None) -> None:
        nonlocal has_voted, is_agreed
        has_voted = True
        for voters in all_voters:
            error = voters.vote(error)
        if error is not None:
            raise error
        is_agreed = True

    with deferring_interrupts():
        try:
            take_step(vote)
        except Exception as error:
            if not has_voted:
                vote(error)
            raise
        finally:
            for voters in all_voters if is_agreed else ():
                voters.evict()
