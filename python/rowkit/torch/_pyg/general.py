"""rowkit's gathers and reductions in place of PyTorch's, inside PyG's own `propagate`. Messages are still stored."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from .._dispatch import PLAIN_TYPES, is_for_rowkit
from .._indexing import call_gather, call_segment_reduce
from .ties import sharing_ties

_MAX_AXES = 8


def plain_ids(ids: Any) -> Tensor | None:
    """Return dense int32 or int64 ids without PyG's wrapper, or None for anything else."""
    if type(ids) in (EdgeIndex, Index) and not torch.compiler.is_compiling():
        ids = ids.as_tensor()
    return ids if type(ids) in PLAIN_TYPES and is_dense(ids) and ids.dtype in (torch.int64, torch.int32) else None


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _ids_into(data: Any, axis: int, index: Any) -> Tensor | None:
    """Return `index` as plain ids if rowkit can apply it to that axis of `data`."""
    ids = plain_ids(index)
    if ids is None or ids.dim() != 1 or not is_for_rowkit(data) or not is_dense(data) or ids.device != data.device:
        return None
    return ids if -data.dim() <= axis < data.dim() <= _MAX_AXES else None


class Gathers:
    """Methods for any `MessagePassing`. Both its own `propagate` and the generated one gather through this."""

    def _index_select(self: Any, src: Tensor, index: Tensor) -> Tensor:
        ids = _ids_into(src, self.node_dim, index)
        if ids is None:
            return super()._index_select(src, index)  # type: ignore[misc]
        return call_gather(src, ids, self.node_dim, 0, "raise", False)


class Reductions:
    """Methods for any `Aggregation`. Those for variance, softmax and the like are written with `reduce` too."""

    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        ids = _ids_into(x, dim, index)
        if ids is None or dim_size is None or reduce not in ("sum", "mean", "min", "max") or len(ids) != x.shape[dim]:
            return super().reduce(x, index, ptr, dim_size, dim, reduce)  # type: ignore[misc]
        is_first = dim % x.dim() == 0
        messages = x if is_first else x.movedim(dim, 0)
        if reduce in ("min", "max"):
            result = sharing_ties(call_segment_reduce(messages.detach(), ids, dim_size, reduce, "raise"), messages, ids)
        else:
            result = call_segment_reduce(messages, ids, dim_size, reduce, "raise")
        return result if is_first else result.movedim(0, dim).contiguous()


class SeveralReductions(Reductions):
    """Methods for `MultiAggregation`, which otherwise bypasses its members and calls PyTorch's scatters."""

    def forward(
        self: Any,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        # PyG applies one member's `semi_grad` to all.
        if _ids_into(x, dim, index) is None or getattr(self.fused_aggr, "semi_grad", False):
            return super().forward(x, index, ptr, dim_size, dim)  # type: ignore[misc]
        return self.combine([member(x, index, ptr, dim_size, dim) for member in self.aggrs])
