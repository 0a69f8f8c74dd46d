"""`quantize`: a module's tables in 8 or 4 bits."""

import operator
from typing import TypeVar

import torch
from torch import Tensor, nn

import rowkit as rk

from .._bridge import on_stream
from .._keyed import KeyedWeight
from .._keyed_layers import KeyedLayer
from .._layers import QuantizedLayer, has_plain_forward, set_packed
from .._quantized import pack
from .._sharded import ShardedTable
from ._saving import GATHERING
from ._slots import check_is_plain, check_is_whole

_Module = TypeVar("_Module", bound=nn.Module)


def quantize(module: _Module, bits: int = 8) -> _Module:
    """Change the embedding layers of `module`, keyed ones too, into quantised ones, in place, and return `module`.

    They give the results of the dequantised tables, in the dtype that they had, and are frozen. Subclasses of
    PyTorch's layers are left alone. If one layer cannot be quantised, none is changed.

    >>> layer = quantize(nn.Embedding.from_pretrained(torch.tensor([[0.0, 0.4, 15.0]])), bits=4)
    >>> layer.bits, layer(torch.tensor([0])).tolist()
    (4, [[0.0, 0.0, 15.0]])
    """
    check_is_whole("quantize", module, GATHERING)
    if (bits := operator.index(bits)) not in (8, 4):
        raise ValueError(f"quantize: bits is {bits}, but must be 8 or 4")
    named = [(f"{path}.weight".lstrip("."), layer) for path, layer in module.named_modules()]
    chosen = [(name, layer) for name, layer in named if _needs_quantizing(name, layer, bits)]
    weights = {id(layer.weight): (name, layer.weight) for name, layer in chosen}
    # Tensors that are made in inference mode could never be loaded into outside it.
    with torch.inference_mode(False):
        tables = {key: _quantized(name, weight, bits) for key, (name, weight) in weights.items()}
    for _, layer in chosen:
        if isinstance(table := tables[id(layer.weight)], rk.KeyedTable):
            layer.weight.replace(table)
        else:
            set_packed(layer, table, bits)
    return module


def _needs_quantizing(name: str, layer: nn.Module, bits: int) -> bool:
    if isinstance(layer, ShardedTable):
        raise ValueError(f"quantize: {name} is a sharded layer's; save the module, and load it into plain layers")
    if isinstance(layer, KeyedLayer | QuantizedLayer):
        present = layer.table.bits if isinstance(layer, KeyedLayer) else layer.bits
        if present not in (None, bits):
            raise ValueError(f"quantize: {name} has {present} bits already; start again from the float table")
        return present is None
    if not has_plain_forward(layer):
        return False
    check_is_plain("quantize", name, layer.weight)
    if layer.max_norm is not None:
        raise ValueError(f"quantize: {name} has a max_norm, which writes to it; renormalise it, and set that to None")
    return True


def _quantized(name: str, weight: Tensor, bits: int) -> Tensor | rk.KeyedTable:
    try:
        if isinstance(weight, KeyedWeight):
            with on_stream(weight.device):
                return rk.quantize(weight.table, bits)
        return pack(weight.detach(), bits)
    except ValueError as error:
        raise ValueError(f"quantize: {name}: {str(error).removeprefix('quantize: ')}") from None
