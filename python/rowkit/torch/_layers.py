"""PyTorch's embedding layers with rowkit's forward and backward passes, and their quantised forms."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar

import torch
from torch import Tensor, nn

import rowkit as rk
from rowkit import extend

from . import _arguments, _quantized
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

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, *args: Any, **kwargs: Any) -> Any:
        """PyTorch's, but a `rowkit.QuantizedTable` gives a quantised layer, which shares its memory."""
        return _from_pretrained(super().from_pretrained, embeddings, freeze, *args, **kwargs)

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

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, *args: Any, **kwargs: Any) -> Any:
        """PyTorch's, but a `rowkit.QuantizedTable` gives a quantised layer, which shares its memory."""
        return _from_pretrained(super().from_pretrained, embeddings, freeze, *args, **kwargs)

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


def _ids_and_offsets(layer: EmbeddingBag, table: Tensor, input: Tensor, offsets: Any) -> tuple[Tensor, Tensor | None]:
    ids = _arguments.ids(input, table)
    if offsets is not None:
        offsets = _arguments.ids(offsets, table)
        offsets = offsets if layer.include_last_offset else with_last_offset(offsets, ids.numel())
    return ids, offsets


def _pool(layer: EmbeddingBag, table: Tensor, input: Tensor, offsets: Any, weights: Any) -> Tensor:
    _check_mode(layer, weights is not None)
    ids, offsets = _ids_and_offsets(layer, table, input, offsets)
    padding_id = _padding_id(layer.padding_idx, table)
    if weights is not None:
        weights = _arguments.weights(weights, table)
    if layer.max_norm is not None:
        _renormalize(table, ids, layer.max_norm, layer.norm_type)
    options = layer.mode, padding_id, "raise", None, layer.scale_grad_by_freq, layer.sparse
    return call_bag(table, ids, offsets, weights, *options)


# ---- Quantised layers ----


class QuantizedLayer(nn.Module):  # type: ignore[misc]
    """A layer whose `weight` is a uint8 buffer of packed rows. It computes in float32, and gives results of `dtype`."""

    weight: Tensor
    bits: int
    dtype: torch.dtype

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f"{type(self).__name__}: make one with rowkit.torch.quantize, or Embedding.from_pretrained")

    @property
    def table(self) -> rk.QuantizedTable:
        """The rows, without a copy."""
        return extend.from_packed(rk.asarray(self.weight), self.bits, self.embedding_dim)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bits={self.bits}"

    def reset_parameters(self) -> NoReturn:
        raise TypeError(f"{type(self).__name__}: a quantised table cannot be initialised; rowkit.torch.revert it first")

    def _packed(self) -> _quantized.Packed:
        if self.max_norm is not None:
            raise ValueError(f"{type(self).__name__}: a quantised table cannot be renormalised; set max_norm to None")
        return _quantized.Packed(self.weight, self.bits, self.embedding_dim)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        like = fn(self.weight.new_zeros((1, 1), dtype=self.dtype))
        # Module.type converts integers too.
        keeps_bytes = fn(self.weight.new_zeros((1, 1))).dtype is torch.uint8
        super()._apply(fn if keeps_bytes else lambda rows: rows.to(like.device), recurse)
        self.dtype = like.dtype
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        rows, errors = state_dict.get(prefix + "weight"), others[-1]
        if isinstance(rows, Tensor) and (rows.dtype is not torch.uint8 or rows.shape != self.weight.shape):
            errors.append(
                f"{prefix}weight is {rows.dtype} of shape {tuple(rows.shape)}, but the layer's {self.bits}-bit rows "
                f"are torch.uint8 of shape {tuple(self.weight.shape)}; rowkit.torch.load takes a table in any form"
            )
            return
        super()._load_from_state_dict(state_dict, prefix, *others)
        if isinstance(rows, Tensor):
            self.bits = _quantized.bits_of(rows.shape[1], self.embedding_dim) or self.bits


class QuantizedEmbedding(QuantizedLayer, Embedding):
    """What `quantize` makes of an `Embedding`."""

    def forward(self, input: Tensor) -> Tensor:
        table = self._packed()
        return _quantized.call_lookup(*table, _arguments.ids(input, table.rows), "raise").to(self.dtype)


class QuantizedEmbeddingBag(QuantizedLayer, EmbeddingBag):
    """What `quantize` makes of an `EmbeddingBag`."""

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        table, weights = self._packed(), per_sample_weights
        _check_mode(self, weights is not None)
        ids, offsets = _ids_and_offsets(self, table.rows, input, offsets)
        if weights is not None:
            weights = _quantized.weights(weights, table.rows, self.dtype)
        options = self.mode, _padding_id(self.padding_idx, table.rows), "raise", None
        return _quantized.call_bag(*table, ids, offsets, weights, *options).to(self.dtype)


def has_plain_forward(layer: nn.Module) -> bool:
    """Whether it is one of PyTorch's two layers or of those above, and not a subclass, nor pruned."""
    is_float = type(layer) in _REPLACEMENTS or type(layer) in _ORIGINALS
    weight = layer._parameters.get("weight")
    return (is_float and weight is not None and weight.is_floating_point()) or isinstance(layer, QuantizedLayer)


def set_packed(layer: nn.Module, rows: Tensor, bits: int) -> None:
    """Make a layer that `has_plain_forward` a quantised one with these rows."""
    if not isinstance(layer, QuantizedLayer):
        weight = layer._parameters.pop("weight")
        layer.dtype, layer.embedding_dim = weight.dtype, weight.shape[1]
        layer.__class__ = QuantizedEmbedding if isinstance(layer, nn.Embedding) else QuantizedEmbeddingBag
    layer._buffers["weight"], layer.bits = rows, bits


def set_floats(layer: QuantizedLayer, weight: nn.Parameter) -> None:
    """Undo `set_packed`."""
    del layer._buffers["weight"], layer.bits, layer.dtype
    layer.__class__ = Embedding if isinstance(layer, nn.Embedding) else EmbeddingBag
    layer._parameters["weight"] = weight


def _from_pretrained(make: Callable[..., Any], embeddings: Any, freeze: bool, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(embeddings, rk.QuantizedTable):
        return make(embeddings, freeze, *args, **kwargs)
    layer = make(torch.empty(embeddings.shape, dtype=torch.float32, device="meta"), freeze, *args, **kwargs)
    if not has_plain_forward(layer):
        raise TypeError(f"from_pretrained: the subclass {type(layer).__name__} needs the table's dequantize()")
    if not freeze or layer.max_norm is not None:
        raise ValueError("from_pretrained: freeze=False and max_norm write to the table, so give its dequantize()")
    set_packed(layer, _quantized.share(embeddings).rows, embeddings.bits)
    return layer


def _dequantize_layers(model: nn.Module) -> None:
    layers = [layer for layer in model.modules() if isinstance(layer, QuantizedLayer)]
    distinct = {(id(layer.weight), layer.dtype): layer for layer in layers}
    weights = {
        key: nn.Parameter(_quantized.dequantize(layer._packed(), layer.dtype), requires_grad=False)
        for key, layer in distinct.items()
    }
    for layer in layers:
        set_floats(layer, weights[id(layer.weight), layer.dtype])


# ---- Changing a model's classes ----

_REPLACEMENTS = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}
_ORIGINALS = {replacement: original for original, replacement in _REPLACEMENTS.items()}


def check_module(caller: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{caller}: needs a torch.nn.Module, not {type(model).__name__}")


def _change_classes(model: nn.Module, changes: dict[Any, Any]) -> None:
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
    check_module("convert", model)
    _change_classes(model, _REPLACEMENTS)
    for module in model.modules():
        if sparse is not None and type(module) in _ORIGINALS:
            module.sparse = sparse
    if sys.modules.get("torch_geometric") is not None:
        from ._pyg import convert_layers

        convert_layers(model)
    return model


def revert(model: _Module) -> _Module:
    """Give each layer that `convert` changes its original class, in place, and return `model`.

    It is for tools that look layers up by their exact class. A table's `sparse` stays as it is. A quantised layer
    gets its dequantised table, frozen.

    >>> type(revert(Embedding(5, 2))) is nn.Embedding
    True
    """
    check_module("revert", model)
    _dequantize_layers(model)
    _change_classes(model, _ORIGINALS)
    if sys.modules.get("torch_geometric") is not None:
        from ._pyg import revert_layers

        revert_layers(model)
    return model
