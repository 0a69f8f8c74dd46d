"""Reads the forms of a collection's input as each feature's ids, offsets and weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._keyed_layers import KeyedEmbeddingBag
from ._sharded import ShardedEmbeddingBag


class FeatureInput(NamedTuple):
    """A lookup has 1-D ids. Bags have 2-D ids, or offsets that end with the number of ids."""

    ids: Tensor
    offsets: Tensor | None = None
    weights: Tensor | None = None

    def count_examples(self) -> Any:
        """An int, or a symbol for one."""
        return self.ids.shape[0] if self.offsets is None else self.offsets.shape[0] - 1

    def arguments_for(self, layer: nn.Module) -> tuple[Any, ...]:
        if not is_bag(layer):
            return (self.ids,)
        if self.offsets is None or getattr(layer, "include_last_offset", False):
            return tuple(self)
        return self.ids, self.offsets[:-1], self.weights


def is_bag(layer: nn.Module) -> bool:
    return isinstance(layer, nn.EmbeddingBag | ShardedEmbeddingBag | KeyedEmbeddingBag)


def about(name: str, problem: object) -> str:
    return f"feature {name!r}: {problem}"


def read_batch(batch: Any, names: Sequence[str], layers: Sequence[nn.Module]) -> Tensor | list[FeatureInput]:
    """Return a matrix of ids as it is, and any other input by feature."""
    if isinstance(batch, Tensor):
        if batch.dim() != 2 or batch.shape[1] != len(names):
            raise ValueError(
                f"EmbeddingCollection: the ids have shape {tuple(batch.shape)}, but need a column for each of the "
                f"{len(names)} features"
            )
        return batch
    if isinstance(batch, Mapping):
        _check_keys(batch, names)
        return _with_last_offsets(
            [_read_arguments(name, layer, batch[name]) for name, layer in zip(names, layers, strict=True)], layers
        )
    if hasattr(batch, "length_per_key"):
        return _read_jagged(batch, names, layers)
    raise TypeError(
        f"EmbeddingCollection: needs a tensor of ids, a dict or a KeyedJaggedTensor, not {type(batch).__name__}"
    )


def single_ids(layer: nn.Module, ids: Tensor) -> FeatureInput:
    return FeatureInput(ids[:, None] if is_bag(layer) else ids)


def _check_keys(keys: Mapping[str, Any], names: Sequence[str]) -> None:
    for name in names:
        if name not in keys:
            raise KeyError(about(name, f"is not in the input, which has {list(keys)}"))


def _read_arguments(name: str, layer: nn.Module, given: Any) -> FeatureInput:
    # A DataLoader turns tuples into lists.
    arguments = given if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(arguments) <= (3 if is_bag(layer) else 1):
        takes = "ids, and perhaps offsets and weights" if is_bag(layer) else "ids alone"
        raise TypeError(about(name, f"has {len(arguments)} arguments, but its layer takes {takes}"))
    for place, argument in enumerate(arguments):
        if not isinstance(argument, Tensor) and (place == 0 or argument is not None):
            raise TypeError(
                about(name, f"{FeatureInput._fields[place]} must be a tensor, not {type(argument).__name__}")
            )
    ids, offsets, weights = FeatureInput(*arguments)
    if not is_bag(layer):
        if ids.dim() == 0 or ids.shape[1:] not in ((), (1,)):
            raise ValueError(about(name, f"a lookup takes one id for each example, not shape {tuple(ids.shape)}"))
        return FeatureInput(ids if ids.dim() == 1 else ids[:, 0])
    if ids.dim() == 0 or (offsets is not None and offsets.dim() != 1):
        raise ValueError(about(name, "bags take 2-D ids, or 1-D ids and 1-D offsets"))
    if offsets is None and weights is None and ids.dim() == 1:
        return single_ids(layer, ids)
    return FeatureInput(ids, offsets, weights)


def _with_last_offsets(inputs: list[FeatureInput], layers: Sequence[nn.Module]) -> list[FeatureInput]:
    """Append the number of ids to the offsets that lack it. One `cat` for them all spares a GPU a launch for each."""
    lacking = {
        place: own.offsets
        for place, (own, layer) in enumerate(zip(inputs, layers, strict=True))
        if own.offsets is not None and not getattr(layer, "include_last_offset", False)
    }
    kinds = {(offsets.device, offsets.dtype) for offsets in lacking.values()}
    ends = [inputs[place].ids.numel() for place in lacking]
    if len(lacking) > 1 and len(kinds) == 1 and not torch.compiler.is_compiling():
        ((device, _),) = kinds
        last_offsets = torch.tensor(ends, device="cpu").to(device, non_blocking=True).split(1)
        joined = torch.cat([part for pair in zip(lacking.values(), last_offsets, strict=True) for part in pair])
        whole = joined.split([len(offsets) + 1 for offsets in lacking.values()])
    else:
        whole = [
            torch.cat([offsets, offsets.new_full((1,), end, dtype=torch.int64)])
            for offsets, end in zip(lacking.values(), ends, strict=True)
        ]
    for place, offsets in zip(lacking, whole, strict=True):
        inputs[place] = FeatureInput(inputs[place].ids, offsets, inputs[place].weights)
    return inputs


def _read_jagged(batch: Any, names: Sequence[str], layers: Sequence[nn.Module]) -> list[FeatureInput]:
    """Read TorchRec's KeyedJaggedTensor, which holds the bags of one key after those of another."""
    places = {key: place for place, key in enumerate(batch.keys())}
    _check_keys(places, names)
    if batch.variable_stride_per_key():
        raise ValueError("EmbeddingCollection: every key of a KeyedJaggedTensor must have the same number of examples")
    counts, all_weights = batch.length_per_key(), batch.weights_or_none()
    if sum(counts) != len(batch.values()):
        raise ValueError(
            f"EmbeddingCollection: the lengths add up to {sum(counts)}, but there are {len(batch.values())} ids"
        )
    lengths = batch.lengths().reshape(len(places), batch.stride())
    ids, offsets = batch.values().split(counts), nn.functional.pad(lengths.cumsum(1), (1, 0)).unbind()
    weights = [None] * len(places) if all_weights is None else all_weights.split(counts)
    inputs = []
    for name, layer in zip(names, layers, strict=True):
        place = places[name]
        if is_bag(layer):
            inputs.append(FeatureInput(ids[place], offsets[place], weights[place]))
        elif all_weights is None and bool((lengths[place] == 1).all()):
            inputs.append(FeatureInput(ids[place]))
        else:
            raise ValueError(about(name, "a lookup takes exactly one id for each example, and no weights; use a bag"))
    return inputs
