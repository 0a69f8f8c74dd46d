"""What the front notes while a function is being recorded or differentiated."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")


class Guards:
    """Python state that a graph was recorded under: dict entries, and the objects that they held."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, str], tuple[Mapping[str, object], str, object]] = {}

    def add(self, holder: Mapping[str, object], key: str) -> None:
        self._entries.setdefault((id(holder), key), (holder, key, holder[key]))

    def merge(self, other: "Guards") -> None:
        self._entries = other._entries | self._entries

    def hold(self) -> bool:
        return all(holder.get(key) is value for holder, key, value in self._entries.values())


class _State(threading.local):
    guards: Guards | None = None
    sparse_tables: list[object] | None = None


_state = _State()


@contextmanager
def recording(guards: Guards) -> Iterator[None]:
    """Add to ``guards`` whatever the block reads through :func:`guarded`."""
    outer, _state.guards = _state.guards, guards
    try:
        yield
    finally:
        _state.guards = outer


def guarded(holder: Mapping[str, _T], key: str) -> _T:
    """Return ``holder[key]``. A graph being recorded will serve only while the entry holds that same object."""
    if _state.guards is not None:
        _state.guards.add(holder, key)
    return holder[key]


@contextmanager
def differentiating() -> Iterator[list[object]]:
    """Yield a list that collects the tables which the block passes to :func:`note_sparse_read`."""
    outer = _state.sparse_tables
    tables: list[object] = []
    _state.sparse_tables = tables
    try:
        yield tables
    finally:
        _state.sparse_tables = outer
        if outer is not None:
            outer.extend(tables)


def note_sparse_read(table: object) -> None:
    """Note that an operator whose gradient is a RowTensor has read ``table``."""
    if _state.sparse_tables is not None:
        _state.sparse_tables.append(table)


def is_differentiating() -> bool:
    """Tell whether this thread is inside a function whose gradient is being taken."""
    return _state.sparse_tables is not None


def is_active() -> bool:
    """Tell whether this thread is inside a function that is being recorded or differentiated."""
    return _state.guards is not None or _state.sparse_tables is not None
