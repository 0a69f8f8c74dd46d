"""A module as a checkpoint sees it: without its wrappers, by the names of its state dict."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .._bridge import CPU, on_stream
from .._keyed_layers import live_state_dict
from .._sharded._ranks import Ranks
from .._sharded._table import sharded_layers, sharded_tables
from .._wrappers import without_wrappers


class Model:
    """`ranks` is None unless it has sharded layers."""

    def __init__(self, module: torch.nn.Module) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"a checkpoint needs a torch.nn.Module, not {type(module).__name__}")
        while isinstance(module, DistributedDataParallel) or hasattr(module, "_orig_mod"):
            module = module.get_submodule("_orig_mod" if hasattr(module, "_orig_mod") else "module")
        self.module = module
        groups = {layer._ranks.group: layer._ranks for layer in sharded_layers(module).values()}
        if len(groups) > 1:
            raise ValueError(
                "the sharded layers are on different process groups; give each group's a folder of its own"
            )
        self.ranks: Ranks | None = next(iter(groups.values()), None)
        self._blocks = {
            id(layer.weight): (layer.rows.start, layer.num_embeddings)
            for layer in sharded_tables(module).values()
            if "weight" in layer._parameters
        }
        self._tensors = {id(each): each for each in itertools.chain(module.parameters(), module.buffers())}

    def block_of(self, value: object) -> tuple[int, int] | None:
        """For a sharded weight, return its first row, and the whole table's number of rows."""
        return self._blocks.get(id(value))

    def holds(self, value: object) -> bool:
        """Whether an entry of the state dict is a parameter or a buffer itself, and not something made from one."""
        return id(value) in self._tensors

    def name_of(self, key: str) -> str:
        """Return the name under which a key of the state dict is saved."""
        return without_wrappers(key, self.module)

    def state(self) -> dict[str, Any]:
        """Return the state dict, with the parameters themselves, those of keyed layers too."""
        state = live_state_dict(self.module)
        for key, value in state.items():
            if isinstance(value, Tensor) and value.is_meta:
                raise ValueError(f"{key} is on the meta device; give it memory with to_empty first")
        return state

    def group_names(self, optimizer: Optimizer) -> list[list[str]]:
        """Return the names of the parameters in each of an optimizer's groups."""
        names = {id(parameter): self.name_of(name) for name, parameter in self.module.named_parameters()}
        if any(id(parameter) not in names for group in optimizer.param_groups for parameter in group["params"]):
            raise ValueError("the optimizer has a parameter that is not in the module")
        return [[names[id(parameter)] for parameter in group["params"]] for group in optimizer.param_groups]

    @contextlib.contextmanager
    def in_order(self) -> Iterator[None]:
        """Put the block's work after PyTorch's so far, and before its later work, on each of the module's GPUs."""
        first, *others = sorted({each.device for each in self._tensors.values() if each.is_cuda}, key=str) or [CPU]
        for device in others:
            torch.cuda.synchronize(device)
        with on_stream(first):
            yield
        for device in others:
            torch.cuda.synchronize(device)
