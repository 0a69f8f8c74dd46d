"""The sharded layers. Each knows how to check its input, and is looked up as a collection of one feature."""

from __future__ import annotations

from typing import Literal

import torch
import torch.distributed as dist

import rowkit as rk

from .._bridge import to_rowkit
from ._features import look_up_sharded
from ._table import Query, ShardedTable, empty_table


def _beside(weight: torch.Tensor, name: str, tensor: object) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    return tensor if tensor.is_cpu and weight.is_cpu else tensor.to(weight.device)


def lookup_query(num_embeddings: int | None, shard: torch.Tensor, input: torch.Tensor) -> Query:
    """Check a lookup's argument, on this rank alone. A keyed table has no `num_embeddings`."""
    ids = _beside(shard, "input", input)
    rk.embedding_lookup(empty_table(num_embeddings, shard.dtype, shard.device), to_rowkit(ids))
    return Query(ids.long())


def bag_query(
    num_embeddings: int | None,
    mode: str,
    shard: torch.Tensor,
    input: torch.Tensor,
    offsets: torch.Tensor | None,
    weights: torch.Tensor | None,
) -> Query:
    """Check the arguments of bags in the same way."""
    ids = _beside(shard, "input", input)
    if offsets is not None:
        offsets = _beside(shard, "offsets", offsets)
        if offsets.dim() != 1:
            raise ValueError(f"offsets must have one axis, not {offsets.dim()}")
        offsets = torch.cat([offsets, torch.full((1,), ids.numel(), device=offsets.device)])
    if weights is not None:
        if mode != "sum":
            raise NotImplementedError(f"per_sample_weights need mode='sum', not {mode!r}")
        weights = _beside(shard, "per_sample_weights", weights)
    rk.embedding_bag(
        empty_table(num_embeddings, shard.dtype, shard.device),
        to_rowkit(ids),
        None if offsets is None else to_rowkit(offsets),
        weights=None if weights is None else to_rowkit(weights),
    )
    if offsets is None:
        offsets = torch.arange(len(ids) + 1, device=ids.device) * ids.shape[1]
    return Query(ids.long().flatten(), offsets, None if weights is None else weights.flatten())


class ShardedEmbedding(ShardedTable):
    """A `torch.nn.Embedding` whose rows are spread over the ranks of `group`, in blocks of `ceil(rows / ranks)`.

    Every rank calls it, each with its own ids, and takes part in the backward pass. `weight` holds this rank's `rows`,
    and its gradient is sparse and the mean over ranks. The table starts as a standard normal that depends on `seed`
    alone; `None` takes one from PyTorch's generator on rank 0. Without a process group, it is one rank with every row.

    >>> layer = ShardedEmbedding(10, 4, seed=0)
    >>> layer.rows, layer(torch.tensor([[1, 9, 1]])).shape
    (range(0, 10), torch.Size([1, 3, 4]))
    """

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """The rows that `input` names. A bad id on any rank is an `IndexError` on all."""
        return look_up_sharded(None, [self], [(input,)]).view(*input.shape, self.embedding_dim)

    def _query(self, shard: torch.Tensor, input: torch.Tensor) -> Query:
        return lookup_query(self.num_embeddings, shard, input)


class ShardedEmbeddingBag(ShardedTable):
    """A `torch.nn.EmbeddingBag` that is sharded as `ShardedEmbedding` is. `mode` is "sum", "mean" or "max".

    >>> layer = ShardedEmbeddingBag(10, 4, mode="sum", seed=0)
    >>> layer(torch.tensor([1, 9, 1]), offsets=torch.tensor([0, 2])).shape
    torch.Size([2, 4])
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        group: dist.ProcessGroup | None = None,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"ShardedEmbeddingBag: mode is {mode!r}, not 'sum', 'mean' or 'max'")
        super().__init__(num_embeddings, embedding_dim, group=group, seed=seed, device=device, dtype=dtype)
        self.mode = mode

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """A row for each bag: the rows of 2-D `input`, or the parts of 1-D `input` that start at `offsets`."""
        return look_up_sharded(None, [self], [(input, offsets, per_sample_weights)])

    def _bag_mode(self) -> str:
        return self.mode

    def _query(
        self,
        shard: torch.Tensor,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        weights: torch.Tensor | None = None,
    ) -> Query:
        return bag_query(self.num_embeddings, self.mode, shard, input, offsets, weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
