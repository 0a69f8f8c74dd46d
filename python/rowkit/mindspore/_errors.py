"""The errors that MindSpore programs expect where rowkit's differ."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class BadIdError(RuntimeError, IndexError):
    """An id is out of range: a ``RuntimeError`` in MindSpore and an ``IndexError`` in rowkit."""


class KernelValueError(RuntimeError, ValueError):
    """A wrong rank or shape that MindSpore finds only in a kernel, and so reports as a ``RuntimeError``."""


def translating_bad_ids(op: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Call one of rowkit's functions, raising its ``IndexError`` as a :class:`BadIdError`."""
    try:
        return op(*args, **kwargs)
    except IndexError as error:
        raise BadIdError(*error.args) from None


def not_provided(name: str) -> str:
    """Return the message for a name that this package lacks."""
    return f"rowkit does not provide {name}"
