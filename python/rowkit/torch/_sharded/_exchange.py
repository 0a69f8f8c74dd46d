"""Fetches rows from the ranks that own them, and sends their gradients back.

A forward pass is three all-to-alls: a header, the distinct ids, and their rows. A backward pass is one more.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import once_differentiable

import rowkit as rk

from .._bridge import on_stream, to_rowkit, to_sparse, to_torch
from ._ranks import Ranks

# In a header, in the place of a count of ids.
_FAILED = -1


@dataclass(frozen=True)
class Route:
    """Who reads which rows in one call."""

    ranks: Ranks
    num_asked: list[int]  # by this rank, of each rank
    num_served: list[int]  # by this rank, to each rank
    served: torch.Tensor  # places in this rank's shard, one asking rank after another


@dataclass(frozen=True)
class Exchange:
    """One table's side of the protocol. Ranks whose `fingerprint`s differ are not calling the same table."""

    ranks: Ranks
    num_rows: int
    fingerprint: int

    def fetch(self, shard: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows of the distinct `ids`, which must be valid, and each id's place among those rows."""
        with on_stream(shard.device):
            distinct, places = map(to_torch, rk.unique(to_rowkit(ids), return_inverse=True))
        distinct = distinct.long()
        blocks = self.ranks.blocks(self.num_rows)
        edges = distinct.new_tensor([0, *(block.stop for block in blocks)])
        num_asked = torch.searchsorted(distinct, edges).diff().tolist()
        num_served = self._swap_headers(num_asked, shard.device)
        served = self.ranks.all_to_all(distinct, num_asked, num_served) - blocks[self.ranks.rank].start
        return _Fetch.apply(shard, Route(self.ranks, num_asked, num_served, served)), places

    def fail(self, error: Exception, device: torch.device) -> None:
        """Takes the place of `fetch` on a rank whose input is bad, and raises `error` on every rank."""
        self._swap_headers([_FAILED] * self.ranks.size, device, error)

    def _swap_headers(self, num_asked: list[int], device: torch.device, error: Exception | None = None) -> list[int]:
        one_each = [1] * self.ranks.size
        headers = torch.tensor([[count, self.fingerprint] for count in num_asked], device=device)
        num_served, fingerprints = self.ranks.all_to_all(headers, one_each, one_each).T.tolist()
        if _FAILED in num_served:
            self.ranks.raise_any(error)
        if len(set(fingerprints)) > 1:
            raise RuntimeError(
                "the ranks are calling different sharded tables: all must make each table with the same shape and "
                "seed, and call the tables in the same order"
            )
        return list(num_served)


class _Fetch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, shard: torch.Tensor, route: Route) -> torch.Tensor:
        ctx.route, ctx.shard_shape = route, tuple(shard.shape)
        with on_stream(shard.device):
            rows = to_torch(rk.embedding_lookup(to_rowkit(shard), to_rowkit(route.served)))
        return route.ranks.all_to_all(rows, route.num_served, route.num_asked)

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        route: Route = ctx.route
        parts = route.ranks.all_to_all(gradient, route.num_asked, route.num_served)
        # The sum over ranks may overflow float16 where the mean does not.
        parts = parts.to(torch.promote_types(parts.dtype, torch.float32))
        with on_stream(parts.device):
            summed = rk.RowTensor(to_rowkit(route.served), to_rowkit(parts), ctx.shard_shape).coalesce()
            return to_sparse(summed / route.ranks.size, gradient.dtype), None
