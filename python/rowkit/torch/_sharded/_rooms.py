"""Decides how many bytes follow the header in a pass's first message, from passes on which the ranks have agreed."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# A program that keeps a result and never runs its backward pass must not pay for that room for ever.
_MAX_CALLS_TO_WAIT = 1024
# The room for keys is judged from the latest few passes at one point of a step. Two show how much their sizes vary.
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 8


class Sizes(NamedTuple):
    """The bytes that this rank sends to each rank, and receives from each."""

    sent: Sequence[int]
    received: Sequence[int]


def largest(rooms: Sequence[Sizes]) -> Sizes | None:
    """The least room that holds each of `rooms`, or None if there are none."""
    if len(rooms) < 2:
        return rooms[0] if rooms else None
    return Sizes(*([max(each) for each in zip(*side, strict=True)] for side in zip(*rooms, strict=True)))


@dataclass(frozen=True, eq=False)
class Call:
    """A forward pass. Only its autograd node refers to it."""

    fingerprint: int  # of its tables
    number: int  # among the group's calls
    gradient_sizes: Sizes


class Reservations:
    """The calls whose backward pass has one all-to-all left, and so must find room whenever it comes."""

    def __init__(self) -> None:
        self._by_number: dict[int, tuple[weakref.ref[Call], Sizes]] = {}

    def add(self, call: Call) -> None:
        self._by_number[call.number] = weakref.ref(call), call.gradient_sizes

    def cancel(self, number: int) -> None:
        self._by_number.pop(number, None)

    def cancel_stale(self, num_calls: int) -> None:
        self.cancel(num_calls - _MAX_CALLS_TO_WAIT - 1)

    def find_abandoned(self) -> int:
        """The number of a call whose autograd graph this rank has freed, or 0. Other ranks may still have theirs."""
        return next((number for number, (call, _) in self._by_number.items() if call() is None), 0)

    def rooms(self) -> list[Sizes]:
        return [sizes for _, sizes in self._by_number.values()]


class KeyForecast:
    """Learns at which points of a step a forward pass comes whose backward pass does not follow at once.

    Its reservation would pad every message in between. With room for its keys, which are far smaller than their
    gradients, it takes two all-to-alls and needs no reservation. A wrong forecast costs bytes, and never a collective.
    """

    def __init__(self) -> None:
        self._samples: dict[Hashable, deque[Sizes]] = {}

    def add(self, point: Hashable, key_sizes: Sizes) -> None:
        self._samples.setdefault(point, deque(maxlen=_MOST_SAMPLES)).append(key_sizes)

    def forget(self, point: Hashable) -> None:
        self._samples.pop(point, None)

    def rooms(self, point: Hashable) -> list[Sizes]:
        samples = self._samples.get(point, ())
        if len(samples) < _FEWEST_SAMPLES:
            return []
        sides = zip(*samples, strict=True)
        return [Sizes(*([_with_margin(each) for each in zip(*side, strict=True)] for side in sides))]


def _with_margin(sizes: Sequence[int]) -> int:
    """A size that the next is unlikely to exceed. The margin is wide because every pair of ranks must keep to it."""
    return max(sizes) + 2 * (max(sizes) - min(sizes))
