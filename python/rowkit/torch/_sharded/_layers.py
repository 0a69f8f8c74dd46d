"""The sharded layers. Each checks its input, fetches the distinct rows, and then reads those as a small table."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Literal

import torch
import torch.distributed as dist

import rowkit as rk

from .. import ops
from .._bridge import on_stream, to_rowkit
from ._table import ShardedTable


@contextlib.contextmanager
def _checking(layer: ShardedTable) -> Iterator[rk.Tensor]:
    """Raise the block's error on every rank. The block gets a table with all the layer's rows and no columns.

    An op on that table costs no memory, and raises just what it would on the real one.
    """
    weight = layer.weight
    try:
        layer._check_weight()
        with on_stream(weight.device):
            yield to_rowkit(weight.new_empty((layer.num_embeddings, 0)))
    except Exception as error:
        layer._exchange.fail(error, weight.device)


def _beside(weight: torch.Tensor, name: str, tensor: object) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    return tensor.to(weight.device)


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
        with _checking(self) as empty_table:
            ids = _beside(self.weight, "input", input)
            rk.embedding_lookup(empty_table, to_rowkit(ids))
        rows, places = self._exchange.fetch(self.weight, ids)
        return ops.gather(rows, places).to(self.weight.dtype)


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
        weights = per_sample_weights
        with _checking(self) as empty_table:
            ids = _beside(self.weight, "input", input)
            if offsets is not None:
                offsets = _beside(self.weight, "offsets", offsets)
                if offsets.dim() != 1:
                    raise ValueError(f"offsets must have one axis, not {offsets.dim()}")
                offsets = torch.cat([offsets, torch.tensor([ids.numel()], device=offsets.device)])
            if weights is not None:
                if self.mode != "sum":
                    raise NotImplementedError(f"per_sample_weights need mode='sum', not {self.mode!r}")
                weights = _beside(self.weight, "per_sample_weights", weights)
            rk.embedding_bag(
                empty_table,
                to_rowkit(ids),
                None if offsets is None else to_rowkit(offsets),
                weights=None if weights is None else to_rowkit(weights),
            )
        rows, places = self._exchange.fetch(self.weight, ids)
        if weights is not None and rows.dtype != self.weight.dtype:
            weights = weights.to(rows.dtype)
        return ops.embedding_bag(rows, places, offsets, mode=self.mode, weights=weights).to(self.weight.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
