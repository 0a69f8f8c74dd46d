"""Keeps DistributedDataParallel away from sharded weights, which it would overwrite with those of rank 0."""

from typing import TypeVar

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from .._keyed import keyed_weights
from ._table import sharded_layers

Model = TypeVar("Model", bound=torch.nn.Module)


def exclude_sharded_from_ddp(model: Model) -> Model:
    """Makes DistributedDataParallel leave the sharded layers in `model` alone, and returns `model`.

    Call it on the very module that is to be wrapped. Whatever was excluded before stays so. Frozen keyed layers are
    excluded too, so each rank must load those itself.
    """
    names = set(getattr(model, "_ddp_params_and_buffers_to_ignore", ()))
    frozen = [prefix for prefix, weight in keyed_weights(model).items() if not weight.requires_grad]
    for prefix in [*sharded_layers(model), *frozen]:
        # DDP's reducer spells the root's own parameters with a leading dot, and its broadcast does not.
        names |= {f"{prefix}weight", f"{prefix or '.'}weight"}
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, sorted(names))
    return model


def _refuse_unsafe_wrapping(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if isinstance(parent, DistributedDataParallel) and name == "module" and child is not None:
        sharded = sharded_layers(child)
        for prefix, weight in keyed_weights(child).items():
            if prefix not in sharded and (weight.requires_grad or f"{prefix}weight" not in parent.parameters_to_ignore):
                raise RuntimeError(
                    f"DistributedDataParallel cannot keep the ranks' copies of the keyed table {prefix}weight alike; "
                    "make its layer with sharded=True or freeze it, and call "
                    "rowkit.torch.exclude_sharded_from_ddp(model) before wrapping the model"
                )
        for prefix, layer in sharded.items():
            if layer._ranks.group is None and parent.process_group.size() > 1:
                raise RuntimeError(
                    f"{prefix}weight was made before the process group, so each rank would train a table of its own; "
                    "call init_process_group first"
                )
            if f"{prefix}weight" not in parent.parameters_to_ignore:
                raise RuntimeError(
                    f"DistributedDataParallel would overwrite each rank's rows of {prefix}weight with those of rank 0; "
                    "call rowkit.torch.exclude_sharded_from_ddp(model) before wrapping the model"
                )


# DDP adopts its module before it broadcasts anything, and tells the module nothing, so only this hook is in time.
register_module_module_registration_hook(_refuse_unsafe_wrapping)
