"""Remembers that a table's gradient is coalesced, which autograd forgets when it stores one.

On a GPU, a step would otherwise sort the indices again, and wait to learn that they are valid.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._dispatch import PLAIN_TYPES

# The attribute of a gradient that holds its version at the time when its indices were known to be valid.
_VALID_AT = "_rowkit_valid_at"
# The key, in an autograd node's metadata, of the shape of each coalesced gradient's indices by their storage.
_MADE = "rowkit_coalesced"


def remember_coalesced(gradients: Iterable[Any]) -> None:
    """Call this with gradients, or None, that a backward function or a compiled backward pass is about to return."""
    node = torch._C._current_autograd_node()
    if node is None:
        return
    if _MADE not in node.metadata:
        node.metadata[_MADE] = {}
        torch.autograd.Variable._execution_engine.queue_callback(functools.partial(_mark, node))
    for gradient in gradients:
        if type(gradient) in PLAIN_TYPES and gradient.is_sparse and gradient.is_coalesced():
            # Another reference to the indices would make autograd copy them, but one to their storage does not.
            indices = gradient._indices()
            node.metadata[_MADE][indices.untyped_storage()] = indices.shape


def _mark(node: Any) -> None:
    """Flag each gradient of the node's parameters that autograd has stored just as it was made."""
    made = node.metadata.pop(_MADE)
    for earlier, _ in node.next_functions:
        grad = earlier.variable.grad if hasattr(earlier, "variable") else None
        if grad is None or not grad.is_sparse or grad._version:
            continue
        if made.get(grad._indices().untyped_storage()) == grad._indices().shape:
            grad._coalesced_(True)
            setattr(grad, _VALID_AT, grad._version)


def update_options(grads: Sequence[Tensor]) -> dict[str, Any]:
    """The options of `rowkit.optim.update` that spare it work on these gradients."""
    are_coalesced = [not grad.is_sparse or grad.is_coalesced() for grad in grads]
    are_valid = all(getattr(grad, _VALID_AT, None) == grad._version for grad in grads if grad.is_sparse)
    return {"coalesced": are_coalesced, "bounds": "clip" if are_valid and all(are_coalesced) else "raise"}
