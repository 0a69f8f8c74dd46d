"""The processes that save or load together."""

import contextlib
from collections.abc import Callable
from typing import Protocol, TypeVar

_T = TypeVar("_T")


class Ranks(Protocol):
    """What a front supplies. Every rank makes the same calls, in the same order."""

    rank: int
    size: int

    def all_gather(self, value: _T) -> list[_T]:
        """Return every rank's value, which is small and can be pickled."""

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Wait for every rank to finish the block, and fail on all or on none."""


class Alone:
    rank, size = 0, 1

    def all_gather(self, value: _T) -> list[_T]:
        return [value]

    def together(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class MissingFileError(FileNotFoundError, ValueError):
    """A folder lacks one of its files, which is one way of being damaged."""


def gather_reading(ranks: Ranks, read: Callable[[], _T]) -> list[_T]:
    """Return what ``read`` gives on each rank. If any misses a file, all raise the same ``MissingFileError``."""
    results, missing = [], []
    with ranks.together():
        try:
            results.append(read())
        except FileNotFoundError as error:
            missing.append(error.filename)
    outcomes = ranks.all_gather((results, missing))
    if paths := [path for _, paths in outcomes for path in paths]:
        raise MissingFileError(f"{paths[0]}: the file is missing, so the checkpoint is damaged")
    return [result for (result,), _ in outcomes]
