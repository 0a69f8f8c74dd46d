"""Many tables as one module. It sorts its features by what can read them together, and joins the results."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from . import _arguments, _quantized
from ._batches import FeatureInput, about, read_batch, single_ids
from ._dispatch import PLAIN_TYPES, is_exporting, is_for_rowkit, is_training, is_transformed
from ._features import Feature, Tensors, call_features, call_keyed_features, call_quantized_features
from ._keyed_layers import KeyedEmbedding, KeyedEmbeddingBag, KeyedLayer
from ._layers import Embedding, EmbeddingBag, QuantizedEmbedding, QuantizedEmbeddingBag, convert
from ._sharded import ShardedEmbedding, ShardedEmbeddingBag, ShardedTable, fail_sharded, look_up_sharded
from ._sharded._ranks import message_of

_LOOKUPS, _BAGS = (Embedding, nn.Embedding), (EmbeddingBag, nn.EmbeddingBag)
_SHARDED = (ShardedEmbedding, ShardedEmbeddingBag)
_KEYED = (KeyedEmbedding, KeyedEmbeddingBag)
_QUANTIZED = (QuantizedEmbedding, QuantizedEmbeddingBag)
_INPUT_ERRORS = (IndexError, KeyError, TypeError, ValueError, NotImplementedError)

_Inputs: TypeAlias = Tensor | Sequence[FeatureInput]


class EmbeddingCollection(nn.ModuleDict):  # type: ignore[misc]
    """A `torch.nn.ModuleDict` of embedding layers that reads them all in one op, and gives their rows side by side.

    `features` maps each feature's name to its table's; by default each table is the feature of its own name. A call
    takes a `(batch, features)` tensor of ids; a dict with each feature's ids, or the tuple of its layer's arguments; or
    TorchRec's `KeyedJaggedTensor`. It gives `(batch, sum of the widths)`. PyTorch's layers are converted in place.

    >>> users = nn.Embedding.from_pretrained(torch.tensor([[1.0], [2.0]]))
    >>> words = nn.EmbeddingBag.from_pretrained(torch.tensor([[10.0], [20.0]]), mode="sum")
    >>> tables = EmbeddingCollection({"user": users, "title": words})
    >>> tables({"user": torch.tensor([1, 0]), "title": (torch.tensor([0, 1, 1]), torch.tensor([0, 2]))}).tolist()
    [[2.0, 30.0], [1.0, 20.0]]
    """

    def __init__(self, tables: Mapping[str, nn.Module], features: Mapping[str, str] | None = None) -> None:
        if features is not None and not isinstance(features, Mapping):
            raise TypeError(f"EmbeddingCollection: features must map names to tables' names, not be {features!r}")
        try:
            super().__init__(tables)
        except KeyError as error:
            advice = "rename the table, and keep the name for its feature with features="
            raise KeyError(f"EmbeddingCollection: {error.args[0]}; {advice}") from None
        self._features = None if features is None else dict(features)
        for name, layer in self.items():
            if not isinstance(layer, nn.Embedding | nn.EmbeddingBag | ShardedTable | KeyedLayer):
                raise TypeError(f"EmbeddingCollection: {name!r} is a {type(layer).__name__}, not an embedding layer")
        for name, table in (self._features or {}).items():
            if table not in self:
                raise ValueError(about(name, f"its table {table!r} is not among {list(self)}"))
        if not (self if self._features is None else self._features):
            raise ValueError("EmbeddingCollection: needs at least one feature")
        convert(self)

    def extra_repr(self) -> str:
        return "" if self._features is None else f"features={self._features}"

    def forward(self, input: Any) -> Tensor:
        """Return `(batch, sum of the widths)`, in the features' order. An error names its feature."""
        if isinstance(input, torch.fx.Proxy):
            return input.tracer.create_proxy("call_module", input.tracer.path_of_module(self), (input,), {})
        modules = self._modules
        names = list(modules if self._features is None else self._features)
        layers = list(modules.values()) if self._features is None else [modules[key] for key in self._features.values()]
        by_dtype, sharded, alone = _sort_features(layers)
        try:
            inputs = read_batch(input, names, layers)
            if len(by_dtype) == 1 and not sharded and not alone:
                return _look_up_together(names, layers, inputs)
            _check_examples(names, inputs)
            parts = [(group, _look_up_together(*_select(group, names, layers, inputs))) for group in by_dtype]
            local = [place for place in alone if not _is_sharded(layers[place])]
            parts += [([place], _call_layer(*_select([place], names, layers, inputs))) for place in local]
        except Exception as error:
            # The other ranks are about to wait for this one.
            if waiting := [layers[place] for place in alone + sharded if _is_sharded(layers[place])]:
                fail_sharded(waiting, error)
            raise
        apart = [place for place in alone if place not in local]
        for number, place in enumerate(apart):
            try:
                parts.append(([place], _call_layer(*_select([place], names, layers, inputs))))
            except Exception as error:
                fail_sharded([layers[later] for later in apart[number + 1 :] + sharded], error, source=layers[place])
        if sharded:
            parts.append((sharded, _look_up_sharded(*_select(sharded, names, layers, inputs))))
        return _join(parts, layers)


# ---- Sorting the features ----


def _is_sharded(layer: nn.Module) -> bool:
    return isinstance(layer, ShardedTable) or (isinstance(layer, KeyedLayer) and layer.sharded)


def _has_global_hooks() -> bool:
    forward = hooks._global_forward_hooks or hooks._global_forward_pre_hooks
    return bool(forward or hooks._global_backward_hooks or hooks._global_backward_pre_hooks)


def _sort_features(layers: Sequence[nn.Module]) -> tuple[list[list[int]], list[int], list[int]]:
    """Return the places of the features that each op reads, of the sharded ones, and of those left to their layers.

    A layer is called if it may do more than read its weight: it has hooks, a `forward` of its own, or a rare option.
    """
    by_dtype: dict[torch.dtype, list[int]] = {}
    keyed: dict[torch.dtype, list[int]] = {}
    quantized: dict[torch.dtype, list[int]] = {}
    sharded, alone, are_hooked = [], [], _has_global_hooks()
    for place, layer in enumerate(layers):
        kind, weight = type(layer), layer._parameters.get("weight")
        if (
            are_hooked
            or layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
            or "forward" in layer.__dict__
        ):
            alone.append(place)
        elif kind in _SHARDED:
            sharded.append(place)
        elif kind in _KEYED:
            if (
                is_exporting()
                or is_transformed()
                or (not layer.sharded and (layer.missing == "skip" or weight.converts_rows))
            ):
                alone.append(place)
            else:
                (sharded if layer.sharded else keyed.setdefault(weight.dtype, [])).append(place)
        elif (
            (kind in _LOOKUPS or kind in _BAGS)
            and type(weight) in PLAIN_TYPES
            and layer.max_norm is None
            and not layer.scale_grad_by_freq
        ):
            by_dtype.setdefault(weight.dtype, []).append(place)
        elif kind in _QUANTIZED and layer.max_norm is None and not (is_transformed() or layer.weight.is_meta):
            quantized.setdefault(layer.dtype, []).append(place)
        else:
            alone.append(place)
    groups = [*keyed.values(), *quantized.values()]
    for group in by_dtype.values():
        if is_for_rowkit(layers[group[0]]._parameters["weight"]):
            groups.append(group)
        else:
            alone += group
    return groups, sharded, alone


def _select(
    places: list[int], names: Sequence[str], layers: Sequence[nn.Module], inputs: _Inputs
) -> tuple[list[str], list[nn.Module], _Inputs]:
    if not isinstance(inputs, Tensor):
        inputs = [inputs[place] for place in places]
    else:
        inputs = inputs[:, places[0] : places[-1] + 1] if _are_consecutive(places) else inputs[:, places]
    return [names[place] for place in places], [layers[place] for place in places], inputs


def _are_consecutive(places: list[int]) -> bool:
    return places[-1] - places[0] + 1 == len(places)


def _check_examples(names: Sequence[str], inputs: _Inputs) -> None:
    counts = [] if isinstance(inputs, Tensor) else [own.count_examples() for own in inputs]
    for name, count in zip(names, counts, strict=False):
        if count != counts[0]:
            raise ValueError(about(name, f"has {count} examples, but feature {names[0]!r} has {counts[0]}"))


# ---- The three ways to read features ----


def _look_up_together(names: Sequence[str], layers: Sequence[nn.Module], inputs: _Inputs) -> Tensor:
    if type(layers[0]) in _KEYED:
        return _look_up_keyed(names, layers, inputs)
    if type(layers[0]) in _QUANTIZED:
        return _look_up_quantized(names, layers, inputs)
    return call_features(*_op_arguments(names, layers, inputs))


def _look_up_quantized(names: Sequence[str], layers: Sequence[nn.Module], inputs: _Inputs) -> Tensor:
    features, has_matrix, given = _op_arguments(names, layers, inputs)
    if is_training(*given.weights):
        return torch.cat([_call_layer(*_select([place], names, layers, inputs)) for place in range(len(names))], dim=1)
    bits, widths = [layer.bits for layer in layers], [layer.embedding_dim for layer in layers]
    return call_quantized_features(features, has_matrix, given, bits, widths).to(layers[0].dtype)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _look_up_keyed(names: Sequence[str], layers: Sequence[nn.Module], inputs: _Inputs) -> Tensor:
    features, has_matrix, given = _op_arguments(names, layers, inputs)
    return call_keyed_features(features, has_matrix, tuple(layer.missing for layer in layers), given)


def _op_arguments(
    names: Sequence[str], layers: Sequence[nn.Module], inputs: _Inputs
) -> tuple[tuple[Feature, ...], bool, Tensors]:
    """Return the arguments of the op over many tables."""
    given, has_matrix = Tensors([], [], [], []), isinstance(inputs, Tensor)
    features: list[Feature] = []
    places: dict[tuple[int, bool], int] = {}
    for name, layer, own in zip(names, layers, [None] * len(names) if has_matrix else inputs, strict=True):
        kind = type(layer)
        weight = (layer._buffers if kind in _QUANTIZED else layer._parameters)["weight"]
        padding_id, sparse = (None, True) if kind in _KEYED else (layer.padding_idx, layer.sparse)
        # A compiled call gets these as text, so they must be of Python's own types.
        name, sparse = f"{name}", bool(sparse)
        if padding_id is not None:
            padding_id = int(padding_id + weight.shape[0] if padding_id < 0 else padding_id)
        place = places.setdefault((id(weight), sparse), len(places))
        if place == len(given.tables):
            given.tables.append(weight)
        mode = (
            None
            if kind in _LOOKUPS or kind in (KeyedEmbedding, QuantizedEmbedding)
            else _checked_mode(name, layer, own)
        )
        if own is None:
            features.append((name, place, mode, padding_id, sparse, False, False))
            continue
        has_offsets, has_weights = own.offsets is not None, own.weights is not None
        features.append((name, place, mode, padding_id, sparse, has_offsets, has_weights))
        given.ids.append(_arguments.ids(own.ids, weight))
        if has_offsets:
            given.offsets.append(_arguments.ids(own.offsets, weight))
        if has_weights and kind in _QUANTIZED:
            given.weights.append(_quantized.weights(own.weights, weight, layer.dtype))
        elif has_weights:
            given.weights.append(_arguments.weights(own.weights, weight))
    if has_matrix:
        given.ids.append(_arguments.ids(inputs, given.tables[0]))
    return tuple(features), has_matrix, given


def _checked_mode(name: str, bag: nn.EmbeddingBag, own: FeatureInput | None) -> str:
    if bag.mode not in ("sum", "mean", "max"):
        raise ValueError(about(name, f"mode is {bag.mode!r}, not 'sum', 'mean' or 'max'"))
    if own is not None and own.weights is not None and bag.mode != "sum":
        raise NotImplementedError(about(name, f"weights need mode 'sum', not {bag.mode!r}"))
    return str(bag.mode)


def _call_layer(names: Sequence[str], layers: Sequence[nn.Module], inputs: _Inputs) -> Tensor:
    (name,), (layer,) = names, layers
    own = single_ids(layer, inputs[:, 0]) if isinstance(inputs, Tensor) else inputs[0]
    try:
        return layer(*own.arguments_for(layer))
    except _INPUT_ERRORS as error:
        kind = next(kind for kind in _INPUT_ERRORS if isinstance(error, kind))
        raise kind(about(name, message_of(error))) from error
    except RuntimeError as error:
        error.add_note(about(name, "its layer raised this"))
        raise


def _look_up_sharded(names: Sequence[str], layers: Sequence[Any], inputs: _Inputs) -> Tensor:
    if isinstance(inputs, Tensor):
        return look_up_sharded(names, layers, inputs)
    return look_up_sharded(names, layers, [own.arguments_for(layer) for own, layer in zip(inputs, layers, strict=True)])


def _width_of(layer: nn.Module) -> Any:
    return layer.embedding_dim if type(layer) in _QUANTIZED else layer.weight.shape[1]


def _join(parts: Sequence[tuple[list[int], Tensor]], layers: Sequence[nn.Module]) -> Tensor:
    """Put the parts' columns in the order of the features."""
    pieces = {}
    for places, result in parts:
        if _are_consecutive(places):
            pieces[places[0]] = result
        else:
            pieces.update(zip(places, result.split([_width_of(layers[place]) for place in places], 1), strict=True))
    return pieces[0] if len(pieces) == 1 else torch.cat([pieces[place] for place in sorted(pieces)], dim=1)
