"""SparseAdam's step for gradients that are sparse in several axes, where only the listed elements may move."""

from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import to_rowkit
from ._optimizer import Bucket, Rule, borrow_gradient


def has_mask(grad: Tensor) -> bool:
    return bool(grad.is_sparse and grad.sparse_dim() > 1)


@torch.no_grad()  # type: ignore[untyped-decorator]
def update(bucket: Bucket, rule: Rule, state_names: list[str]) -> None:
    """Update copies of the listed elements and write them back. The bucket's other parameters are updated in place."""
    operands: list[list[Any]] = []
    copies = []
    for param, grad, state in zip(bucket.params, bucket.grads, bucket.states, strict=True):
        tensors = [param, *(state[name] for name in state_names)]
        if has_mask(grad):
            summed = grad.to(tensors[1].dtype).coalesce()
            index, values = tuple(summed.indices()), summed.values()
            parts = [tensor[index] for tensor in tensors]
            copies += [(tensor, index, part) for tensor, part in zip(tensors, parts, strict=True)]
            operands.append([to_rowkit(-values if bucket.group["maximize"] else values), *map(to_rowkit, parts)])
        else:
            operands.append([borrow_gradient(grad, bucket.group["maximize"]), *map(to_rowkit, tensors)])
    grads, params, *states = zip(*operands, strict=True)
    rk.optim.update(rule.name, params, grads, states, **rule.options, **bucket.counters())
    for tensor, index, part in copies:
        tensor[index] = part
