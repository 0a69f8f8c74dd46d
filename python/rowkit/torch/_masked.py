"""SparseAdam's step for gradients that are sparse in several axes, where only the listed elements may move."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._bridge import to_rowkit
from ._optimizer import Operands, State, borrow_gradient, borrow_variable, written_by


def has_mask(param: Tensor) -> bool:
    return bool(param.grad.is_sparse and param.grad.sparse_dim() > 1)


@torch.no_grad()  # type: ignore[untyped-decorator]
def borrow(params: list[Tensor], states: list[State], keys: Sequence[str]) -> Operands:
    """Give the update copies of the listed elements. It works in place on the parameters that have no mask."""
    operands: list[list[Any]] = []
    copies = []
    for param, state in zip(params, states, strict=True):
        tensors = [param, *(state[key] for key in keys)]
        if has_mask(param):
            summed = param.grad.to(tensors[1].dtype).coalesce()
            index, values = tuple(summed.indices()), summed.values()
            parts = [tensor[index] for tensor in tensors]
            copies += [(tensor, index, part) for tensor, part in zip(tensors, parts, strict=True)]
            operands.append([to_rowkit(values), *map(to_rowkit, parts)])
        else:
            operands.append([borrow_gradient(param), *map(borrow_variable, tensors)])
    grads, own_params, *own_states = map(list, zip(*operands, strict=True))
    return Operands(own_params, grads, own_states, *written_by(params, states, keys), copies)
