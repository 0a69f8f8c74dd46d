"""`save`: a module's state as one file."""

import os
from typing import Any

import torch
from torch import nn

import rowkit as rk

from .._keyed import KeyedWeight
from .._layers import QuantizedLayer
from ._slots import Slot, check_is_whole, slots_of

GATHERING = "call save_sharded, and then load_sharded in one process that has no process group, and use that module"


def save(module: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write the module's state dict to a file, as `rowkit.save` does, with no second copy of a table.

    A tied tensor is stored once. A keyed or a quantised layer's `weight` is stored as a table of that kind.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 1)), f"{folder}/model.safetensors")
    ...     list(rk.load(f"{folder}/model.safetensors"))
    ['0.weight', '1.weight', '1.bias']
    """
    check_is_whole("save", module, GATHERING)
    slots = slots_of("save", module)
    for device in {slot.value.device for slot in slots if slot.value.is_cuda}:
        # A keyed table is not one of PyTorch's tensors, so nothing else orders its reading after PyTorch's streams.
        torch.cuda.synchronize(device)
    rk.save(path, {slot.name: _contents(slot) for slot in slots})


def _contents(slot: Slot) -> Any:
    if slot.value.is_meta or nn.parameter.is_lazy(slot.value):
        raise ValueError(f"save: {slot.name} has no values, since it is on the meta device or not yet initialised")
    if isinstance(slot.value, KeyedWeight):
        return slot.value.table
    for holder in slot.holders:
        if holder.is_table and isinstance(holder.layer, QuantizedLayer):
            return holder.layer.table
    return slot.value
