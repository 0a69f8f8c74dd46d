"""The collectives that sharded tables need, over a process group or over this process alone."""

from __future__ import annotations

import contextlib
import hashlib
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn, TypeVar, cast

import torch
import torch.distributed as dist

T = TypeVar("T")

# The types that an error keeps on its way to the other ranks, subclasses first. Any other arrives as a RuntimeError.
_SHARED_ERRORS = (
    IndexError,
    KeyError,
    TypeError,
    ValueError,
    MemoryError,
    NotImplementedError,
    FileNotFoundError,
    PermissionError,
    OSError,
)

# The tensors of the latest all-to-alls, which a backend's threads drop some time after the call has returned.
_lent: deque[weakref.ref[torch.Tensor]] = deque(maxlen=16)
_PAUSE_SECONDS, _MAX_PAUSES = 0.05, 40


def wait_for_backend() -> None:
    """Let gloo's threads drop their last tensors. One that does so while Python exits aborts the process.

    DistributedDataParallel keeps those threads alive after `destroy_process_group`. The last pause is for the tensors
    of other collectives, which cannot be watched.
    """
    for _ in range(_MAX_PAUSES):
        is_idle = all(tensor() is None for tensor in list(_lent))
        time.sleep(_PAUSE_SECONDS)
        if is_idle:
            return


def digest(*numbers: int) -> int:
    """Return a 63-bit hash of the numbers, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little") >> 1


def message_of(error: Exception) -> str:
    """The text of an error, without the quotes that a KeyError puts round it."""
    return str(error.args[0] if isinstance(error, KeyError) and len(error.args) == 1 else error)


def block_length(num_rows: int, num_ranks: int) -> int:
    """The most rows that one rank owns."""
    return -(-num_rows // num_ranks)


def block_of(num_rows: int, rank: int, num_ranks: int) -> range:
    """The rows that `rank` owns. The last blocks may be short or empty."""
    length = block_length(num_rows, num_ranks)
    return range(min(rank * length, num_rows), min((rank + 1) * length, num_rows))


def refuse_to_save() -> NoReturn:
    raise RuntimeError(
        "this process holds only its own rows of a sharded rowkit table, and the other ranks' rows would be lost. On "
        "every rank, call rowkit.torch.save_sharded, or give the state dict to torch.distributed.checkpoint, or gather "
        "the table first with the layer's full_weight() or the state dict entry's full_tensor()"
    )


class Ranks:
    """This process's place in `group`. `None` is the default group or, if there is none yet, this process alone."""

    # A strong reference would keep gloo's threads alive after destroy_process_group. One that drops a tensor while
    # Python exits aborts the process.
    _group: weakref.ref[dist.ProcessGroup] | None = None

    def __init__(self, group: dist.ProcessGroup | None = None) -> None:
        if group is None and dist.is_available() and dist.is_initialized():
            group = dist.group.WORLD
        self.rank: int = 0 if group is None else dist.get_rank(group)
        self.size: int = 1 if group is None else dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of the given process group")
        self._group = None if group is None else weakref.ref(group)

    @property
    def group(self) -> dist.ProcessGroup | None:
        group = None if self._group is None else self._group()
        if group is None and self.size > 1:
            raise RuntimeError("the process group of this sharded rowkit table has been destroyed")
        return group

    @property
    def store(self) -> dist.Store:
        """The group's own keys and values, through which ranks can talk outside any collective."""
        return cast(dist.ProcessGroup, self.group).get_group_store()

    def __deepcopy__(self, memo: dict[int, object]) -> Ranks:
        return self

    def __getstate__(self) -> dict[str, Any]:
        if self.size > 1:
            refuse_to_save()
        return vars(self) | {"_group": None}

    def blocks(self, num_rows: int) -> list[range]:
        """The rows that each rank owns."""
        return [block_of(num_rows, rank, self.size) for rank in range(self.size)]

    def all_to_all(self, rows: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
        """Sends the next `sent[r]` of `rows` to each rank `r`, and joins the `received[r]` that come from each."""
        if self.size == 1:
            return rows
        result = rows.new_empty((sum(received), *rows.shape[1:]))
        # A thread of gloo's may be the last to drop these two. If they led to the autograd graph, and so to the group,
        # that thread could end up destroying the group and waiting for itself, which aborts the process.
        lent = result.detach(), rows.detach().contiguous()
        _lent.extend(map(weakref.ref, lent))
        dist.all_to_all_single(*lent, received, sent, group=self.group)
        return result

    def swap(self, messages: list[list[torch.Tensor]], sizes: list[int]) -> tuple[torch.Tensor, ...]:
        """Sends each rank its list of 1-D tensors, joined. Returns what came, in equally many parts from each rank.

        `sizes` has the length of each of those parts.
        """
        step = len(sizes) // self.size
        sent = [sum(part.numel() for part in message) for message in messages]
        received = [sum(sizes[start : start + step]) for start in range(0, len(sizes), step)]
        joined = torch.cat([part for message in messages for part in message])
        return tuple(self.all_to_all(joined, sent, received).split_with_sizes(sizes))

    def broadcast(self, tensor: torch.Tensor, source: int) -> None:
        """Overwrites `tensor` with that of rank `source`."""
        if self.group is not None and tensor.numel():
            dist.broadcast(tensor, dist.get_global_rank(self.group, source), group=self.group)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """Overwrites `tensor` with the sum of every rank's, and returns it."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def all_gather(self, value: T) -> list[T]:
        """Every rank's `value`, which is a small Python object."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.group)
        return values

    def first_error(self, error: Exception | None) -> Exception | None:
        """Shares this rank's `error`, and returns it, or else that of the first rank that has one."""
        report = None
        if error is not None:
            kind = next((kind for kind in _SHARED_ERRORS if isinstance(error, kind)), RuntimeError)
            message = message_of(error)
            # A closure can raise anything, such as a bare assertion, which only its type explains.
            report = (cast(type[Exception], kind), message if message and isinstance(error, kind) else repr(error))
        reports = self.all_gather(report)
        others = (report[0](f"{report[1]} (on rank {rank})") for rank, report in enumerate(reports) if report)
        return next(others, None) if error is None else error

    def raise_any(self, error: Exception | None) -> None:
        """Raises on every rank if any has an `error`."""
        if (first := self.first_error(error)) is not None:
            raise first

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Wait for every rank to finish the block, and fail on all or none. The block must call no collective."""
        try:
            yield
        except Exception as error:
            self.raise_any(error)
        else:
            self.raise_any(None)
