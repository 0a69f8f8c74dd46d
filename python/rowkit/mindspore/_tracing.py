"""What the front notes while a function is being recorded or differentiated."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rowkit as rk


class _State(threading.local):
    is_recording = False
    sparse_tables: list[object] | None = None
    # For each open vmap, from the outermost, the slices of Parameters that its function may write.
    slices: tuple[list[object], ...] = ()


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


@contextmanager
def mapping() -> Iterator[list[object]]:
    """Mark the block as one of vmap's calls, and yield the list of the Parameters that it may write."""
    outer = _state.slices
    _state.slices = (*outer, [])
    try:
        yield _state.slices[-1]
    finally:
        _state.slices = outer


def may_write(parameter: object, outer: bool = False) -> bool:
    """Tell whether the innermost vmap, or with ``outer`` the one around it, allows a write to a Parameter."""
    levels = _state.slices[:-1] if outer else _state.slices
    return not levels or any(parameter is each for each in levels[-1])


def check_write(tensor: object) -> None:
    """Refuse a write that vmap would repeat for each slice."""
    if isinstance(tensor, rk.Parameter) and not may_write(tensor):
        raise ValueError(f"vmap: the function writes to {tensor.name}, which must then be a mapped argument")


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
