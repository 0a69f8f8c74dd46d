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


@dataclass(frozen=True)
class Spelling:
    """One way to compute a workload in one library. `bind` gives a call for each batch."""

    library: str
    name: str
    bind: Callable[[Sequence[Batch]], list[Call]]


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


def bind(function: Function, convert: Function, batches: Sequence[Batch]) -> list[Call]:
    return [partial(function, *map(convert, batch)) for batch in batches]


def checked_calls(case: Case, spelling: Spelling) -> Iterator[Call] | None:
    """The spelling's endless rotation of calls, or None if its result is wrong."""
    case.reset()
    calls = itertools.cycle(spelling.bind(case.batches))
    for call in itertools.islice(calls, CHECKED_CALLS - 1):
        call()
    return calls if case.is_right(next(calls)()) else None


def require_right(case: Case, spelling: Spelling) -> Iterator[Call]:
    calls = checked_calls(case, spelling)
    if calls is None:
        raise RuntimeError(f"{spelling.library} {spelling.name} differs from the reference")
    return calls


def matches(result: Any, expected: Array, tolerance: float = 0.0) -> bool:
    actual = np.asarray(result)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if tolerance:
        return bool(np.abs(actual - expected).max() <= tolerance)
    # NumPy compares float16 in software, far more slowly than bytes.
    return np.array_equal(actual.ravel().view(np.uint8), expected.ravel().view(np.uint8))
