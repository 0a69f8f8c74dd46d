"""The Python state that a graph was recorded under, in a form that is quick to check before each replay."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")

# What a guard finds in place of a variable, an attribute or an item that is not there.
ABSENT = object()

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


def _read(reader: Callable[[], object]) -> object:
    try:
        return reader()
    except (LookupError, ValueError):  # A list has grown shorter, or a closure's variable has no value.
        return ABSENT


class Guards:
    """Places in Python's memory and what they held, or the reason why no guards could make a replay right."""

    def __init__(self) -> None:
        self.graph_break = ""
        # These are parallel lists, so that `hold` can check them with `map` and no Python loop.
        self._readers: list[Callable[[], object]] = []
        self._objects: list[object] = []
        self._labels: list[str] = []
        self._summarisers: list[Callable[[], object]] = []
        self._summaries: list[object] = []
        self._summary_labels: list[str] = []
        self._entries: set[tuple[int, object]] = set()

    def __len__(self) -> int:
        return len(self._readers) + len(self._summarisers)

    def watch(self, label: str, read: Callable[..., object], *arguments: object) -> object:
        """Return ``read(*arguments)``, which from now on must give that same object."""
        reader = functools.partial(read, *arguments)
        self._readers.append(reader)
        self._objects.append(value := _read(reader))
        self._labels.append(label)
        return value

    def watch_entry(self, label: str, entries: dict[Any, Any], key: object) -> object:
        """Return an entry of a dict, or ABSENT, and guard it unless that is done already."""
        if (id(entries), key) in self._entries:
            return dict.get(entries, key, ABSENT)
        self._entries.add((id(entries), key))
        return self.watch(label, dict.get, entries, key, ABSENT)

    def watch_summary(self, label: str, summarise: Callable[..., object], *arguments: object) -> None:
        """From now on, ``summarise(*arguments)`` must equal what it is now."""
        summariser = functools.partial(summarise, *arguments)
        self._summarisers.append(summariser)
        self._summaries.append(summariser())
        self._summary_labels.append(label)

    def hold(self) -> bool:
        """Tell whether every place holds what it did."""
        try:
            if all(map(operator.is_, map(operator.call, self._readers), self._objects)):
                return list(map(operator.call, self._summarisers)) == self._summaries
        except (LookupError, ValueError):
            pass
        return not self.changes()

    def changes(self) -> dict[str, object]:
        """Return the label of each place that has changed, with the object that it held, or None for a summary."""
        changes = {}
        for label, reader, old in zip(self._labels, self._readers, self._objects, strict=True):
            if not is_same(old, _read(reader)):
                changes[label] = old
        for label, summariser, old in zip(self._summary_labels, self._summarisers, self._summaries, strict=True):
            if summariser() != old:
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
