"""Looks up the sharded features of a collection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._layers import ShardedEmbeddingBag
from ._table import ShardedTable


def look_up_sharded(
    names: Sequence[str], layers: Sequence[ShardedTable], inputs: Tensor | Sequence[tuple[Any, ...]]
) -> Tensor:
    """Return the features' rows side by side, as `(batch, sum of the widths)`. Every rank must call it.

    `inputs` is a `(batch, features)` tensor with one id for each feature, or each feature's positional arguments.
    """
    if isinstance(inputs, Tensor):
        columns = zip(layers, inputs.unbind(1), strict=True)
        inputs = [(ids[:, None] if isinstance(layer, ShardedEmbeddingBag) else ids,) for layer, ids in columns]
    results = []
    for name, layer, arguments in zip(names, layers, inputs, strict=True):
        try:
            results.append(layer(*arguments))
        except (IndexError, TypeError, ValueError, NotImplementedError) as error:
            raise type(error)(f"feature {name!r}: {error}") from None
    return torch.cat(results, dim=1)


def fail_sharded(layers: Sequence[ShardedTable], error: Exception) -> NoReturn:
    """Take the place of `look_up_sharded` on a rank whose input is bad, and raise `error` on every rank."""
    layers[0]._exchange.fail(error, layers[0].weight.device)
    raise error
