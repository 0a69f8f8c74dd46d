"""Remembers that a table's gradient is coalesced, which autograd forgets when it stores one.

On a GPU, a step would otherwise sort the indices again, and wait to learn that they are valid.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._dispatch import PLAIN_TYPES

# The attribute of a gradient that holds its version at the time when its indices were known to be valid.
_VALID_AT = "_rowkit_valid_at"


def remember_coalesced(ctx: Any, gradients: Sequence[Any]) -> None:
    """Call this from a backward function, whose first tensor inputs are tables, with their gradients or None."""
    made = [
        (node.variable, gradient._indices())
        for (node, _), gradient in zip(getattr(ctx, "next_functions", ()), gradients, strict=False)
        if type(gradient) in PLAIN_TYPES
        and hasattr(node, "variable")
        and gradient.is_sparse
        and gradient.is_coalesced()
    ]
    # Another reference to the indices would make autograd copy them, but one to their storage does not.
    marks = [(table, indices.untyped_storage(), indices.shape) for table, indices in made]
    torch.autograd.Variable._execution_engine.queue_callback(functools.partial(_mark, marks))


def _mark(marks: list[tuple[Tensor, torch.UntypedStorage, torch.Size]]) -> None:
    for table, storage, shape in marks:
        grad = table.grad
        if grad is None or not grad.is_sparse or grad._version:
            continue
        if grad._indices().untyped_storage() is storage and grad._indices().shape == shape:
            grad._coalesced_(True)
            setattr(grad, _VALID_AT, grad._version)


def update_options(grads: Sequence[Tensor]) -> dict[str, Any]:
    """The options of `rowkit.optim.update` that spare it work on these gradients."""
    sparse = [grad for grad in grads if grad.is_sparse]
    if not all(grad.is_coalesced() for grad in sparse):
        return {}
    are_valid = all(getattr(grad, _VALID_AT, None) == grad._version for grad in sparse)
    return {"coalesced": True, "bounds": "clip" if are_valid else "raise"}
