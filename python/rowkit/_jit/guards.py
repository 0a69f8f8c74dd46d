"""The Python state that a graph was recorded under, in a form that is quick to check before each replay."""

import operator
import threading
from collections.abc import Callable, Iterable
from itertools import chain, starmap
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")
# A function, followed by its arguments.
_Call = tuple[Any, ...]

# What a guard finds in place of a variable, an attribute or an item that is not there.
ABSENT = object()
# Follows the members of a container, so that comparing them one by one also compares their number.
_END = object()

_PLAIN_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})


def is_plain(value: object) -> bool:
    """Tell whether a value is a number, a string or None, and so refers to nothing else."""
    return type(value) in _PLAIN_TYPES or value is ABSENT or isinstance(value, np.number | np.bool_)


def is_same(old: object, new: object) -> bool:
    """Tell whether two values are one object, or plain ones that no program could tell apart."""
    if old is new:
        return True
    if type(old) is not type(new) or not is_plain(old):
        return False
    # Unlike ==, repr tells 0.0 from -0.0 and matches NaN.
    return repr(old) == repr(new) if isinstance(old, float | complex | np.inexact) else old == new


def _read(read: Callable[..., object], *arguments: object) -> object:
    try:
        return read(*arguments)
    except (LookupError, ValueError):  # A list has grown shorter, or a closure's variable has no value.
        return ABSENT


class Guards:
    """Places in Python's memory and what they held, or the reason why no guards could make a replay right."""

    def __init__(self) -> None:
        self.graph_break = ""
        # Each guard has a label, a call or a container, and what that gave. The key tells a repeated guard.
        self._objects: dict[object, tuple[str, _Call, object]] = {}
        self._summaries: list[tuple[str, _Call, object]] = []
        self._members: list[tuple[str, Iterable[object], list[object]]] = []

    def __len__(self) -> int:
        return len(self._objects) + len(self._summaries) + len(self._members)

    def watch(self, label: str, read: Callable[..., object], *arguments: object, key: object = None) -> object:
        """Return ``read(*arguments)``, which from now on must give that same object."""
        call, value = (read, *arguments), _read(read, *arguments)
        self._objects.setdefault(key or tuple(map(id, call)), (label, call, value))
        return value

    def watch_entry(self, label: str, entries: dict[Any, Any], key: object) -> object:
        """Return an entry of a dict, or ABSENT, and guard it."""
        return self.watch(label, dict.get, entries, key, ABSENT, key=("entry", id(entries), key))

    def watch_summary(self, label: str, summarise: Callable[..., object], *arguments: object) -> None:
        """From now on, ``summarise(*arguments)`` must equal what it is now."""
        self._summaries.append((label, (summarise, *arguments), summarise(*arguments)))

    def forget_summaries(self, labels: list[str]) -> None:
        """Stop guarding the summaries that have those labels."""
        self._summaries = [summary for summary in self._summaries if summary[0] not in labels]
        self.seal()

    def watch_members(self, label: str, container: Iterable[object]) -> None:
        """From now on, iterating over ``container`` must give the same objects."""
        self._members.append((label, container, [*container, _END]))

    def seal(self) -> None:
        """After the last guard is added, put them in parallel lists, which ``hold`` checks with no Python loop."""
        self._reads = [call for _, call, _ in self._objects.values()]
        self._containers = [part for _, container, _ in self._members for part in (container, (_END,))]
        self._old_objects = [old for _, _, old in self._objects.values()]
        self._old_objects += [old for _, _, olds in self._members for old in olds]
        self._summarisers = [call for _, call, _ in self._summaries]
        self._old_summaries = [old for _, _, old in self._summaries]

    def hold(self) -> bool:
        """Tell whether every place holds what it did."""
        try:
            objects = chain(starmap(operator.call, self._reads), *self._containers)
            if all(map(operator.is_, objects, self._old_objects)):
                return list(starmap(operator.call, self._summarisers)) == self._old_summaries
        except (LookupError, ValueError):
            pass
        return not self.changes()

    def changes(self) -> dict[str, object]:
        """Return the label of each place that has changed, with the object that it held, or None for a summary."""
        changes = {label: old for label, call, old in self._objects.values() if not is_same(old, _read(*call))}
        for label, call, old in self._summaries:
            if operator.call(*call) != old:
                changes.setdefault(label, None)
        for label, container, olds in self._members:
            if not all(map(operator.is_, [*container, _END], olds)):
                changes.setdefault(label, None)
        return changes


class _ThisThread(threading.local):
    guards: Guards | None = None


# `guards` are those of the call that this thread is recording. rowkit's own code is not searched for the state that it
# reads, so a front whose results depend on some reports it through the next two functions.
this_thread = _ThisThread()


def guarded(entries: dict[str, _T], key: str) -> _T:
    """Return ``entries[key]``. A graph that is being recorded will serve only while the entry stays the same."""
    if this_thread.guards is not None:
        this_thread.guards.watch_entry(key, entries, key)
    return entries[key]


def break_graph(reason: str) -> None:
    """Make a function that is being recorded run op by op. ``explain()`` puts ``reason`` after "because"."""
    if this_thread.guards is not None:
        this_thread.guards.graph_break = this_thread.guards.graph_break or reason


# Counts the calls of `extend.move`. Every graph guards it, because one that captured a moved Tensor has its old memory.
moves = {"count": 0}
