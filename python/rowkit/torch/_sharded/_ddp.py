"""Keeps DistributedDataParallel away from sharded weights, which it would overwrite with those of rank 0."""

from typing import TypeVar

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from ._table import sharded_tables

Model = TypeVar("Model", bound=torch.nn.Module)


def exclude_sharded_from_ddp(model: Model) -> Model:
    """Makes DistributedDataParallel leave the sharded layers in `model` alone, and returns `model`.

    Call it on the very module that is to be wrapped. Whatever was excluded before stays so.
    """
    names = set(getattr(model, "_ddp_params_and_buffers_to_ignore", ()))
    for prefix in sharded_tables(model):
        # DDP's reducer spells the root's own parameters with a leading dot, and its broadcast does not.
        names |= {f"{prefix}weight", f"{prefix or '.'}weight"}
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, sorted(names))
    return model


def _refuse_unsafe_wrapping(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if isinstance(parent, DistributedDataParallel) and name == "module" and child is not None:
        for prefix, layer in sharded_tables(child).items():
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
