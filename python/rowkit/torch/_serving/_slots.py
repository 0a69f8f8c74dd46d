"""A module's state, with each tensor once, however many layers hold it, and under the names that a file gives it."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from .._keyed_layers import KeyedLayer, live_state_dict
from .._layers import check_module
from .._sharded._table import sharded_layers
from .._wrappers import without_wrappers


class Holder(NamedTuple):
    """A layer that has a tensor as its parameter or buffer `attribute`, which a file calls `name`."""

    name: str
    layer: nn.Module
    attribute: str

    @property
    def is_table(self) -> bool:
        return self.attribute == "weight" and isinstance(self.layer, nn.Embedding | nn.EmbeddingBag | KeyedLayer)


class Slot(NamedTuple):
    """A tensor of the state dict. `names` maps its keys there to its names in a file. Extra state has no `holders`."""

    value: Tensor
    names: dict[str, str]
    holders: list[Holder]

    @property
    def name(self) -> str:
        """The name under which it is saved, which is a table's if any layer has it as one."""
        names = list(self.names.values())
        return next((holder.name for holder in self.holders if holder.is_table and holder.name in names), names[0])


def holders_of(module: nn.Module) -> dict[int, list[Holder]]:
    """By the id of each parameter and buffer."""
    holders: dict[int, list[Holder]] = {}
    for path, layer in module.named_modules(remove_duplicate=False):
        for attribute, tensor in [*layer._parameters.items(), *layer._buffers.items()]:
            if tensor is not None:
                name = without_wrappers(f"{path}.{attribute}" if path else attribute, module)
                holders.setdefault(id(tensor), []).append(Holder(name, layer, attribute))
    return holders


def check_is_whole(caller: str, module: nn.Module, advice: str) -> None:
    """Refuse a module of which other ranks hold a part."""
    check_module(caller, module)
    for prefix, layer in sharded_layers(module).items():
        if layer._ranks.size > 1:
            raise ValueError(f"{caller}: {prefix}weight is sharded over {layer._ranks.size} ranks; {advice}")


def check_is_plain(caller: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{caller}: {name} is a {type(value).__name__}, but a file holds only tensors")
    if type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(f"{caller}: {name} is a {type(value).__name__}, not a plain tensor; use an unsharded module")


def slots_of(caller: str, module: nn.Module) -> list[Slot]:
    holders, slots = holders_of(module), dict[int, Slot]()
    for key, value in live_state_dict(module).items():
        name = without_wrappers(key, module)
        check_is_plain(caller, name, value)
        slots.setdefault(id(value), Slot(value, {}, holders.get(id(value), []))).names[key] = name
    return list(slots.values())
