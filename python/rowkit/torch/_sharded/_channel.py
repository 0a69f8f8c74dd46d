"""Keeps the ranks of a process group in step, with a header at the start of every forward and backward pass.

A backend crashes or hangs if the ranks disagree on a message's size. So the size of a pass's first message depends
only on earlier passes, on which the ranks have agreed, and never on the pass that a rank is about to make. It is a
header, and some room for the pass's payload: its keys, or its gradients. If any rank's payload does not fit, all send
theirs in a second all-to-all, after every header has been checked.

A forward pass that needed that second one reserves room for its gradients in every message until its backward pass. So
the two passes send their headers and payloads in at most three all-to-alls, in whatever order the passes come.
"""

from __future__ import annotations

import struct
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ._ranks import Ranks, digest
from ._rooms import Call, KeyForecast, Reservations, Sizes, largest

# In a header, in the place of a count of bytes.
_FAILED = -1
# Passes past this many in one direction count as one point of a step, so that the points are few.
_LONGEST_RUN = 1024

# For each rank, 1-D tensors of one dtype, which it gets joined.
Payload = list[list[Tensor]]


class _Header(NamedTuple):
    fingerprint: int
    num_bytes: int  # of the payload
    abandoned: int  # how many calls ago a call with a reservation was made whose graph is gone, from 1; or 0
    needs_gradient: bool
    fits: bool  # the sender's payloads for all ranks are in their rooms


_HEADER = struct.Struct("<qqi??2x")


class _Point(NamedTuple):
    """A place in a program's step, known by the passes that led to it."""

    fingerprint: int = 0
    was_backward: bool = False
    run_length: int = 0


class Channel:
    """What the ranks of one group have agreed on so far. It is the same on all of them, apart from the sizes."""

    def __init__(self) -> None:
        self._num_calls = 0
        self._reservations, self._forecast = Reservations(), KeyForecast()
        self._point = _Point()
        self._needs_reservation = False
        # If the latest pass was a forward one with gradients, the point at which it came and the sizes of its keys.
        self._latest_keys: tuple[_Point, Sizes] | None = None

    def send_keys(self, ranks: Ranks, fingerprint: int, needs_gradient: bool, keys: Payload) -> Sequence[Tensor]:
        """Open a forward pass, and return the keys from each rank. All raise if any has failed or is out of step."""
        theirs, rooms = self._open(ranks, keys[0][0].device, fingerprint, keys, needs_gradient)
        _check(ranks, theirs)
        point, is_trained = self._point, all(header.needs_gradient for header in theirs)
        self._note_pass(theirs, fingerprint, None)
        self._num_calls += 1
        self._reservations.cancel_stale(self._num_calls)
        self._needs_reservation = is_trained and not all(header.fits for header in theirs)
        if is_trained:
            self._latest_keys = point, Sizes(_count_bytes(keys), [header.num_bytes for header in theirs])
        else:
            self._forecast.forget(point)
        return _receive(ranks, keys, theirs, rooms)

    def make_call(self, fingerprint: int, gradient_sizes: Sizes) -> Call:
        """Describe the forward pass whose keys were just sent."""
        call = Call(fingerprint, self._num_calls, gradient_sizes)
        if self._needs_reservation:
            self._reservations.add(call)
        return call

    def send_gradients(self, ranks: Ranks, call: Call, gradients: Payload) -> Sequence[Tensor]:
        """Make the backward pass of `call`, and return the gradients from each rank."""
        theirs, rooms = self._open(ranks, gradients[0][0].device, digest(call.fingerprint, call.number), gradients)
        _check(ranks, theirs)
        self._forecast.forget(self._point)
        self._note_pass(theirs, call.fingerprint, call)
        self._reservations.cancel(call.number)
        return _receive(ranks, gradients, theirs, rooms)

    def report(self, ranks: Ranks, error: Exception, device: torch.device) -> None:
        """Take the place of `send_keys` on a rank whose input is bad, and make the others raise `error`."""
        self._open(ranks, device, 0, None)
        ranks.first_error(error)

    def _note_pass(self, headers: list[_Header], fingerprint: int, finished: Call | None) -> None:
        """Learn from a pass that all ranks have opened: the backward pass of `finished`, or else a forward pass."""
        for header in headers:
            if header.abandoned:
                self._reservations.cancel(self._num_calls + 1 - header.abandoned)
        if self._latest_keys is not None:
            if finished is not None and finished.number == self._num_calls:
                self._forecast.forget(self._latest_keys[0])
            else:
                self._forecast.add(*self._latest_keys)
        self._latest_keys, is_backward = None, finished is not None
        run_length = self._point.run_length + 1 if is_backward == self._point.was_backward else 1
        self._point = _Point(fingerprint, is_backward, min(run_length, _LONGEST_RUN))

    def _open(
        self,
        ranks: Ranks,
        device: torch.device,
        fingerprint: int,
        payload: Payload | None,
        needs_gradient: bool = False,
    ) -> tuple[list[_Header], Sequence[Tensor]]:
        """Make a pass's first all-to-all, and return each rank's header and room. A failed rank has no payload."""
        room = largest(self._reservations.rooms() + self._forecast.rooms(self._point))
        sizes = [_FAILED] * ranks.size if payload is None else _count_bytes(payload)
        fits = room is not None and all(0 <= size <= most for size, most in zip(sizes, room.sent, strict=True))
        number = self._reservations.find_abandoned()
        abandoned = self._num_calls + 1 - number if number else 0
        packed = bytearray().join(_HEADER.pack(fingerprint, size, abandoned, needs_gradient, fits) for size in sizes)
        own = torch.frombuffer(packed, dtype=torch.uint8).to(device).view(ranks.size, _HEADER.size)
        rooms: Sequence[Tensor] = ()
        if room is None:
            received = ranks.all_to_all(own, [1] * ranks.size, [1] * ranks.size)
        else:
            contents = payload if payload is not None and fits else [[]] * ranks.size
            messages = list(map(_fill_room, own, contents, room.sent))
            parts = ranks.swap(messages, [size for each in room.received for size in (_HEADER.size, each)])
            received, rooms = torch.stack(parts[::2]), parts[1::2]
        return [_Header(*_HEADER.unpack(bytes(header))) for header in received.tolist()], rooms


def _count_bytes(payload: Payload) -> list[int]:
    return [sum(part.nbytes for part in parts) for parts in payload]


def _fill_room(header: Tensor, parts: list[Tensor], room: int) -> list[Tensor]:
    """The bytes of a first message: its header, its parts, and zeros in the rest of the room."""
    if parts and parts[0].dtype is not torch.uint8:
        parts = [torch.cat(parts).view(torch.uint8)]
    unused = room - sum(part.nbytes for part in parts)
    return [header, *parts, header.new_zeros(unused)] if unused else [header, *parts]


def _receive(ranks: Ranks, payload: Payload, headers: list[_Header], rooms: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return each rank's payload, from the rooms or else by a second all-to-all."""
    dtype = payload[0][0].dtype
    if not all(header.fits for header in headers):
        return ranks.swap(payload, [header.num_bytes // dtype.itemsize for header in headers])
    parts = [room[: header.num_bytes] for room, header in zip(rooms, headers, strict=True)]
    # A room may start at any byte, and a copy is aligned.
    return parts if dtype is torch.uint8 else [part.clone().view(dtype) for part in parts]


def _check(ranks: Ranks, headers: list[_Header]) -> None:
    """Raise if any rank has failed or is out of step. Every rank has all the headers, so all raise or none does."""
    if any(header.num_bytes == _FAILED for header in headers):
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
