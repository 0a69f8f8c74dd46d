"""The gradient of a minimum or maximum as PyG has it. Equal messages share it, where rowkit gives it to the first."""

from typing import Any

import torch
from torch import Tensor

from .._dispatch import is_training, unshared
from .._edges import SOURCE, TARGET
from .._indexing import widened
from .._segments import call_reduce, call_spread


class _SharedTies(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, extremes: Tensor, values: Tensor, ids: Tensor) -> Tensor:
        ctx.save_for_backward(extremes, values, ids)
        return extremes.clone()

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[None, Tensor, None]:
        extremes, values, ids = ctx.saved_tensors
        are_nodes = ids.dim() == 2
        sources = ids, SOURCE, values.shape[0], "raise"
        targets = ids, TARGET if are_nodes else None, extremes.shape[0], "raise"
        messages = call_spread(values.detach(), *sources) if are_nodes else values
        is_tied = messages == call_spread(extremes, *targets)
        del messages
        # PyTorch also counts the zero that the result held before the scatter, if that equals the extreme.
        counts = call_reduce(is_tied.to(widened(dout.dtype)), *targets, "sum") + (extremes == 0)
        shares = call_spread((dout / counts).to(dout.dtype), *targets) * is_tied
        return None, call_reduce(shares, *sources, "sum") if are_nodes else shares, None


def sharing_ties(extremes: Tensor, values: Tensor, ids: Tensor) -> Tensor:
    """Attach a gradient to `extremes`, which were found from a detached `values`.

    Either `values` are messages and `ids` their targets, or `values` are nodes and `ids` the `pairs` of an `Edges`.
    """
    if not is_training(values):
        return extremes
    return _SharedTies.apply(extremes, values, ids if torch.compiler.is_compiling() else unshared(ids))
