"""What a workload hands to the harness: its inputs, the ways to compute it, and the right answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.data import Array
from bench.floor import Traffic

Call = Callable[[], Any]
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


def matches(result: Any, expected: Array, tolerance: float = 0.0) -> bool:
    actual = np.asarray(result)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if tolerance:
        return bool(np.abs(actual - expected).max() <= tolerance)
    # NumPy compares float16 in software, far more slowly than bytes.
    return np.array_equal(actual.ravel().view(np.uint8), expected.ravel().view(np.uint8))
