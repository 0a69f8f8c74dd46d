"""Makes an optimizer's step on sharded keyed layers happen on every rank or on none.

Each rank plans its update, and votes before it writes. A rank that fails sooner votes against. The vote is one small
sum, which also shows whether a table may pass its `max_rows`.

A rank whose closure raises cannot simply vote: the others may be in a collective of their closures, and a backend hangs
or crashes if two different ones meet. So each rank notes in the group's store that its closure has ended, without
waiting for an answer, and a rank that has failed votes only once it has seen every rank's note.
"""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from rowkit.extend import deferring_interrupts

from .._keyed import KeyedGradient, KeyedWeight
from ._eviction import PROBES, count_keys, evict_together
from ._ranks import Ranks

# How long a rank whose closure has raised waits for the others' closures to end, before it raises alone.
_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.02
_NOTE_KEY = "rowkit/closure_ended/{rank}"


@dataclass
class _Kept:
    """What a process group keeps from one step to the next."""

    num_votes: int = 0
    room: torch.Tensor | None = None  # for the sums, since a device may have no memory left by then


_kept: weakref.WeakKeyDictionary[dist.ProcessGroup, _Kept] = weakref.WeakKeyDictionary()


class Voters:
    """The ranks of one process group, during one step on their weights."""

    def __init__(self, ranks: Ranks, weights: Sequence[KeyedWeight]) -> None:
        self._ranks = ranks
        self._limited = [(each, each.shared_max_rows) for each in weights if each.shared_max_rows is not None]
        self._may_be_over: list[tuple[KeyedWeight, int]] = []
        self._kept = _Kept() if ranks.group is None else _kept.setdefault(ranks.group, _Kept())
        room, length, device = self._kept.room, PROBES + 3 * len(self._limited), weights[0].device
        if room is None or len(room) < length or room.device != device:
            with torch.inference_mode(False):
                room = self._kept.room = torch.empty(length, dtype=torch.int64, device=device)
        self._room = room

    def note_closure(self, will_vote: bool) -> None:
        """Tell the other ranks whether this one is about to take part in the next vote."""
        if self._ranks.size > 1:
            note = str(self._kept.num_votes) if will_vote else "gone"
            self._ranks.store.set(_NOTE_KEY.format(rank=self._ranks.rank), note)

    def will_all_vote(self) -> bool:
        if self._ranks.size == 1:
            return True
        store, keys = self._ranks.store, [_NOTE_KEY.format(rank=rank) for rank in range(self._ranks.size)]
        return bool(store.check(keys)) and all(note == b"%d" % self._kept.num_votes for note in store.multi_get(keys))

    def _sum(self, numbers: Sequence[int]) -> list[int]:
        own = self._room[: len(numbers)].copy_(torch.tensor(numbers, device="cpu"))
        totals: list[int] = self._ranks.sum(own).tolist()
        return totals

    def vote(self, error: Exception | None) -> Exception | None:
        """Share whether this rank has failed, and return its `error`, or else that of another."""
        own = [each for weight, _ in self._limited for each in (int(weight.grad is not None), *_bound_keys(weight))]
        num_failed, *totals = self._sum([int(error is not None), *own])
        self._kept.num_votes += 1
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


def _vote(all_voters: Sequence[Voters], error: Exception | None) -> Exception | None:
    for voters in all_voters:
        error = voters.vote(error)
    return error


def _wait_for_closures(all_voters: Sequence[Voters]) -> bool:
    """Return whether all ranks have come to the vote in time. If not, tell them that this one will not."""
    deadline, have_come = time.monotonic() + _PATIENCE_SECONDS, False
    try:
        for voters in all_voters:
            voters.note_closure(will_vote=True)
        while not (have_come := all(map(Voters.will_all_vote, all_voters))) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        for voters in () if have_come else all_voters:
            voters.note_closure(will_vote=False)
    return have_come


@contextlib.contextmanager
def announcing_outcome(param_groups: Iterable[Mapping[str, Any]]) -> Iterator[None]:
    """Run a step's closure in this block. If it raises, the step fails on the ranks whose closures have ended too."""
    all_voters = find_voters(param_groups) if KeyedWeight.is_any_sharded else []
    try:
        yield
    except Exception as error:
        # If a rank has died, the store and the backend fail too, and the closure's error says more than theirs.
        with contextlib.suppress(RuntimeError):
            if _wait_for_closures(all_voters):
                _vote(all_voters, error)
        raise
    for voters in all_voters:
        voters.note_closure(will_vote=True)


def step_together(all_voters: Sequence[Voters], take_step: Callable[[Callable[[], None]], None]) -> None:
    """Call `take_step` with a function that it must call just before it writes, and which raises if any rank failed."""
    has_voted = is_agreed = False

    def vote(error: Exception | None = None) -> None:
        nonlocal has_voted, is_agreed
        has_voted = True
        if (error := _vote(all_voters, error)) is not None:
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
