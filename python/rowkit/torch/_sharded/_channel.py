"""Keeps the ranks of a process group in step, with a header at the start of every forward and backward pass.

A backend crashes or hangs if the ranks disagree on a message's size. So the size of a pass's first message depends
only on earlier passes, on which the ranks have agreed, and never on the pass that a rank is about to make. It is a
header, and room for the gradients of the call whose backward pass is expected next. That pass is then one all-to-all.
Any other pass leaves the room unused, and sends its data after every header has been checked.
"""

from __future__ import annotations

import weakref
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ._ranks import Ranks, digest

# In a header, in the place of a count of ids.
_FAILED = -1
# A program that never runs its backward passes must not fill the memory with calls that wait for one.
_MAX_PENDING = 256
# After this many wrong guesses in a row at one point of a step, no room is left there. Unused room costs only bytes,
# but a lack of it costs a collective.
_MAX_MISSES = 8


class Header(NamedTuple):
    fingerprint: int
    num_ids: int = 0
    needs_gradient: int = 0


_HEADER_BYTES = 8 * len(Header._fields)


@dataclass(frozen=True, eq=False)
class Call:
    """A forward pass, with the bytes of gradient that its backward pass sends to each rank and receives from each."""

    fingerprint: int  # of its tables
    number: int  # among the group's calls
    sent_bytes: list[int]
    received_bytes: list[int]


class Channel:
    """What the ranks of one group have agreed on so far. It is the same on all of them, apart from the sizes."""

    def __init__(self) -> None:
        self.num_calls = 0
        self._pending: deque[Call] = deque(maxlen=_MAX_PENDING)
        self._last_fingerprint, self._was_backward = 0, False
        self._misses = Counter[tuple[int, bool, int]]()

    def open_forward(self, ranks: Ranks, headers: Sequence[Header], device: torch.device) -> list[Header]:
        """Send each rank its header and return theirs, or raise on every rank if any has failed or is out of step."""
        theirs, _ = self._open(ranks, headers, device)
        _check(ranks, theirs)
        self._note_call(headers[0].fingerprint, None)
        self.num_calls += 1
        return theirs

    def expect_backward(self, call: Call) -> None:
        """Note that every rank may run the backward pass of the call that was just opened."""
        self._pending.append(call)

    def send_gradients(self, ranks: Ranks, call: Call, messages: list[list[Tensor]]) -> Sequence[Tensor]:
        """Send each rank the bytes in its list of `messages`, and return the bytes that came from each."""
        device, is_expected = messages[0][0].device, call is self._expected()
        headers = [Header(digest(call.fingerprint, call.number))] * ranks.size
        theirs, received = self._open(ranks, headers, device, messages if is_expected else None)
        _check(ranks, theirs)
        self._note_call(call.fingerprint, call)
        return received if is_expected else ranks.swap(messages, call.received_bytes)

    def report(self, ranks: Ranks, error: Exception, device: torch.device) -> None:
        """Take the place of `open_forward` on a rank whose input is bad, and make the others raise `error`."""
        self._open(ranks, [Header(0, _FAILED)] * ranks.size, device)
        ranks.first_error(error)

    def _point_in_step(self) -> tuple[int, bool, int]:
        return self._last_fingerprint, self._was_backward, len(self._pending)

    def _expected(self) -> Call | None:
        """Autograd runs backward passes from the latest call to the earliest, but more calls may come first."""
        return self._pending[-1] if self._pending and self._misses[self._point_in_step()] < _MAX_MISSES else None

    def _note_call(self, fingerprint: int, finished: Call | None) -> None:
        """Learn from a pass that all ranks have opened: the backward pass of `finished`, or else a forward pass."""
        if self._pending and finished is self._pending[-1]:
            del self._misses[self._point_in_step()]
        elif self._pending:
            self._misses[self._point_in_step()] += 1
        if finished is None and self._was_backward:
            self._pending.clear()  # A new step has begun.
        while finished is not None and self._pending and self._pending[-1].number >= finished.number:
            self._pending.pop()
        self._last_fingerprint, self._was_backward = fingerprint, finished is not None

    def _open(
        self,
        ranks: Ranks,
        headers: Sequence[Header],
        device: torch.device,
        gradients: list[list[Tensor]] | None = None,
    ) -> tuple[list[Header], Sequence[Tensor]]:
        """Make a pass's first all-to-all, and return each rank's header and the bytes that followed it."""
        own, expected = torch.tensor(headers, dtype=torch.int64, device=device), self._expected()
        rooms: Sequence[Tensor] = ()
        if expected is None:
            received = ranks.all_to_all(own, [1] * ranks.size, [1] * ranks.size)
        else:
            if gradients is None:
                gradients = [[own.new_zeros(size, dtype=torch.uint8)] for size in expected.sent_bytes]
            messages = [[header, *rest] for header, rest in zip(own.view(torch.uint8), gradients, strict=True)]
            parts = ranks.swap(messages, [size for room in expected.received_bytes for size in (_HEADER_BYTES, room)])
            received, rooms = torch.stack(parts[::2]).view(torch.int64), parts[1::2]
        return [Header(*fields) for fields in received.tolist()], rooms


def _check(ranks: Ranks, headers: list[Header]) -> None:
    """Raise if any rank has failed or is out of step. Every rank has all the headers, so all raise or none does."""
    if any(header.num_ids == _FAILED for header in headers):
        ranks.raise_any(None)
    if any(header.fingerprint != headers[0].fingerprint for header in headers):
        raise RuntimeError(
            "the ranks are calling different sharded tables, or are in different passes of one: all must make, copy "
            "and freeze rowkit's tables alike (shape, dtype, mode, seed, name and order), call them in the same "
            "order, and run the backward passes of the same calls in the same order"
        )


_channels: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[str, Channel]] = weakref.WeakKeyDictionary()


def channel_of(ranks: Ranks, device: torch.device) -> Channel:
    """The channel that all tables on these ranks share. A group may have a backend for each type of device."""
    if ranks.size == 1:
        return Channel()  # Nothing is sent, so threads may call tables at once.
    by_device = _channels.setdefault(ranks.group, {})
    return by_device.get(device.type) or by_device.setdefault(device.type, Channel())
