"""Fetches rows from the ranks that own them, and sends their gradients back.

A forward pass is three all-to-alls: a header, the distinct ids, and their rows. A backward pass is two: a header and
the rows' gradients. All headers have one size, so ranks that are out of step find that out before they send more.
"""

from __future__ import annotations

import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd.function import once_differentiable

import rowkit as rk

from .._bridge import on_stream, to_rowkit, to_sparse, to_torch
from ._ranks import Ranks, digest

# In a header, in the place of a count of ids.
_FAILED = -1

# For each process group, how many tables of each origin it has had.
_tables_made: weakref.WeakKeyDictionary[dist.ProcessGroup, Counter[int]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Route:
    """Who reads how many rows in one call."""

    ranks: Ranks
    fingerprint: int  # of this call among all calls of all tables
    num_asked: list[int]  # by this rank, of each rank
    num_served: list[int]  # by this rank, to each rank


class Exchange:
    """One table's side of the protocol.

    `origin` stands for the table's shape and seed, or for the table that it is a copy of. Tables of one origin are told
    apart by the order in which they were made, and by their names in the model.
    """

    _num_calls = 0

    def __init__(self, ranks: Ranks, num_rows: int, origin: int) -> None:
        self.ranks, self.num_rows = ranks, num_rows
        made = Counter[int]() if ranks.group is None else _tables_made.setdefault(ranks.group, Counter())
        made[origin] += 1
        self.fingerprint = digest(origin, made[origin])

    def __deepcopy__(self, memo: dict[int, object]) -> Exchange:
        # With the count of calls, a snapshot that one rank took at an earlier step does not renumber this copy.
        return Exchange(self.ranks, self.num_rows, digest(self.fingerprint, self._num_calls))

    def add_name(self, name: str) -> None:
        """Makes `name` part of what the ranks must agree on, unless they have already agreed on this table."""
        if not self._num_calls:
            self.fingerprint = digest(self.fingerprint, *name.encode())

    def fetch(self, shard: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows of the distinct `ids`, which must be valid, and each id's place among those rows.

        Rows that need a gradient have at least 32 bits, so that it is rounded only after the mean over ranks.
        """
        with on_stream(shard.device):
            distinct, places = map(to_torch, rk.unique(to_rowkit(ids), return_inverse=True))
        distinct = distinct.long()
        blocks = self.ranks.blocks(self.num_rows)
        edges = distinct.new_tensor([0, *(block.stop for block in blocks)])
        num_asked = torch.searchsorted(distinct, edges).diff().tolist()
        fingerprint = digest(self.fingerprint, *str(shard.dtype).encode())
        num_served = _swap_headers(self.ranks, num_asked, fingerprint, shard.device)
        self._num_calls += 1
        route = Route(self.ranks, digest(fingerprint, self._num_calls), num_asked, num_served)
        served = self.ranks.all_to_all(distinct, num_asked, num_served) - blocks[self.ranks.rank].start
        needs_gradient = shard.requires_grad and torch.is_grad_enabled()
        dtype = torch.promote_types(shard.dtype, torch.float32) if needs_gradient else shard.dtype
        return _Fetch.apply(shard, served, route, dtype), places

    def fail(self, error: Exception, device: torch.device) -> None:
        """Takes the place of `fetch` on a rank whose input is bad, and raises `error` on every rank."""
        _swap_headers(self.ranks, [_FAILED] * self.ranks.size, self.fingerprint, device, error)


def _swap_headers(
    ranks: Ranks, counts: list[int], fingerprint: int, device: torch.device, error: Exception | None = None
) -> list[int]:
    """Sends each rank its count and returns theirs, or raises on every rank unless all have the same `fingerprint`."""
    one_each = [1] * ranks.size
    headers = torch.tensor([[count, fingerprint] for count in counts], device=device)
    their_counts, fingerprints = ranks.all_to_all(headers, one_each, one_each).T.tolist()
    if _FAILED in their_counts:
        ranks.raise_any(error)
    if len(set(fingerprints)) > 1:
        raise RuntimeError(
            "the ranks are calling different sharded tables, or are in different passes of one: all must make and "
            "copy rowkit's tables alike (shape, dtype, seed, name and order), call them in the same order, and run "
            "the backward passes of the same calls in the same order"
        )
    return list(their_counts)


class _Fetch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, shard: torch.Tensor, served: torch.Tensor, route: Route, dtype: torch.dtype) -> torch.Tensor:
        """`served` has places in `shard`, one asking rank after another."""
        ctx.save_for_backward(served)
        ctx.route, ctx.shard_shape, ctx.shard_dtype = route, tuple(shard.shape), shard.dtype
        with on_stream(shard.device):
            rows = to_torch(rk.embedding_lookup(to_rowkit(shard), to_rowkit(served)))
        return route.ranks.all_to_all(rows, route.num_served, route.num_asked).to(dtype)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        route: Route = ctx.route
        (served,) = ctx.saved_tensors
        _swap_headers(route.ranks, route.num_asked, route.fingerprint, gradient.device)
        parts = route.ranks.all_to_all(gradient, route.num_asked, route.num_served)
        with on_stream(parts.device):
            summed = rk.RowTensor(to_rowkit(served), to_rowkit(parts), ctx.shard_shape).coalesce()
            return to_sparse(summed / route.ranks.size, ctx.shard_dtype), None, None, None
