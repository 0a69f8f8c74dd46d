"""What a benchmark hands to the harness: its inputs, the ways to compute it, a check of the result, and its targets."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.data import Array, Source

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
    """One way to write a computation in one library.

    `bind` returns a call for each batch. `read`, which is not timed, puts a result in the form that is checked.
    """

    library: str
    name: str
    bind: Callable[[Sequence[Batch]], list[Call]]
    read: Function = lambda result: result


@dataclass(frozen=True)
class Request:
    """Asks a peer that runs in its own process for the spellings that `function(*arguments)` of its module returns."""

    library: str
    function: str
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Traffic:
    """The bytes that one call only reads, only writes, and changes in place."""

    read: int = 0
    written: int = 0
    updated: int = 0


@dataclass(frozen=True)
class Case:
    """One computation with its data built. `subject`, usually rowkit's spelling, is compared with the peers.

    A spelling's calls rotate through `batches`. To check it, the harness calls `reset`, makes `CHECKED_CALLS` calls,
    and passes the last result to `is_right`. `baselines` are cases on other data, whose subjects are timed as peers.
    """

    batches: Sequence[Batch]
    subject: Spelling
    peers: Sequence[Spelling]
    is_right: Callable[[Any], bool]
    traffic: Traffic | None = None
    reset: Callable[[], object] = lambda: None
    requests: Sequence[Request] = ()
    baselines: Sequence["Case"] = ()


@dataclass(frozen=True)
class Target:
    """The fastest peer must take `ratio` times as long as rowkit. `libraries` and `spelling` limit the peers.

    `memory_share` is the most of that peer's peak memory that a whole program may take.
    """

    ratio: float
    libraries: Sequence[str] = ()
    spelling: str | None = None
    memory_share: float | None = None

    def counts(self, library: str, spelling: str) -> bool:
        return (not self.libraries or library in self.libraries) and self.spelling in (None, spelling)


@dataclass(frozen=True)
class Rate:
    """A call handles `items`, and must reach `per_second` of them."""

    items: int
    per_second: float


@dataclass(frozen=True)
class Workload:
    """A case that is built on demand. `bandwidth_target` is the share of the memory's bandwidth that it must reach."""

    name: str
    build: Callable[[Source], Case]
    targets: Sequence[Target] = ()
    bandwidth_target: float | None = None
    rate_target: Rate | None = None


def bind(function: Function, convert: Function, batches: Sequence[Batch]) -> list[Call]:
    return [partial(function, *map(convert, batch)) for batch in batches]


def start(spelling: Spelling, batches: Sequence[Batch]) -> tuple[Iterator[Call], Any]:
    """Makes the checked calls. Returns the spelling's endless rotation of calls, and the result to check."""
    calls = itertools.cycle(spelling.bind(batches))
    for call in itertools.islice(calls, CHECKED_CALLS - 1):
        call()
    return calls, spelling.read(next(calls)())


def require_right(case: Case, spelling: Spelling) -> Iterator[Call]:
    """Returns the spelling's endless rotation of calls, once its result has passed the check."""
    case.reset()
    calls, result = start(spelling, case.batches)
    if not case.is_right(result):
        raise WrongResultError(f"{spelling.library} {spelling.name} differs from the reference")
    return calls


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
