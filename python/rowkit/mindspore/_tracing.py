"""What the front notes while a function is being recorded or differentiated."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _State(threading.local):
    is_recording = False
    sparse_tables: list[object] | None = None


_state = _State()


@contextmanager
def recording() -> Iterator[None]:
    """Mark the block as the body of a graph, inside which no other starts."""
    outer, _state.is_recording = _state.is_recording, True
    try:
        yield
    finally:
        _state.is_recording = outer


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
    return _state.is_recording or _state.sparse_tables is not None
