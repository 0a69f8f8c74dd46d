"""What a workload hands to the harness: its inputs, the ways to compute it, and the right answer."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bench.data import Array
from bench.floor import Traffic

Call = Callable[[], Any]
Function = Callable[..., Any]
Batch = tuple[Array, ...]

# A compiled function records its first call, so only the second shows what will be timed.
CHECKED_CALLS = 2
LAST_CHECKED = CHECKED_CALLS - 1


class WrongResultError(RuntimeError):
    """A spelling's result failed the check."""


@dataclass(frozen=True)
class Spelling:
    """One way to compute a workload in one library. `bind` gives a call for each batch."""

    library: str
    name: str
    bind: Callable[[Sequence[Batch]], list[Call]]


@dataclass(frozen=True)
class Request:
    """Asks a peer in another environment for the spellings that `function(*arguments)` gives in its module."""

    library: str
    function: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Case:
    """A workload with its data built.

    Calls rotate through `batches`. `is_right` judges the last result of the first `CHECKED_CALLS` calls after a
    `reset`. A library's first entry in `peers` is its everyday spelling, which the default-settings column times.
    """

    batches: Sequence[Batch]
    rowkit: Spelling
    peers: Sequence[Spelling]
    is_right: Callable[[Any], bool]
    traffic: Traffic | None
    reset: Callable[[], None] = lambda: None
    requests: Sequence[Request] = ()


def bind(function: Function, convert: Function, batches: Sequence[Batch]) -> list[Call]:
    return [partial(function, *map(convert, batch)) for batch in batches]


def start(spelling: Spelling, batches: Sequence[Batch]) -> tuple[Iterator[Call], Any]:
    """The spelling's endless rotation of calls, and the result to check."""
    calls = itertools.cycle(spelling.bind(batches))
    for call in itertools.islice(calls, CHECKED_CALLS - 1):
        call()
    return calls, next(calls)()


def require_right(case: Case, spelling: Spelling) -> Iterator[Call]:
    case.reset()
    calls, result = start(spelling, case.batches)
    if not case.is_right(result):
        raise WrongResultError(f"{spelling.library} {spelling.name} differs from the reference")
    return calls


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def matches(result: Any, expected: Array, tolerance: float = 0.0) -> bool:
    actual = np.asarray(result)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if tolerance:
        return bool(np.abs(actual - expected).max() <= tolerance)
    # NumPy compares float16 in software, far more slowly than bytes.
    return np.array_equal(actual.ravel().view(np.uint8), expected.ravel().view(np.uint8))
