"""PyTorch's embedding layers with rowkit's forward and backward passes. They add no state."""

import sys
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from . import _arguments
from ._dispatch import PLAIN_TYPES, check_before_pytorch, is_for_rowkit
from ._indexing import call_checked_ids
from ._tables import call_bag, call_embedding

_Module = TypeVar("_Module", bound=nn.Module)


def _is_for_rowkit(weight: Tensor, input: Tensor) -> bool:
    """Whether rowkit runs the call. PyTorch does under export or a transform, or if rowkit cannot read a tensor."""
    return type(input) in PLAIN_TYPES and not input.is_nested and is_for_rowkit(weight) and weight.dim() == 2


def _padding_id(padding_idx: int | None, weight: Tensor) -> int | None:
    """Count a negative index from the end. The constructors do that too, but the attribute may be set later."""
    return padding_idx + weight.shape[0] if padding_idx is not None and padding_idx < 0 else padding_idx


def _renormalize(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    check_before_pytorch(weight)
    torch.embedding_renorm_(weight.detach(), call_checked_ids(ids, weight.shape[0]), max_norm, norm_type)


class Embedding(nn.Embedding):  # type: ignore[misc]
    """`torch.nn.Embedding`, with its arguments and state dict. A bad id is an `IndexError` on every device.

    >>> Embedding.from_pretrained(torch.tensor([[1.0], [2.0]]))(torch.tensor([1, 0, 1])).tolist()
    [[2.0], [1.0], [2.0]]
    """

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if not _is_for_rowkit(weight, input):
            return super().forward(input)
        ids, padding_id = _arguments.ids(input, weight), _padding_id(self.padding_idx, weight)
        if self.max_norm is not None:
            _renormalize(weight, ids, self.max_norm, self.norm_type)
        return call_embedding(weight, ids, padding_id, self.scale_grad_by_freq, self.sparse)


class EmbeddingBag(nn.EmbeddingBag):  # type: ignore[misc]
    """`torch.nn.EmbeddingBag`, with its arguments and state dict. Bad ids and offsets raise on every device.

    >>> bag = EmbeddingBag.from_pretrained(torch.tensor([[1.0], [2.0]]), mode="sum")
    >>> bag(torch.tensor([1, 0, 1]), offsets=torch.tensor([0, 2])).tolist()
    [[3.0], [2.0]]
    """

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        weight = self.weight
        if not _is_for_rowkit(weight, input):
            return super().forward(input, offsets, per_sample_weights)
        return _pool(self, weight, input, offsets, per_sample_weights)


def _check_mode(layer: EmbeddingBag, has_weights: bool) -> None:
    if layer.mode not in ("sum", "mean", "max"):
        raise ValueError(f"EmbeddingBag: mode is {layer.mode!r}, not 'sum', 'mean' or 'max'")
    if layer.mode == "max" and layer.scale_grad_by_freq:
        raise ValueError("EmbeddingBag: mode 'max' cannot scale the gradient by frequency")
    if has_weights and layer.mode != "sum":
        raise NotImplementedError(f"EmbeddingBag: per_sample_weights need mode 'sum', not {layer.mode!r}")


def with_last_offset(offsets: Tensor, num_ids: int) -> Tensor:
    if offsets.dim() != 1:
        raise ValueError(f"EmbeddingBag: offsets must be 1-D, but have shape {tuple(offsets.shape)}")
    return torch.cat([offsets, offsets.new_full((1,), num_ids, dtype=torch.int64)])


def _pool(layer: EmbeddingBag, table: Tensor, input: Tensor, offsets: Any, weights: Any) -> Tensor:
    _check_mode(layer, weights is not None)
    ids, padding_id = _arguments.ids(input, table), _padding_id(layer.padding_idx, table)
    if offsets is not None:
        offsets = _arguments.ids(offsets, table)
        offsets = offsets if layer.include_last_offset else with_last_offset(offsets, ids.numel())
    if weights is not None:
        weights = _arguments.weights(weights, table)
    if layer.max_norm is not None:
        _renormalize(table, ids, layer.max_norm, layer.norm_type)
    options = layer.mode, padding_id, "raise", None, layer.scale_grad_by_freq, layer.sparse
    return call_bag(table, ids, offsets, weights, *options)


_REPLACEMENTS = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}
_ORIGINALS = {replacement: original for original, replacement in _REPLACEMENTS.items()}


def _change_classes(name: str, model: nn.Module, changes: dict[Any, Any]) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name}: needs a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if type(module) in changes:
            module.__class__ = changes[type(module)]


def convert(model: _Module, *, sparse: bool | None = None) -> _Module:
    """Make each `torch.nn.Embedding` and `EmbeddingBag` in `model` rowkit's, in place, and return `model`.

    Only their class changes, so parameters, ties, hooks and optimizers stay as they are. Subclasses are left alone.
    PyTorch Geometric's `MessagePassing` layers and aggregations are converted too, with their subclasses.
    Unless `sparse` is None, it becomes the `sparse` of those tables, also of any that were rowkit's already.

    >>> layer = convert(nn.Sequential(nn.Embedding(5, 2)), sparse=True)[0]
    >>> type(layer) is Embedding, layer.sparse
    (True, True)
    """
    if not isinstance(sparse, bool | None):
        raise TypeError(f"convert: sparse must be True, False or None, not {sparse!r}")
    _change_classes("convert", model, _REPLACEMENTS)
    for module in model.modules():
        if sparse is not None and type(module) in _ORIGINALS:
            module.sparse = sparse
    if sys.modules.get("torch_geometric") is not None:
        from ._pyg import convert_layers

        convert_layers(model)
    return model


def revert(model: _Module) -> _Module:
    """Give each layer that `convert` changes its original class, in place, and return `model`.

    It is for tools that look layers up by their exact class. A table's `sparse` stays as it is.

    >>> type(revert(Embedding(5, 2))) is nn.Embedding
    True
    """
    _change_classes("revert", model, _ORIGINALS)
    if sys.modules.get("torch_geometric") is not None:
        from ._pyg import revert_layers

        revert_layers(model)
    return model
