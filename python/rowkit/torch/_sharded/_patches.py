"""Teaches PyTorch's modules, optimizers and GradScaler about sharded weights, once a table spans several ranks.

The last two have no hook that a parameter could use, so three of their methods are wrapped. For other parameters the
wrappers change nothing.
"""

import atexit
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map_only

from .._keyed import KeyedWeight
from ._dtensor import as_whole, own_rows
from ._exchange import Exchange
from ._ranks import wait_for_backend
from ._weight import ShardedWeight

StateDict = dict[str, Any]


@functools.cache
def install() -> None:
    """Wraps the methods, on the first call."""
    _wrap(Optimizer, "state_dict", _state_dict)
    _wrap(Optimizer, "load_state_dict", _load_state_dict)
    # ShardedGradScaler overrides this, and agrees on overflows by itself.
    _wrap(torch.amp.GradScaler, "_unscale_grads_", _unscale_grads)
    register_optimizer_step_pre_hook(_refuse_zero_redundancy)
    register_module_module_registration_hook(_name_tables)
    atexit.register(wait_for_backend)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))


def _is_sharded(param: torch.Tensor) -> bool:
    return isinstance(param, ShardedWeight) or (isinstance(param, KeyedWeight) and param.ranks is not None)


def _map_sharded_state(
    convert: Callable[[ShardedWeight, torch.Tensor], torch.Tensor], optimizer: Optimizer, state_dict: StateDict
) -> StateDict:
    """`state_dict`, with `convert` applied to each tensor in the state of a sharded weight."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    if not any(isinstance(param, ShardedWeight) for param in params):
        return state_dict
    keys = [key for group in state_dict["param_groups"] for key in group["params"]]
    state = dict(state_dict["state"])
    # PyTorch reports groups of other lengths.
    for key, param in zip(keys, params, strict=False):
        if isinstance(param, ShardedWeight) and key in state:
            state[key] = tree_map_only(torch.Tensor, functools.partial(convert, param), state[key])
    return {**state_dict, "state": state}


def _to_saved(weight: ShardedWeight, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.dim():
        return tensor
    if len(tensor) != len(weight):
        raise ValueError(
            f"rowkit cannot save optimizer state of shape {tuple(tensor.shape)}, which is not a row for each of a "
            f"sharded weight's {len(weight)}"
        )
    return as_whole(tensor, weight.ranks, weight.num_rows)


def _from_saved(weight: ShardedWeight, tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, DTensor):
        return own_rows("the optimizer's state", tensor, weight.ranks, weight.num_rows)
    if not tensor.dim() or len(tensor) == len(weight):
        return tensor
    if len(tensor) != weight.num_rows:
        raise ValueError(
            f"the optimizer's state has shape {tuple(tensor.shape)}, which is neither all {weight.num_rows} rows of a "
            f"sharded rowkit table nor this rank's {len(weight)}; use save_sharded and load_sharded"
        )
    rows = weight.ranks.blocks(weight.num_rows)[weight.ranks.rank]
    # A view would keep the whole tensor alive.
    return tensor.narrow_copy(0, rows.start, len(rows))


def _state_dict(original: Callable[..., StateDict], optimizer: Optimizer) -> StateDict:
    return _map_sharded_state(_to_saved, optimizer, original(optimizer))


def _load_state_dict(original: Callable[..., None], optimizer: Optimizer, state_dict: StateDict) -> None:
    original(optimizer, _map_sharded_state(_from_saved, optimizer, state_dict))


def _unscale_grads(
    original: Callable[..., dict[torch.device, torch.Tensor]], scaler: object, optimizer: Optimizer, *args: Any
) -> dict[torch.device, torch.Tensor]:
    """Makes an overflow on any rank count on every rank, so that all skip the step and lower the scale."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    # A keyed layer makes the step collective even if it has no gradient.
    weights = [each for each in params if _is_sharded(each) and (each.grad is not None or type(each) is KeyedWeight)]
    if any(weight.ranks.size != dist.get_world_size() for weight in weights):
        raise RuntimeError(
            "a rowkit table is sharded over only some of the ranks, so GradScaler cannot tell which must skip a step "
            "together; use torch.distributed.fsdp.sharded_grad_scaler.ShardedGradScaler and give it their group"
        )
    overflows = original(scaler, optimizer, *args)
    for device, group in {weight.device: weight.ranks.group for weight in weights}.items():
        on_any_device = [torch.zeros((), dtype=torch.float32, device=device), *overflows.values()]
        overflows[device] = torch.stack([each.to(device) for each in on_any_device]).max()
        dist.all_reduce(overflows[device], dist.ReduceOp.MAX, group=group)
    return overflows


def _name_tables(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    """Tells apart the tables of a model that the ranks build in different orders, as a loop over a set does."""
    for layer in () if child is None else child.modules():
        if isinstance(exchange := vars(layer).get("_exchange"), Exchange):
            exchange.add_name(name)


def _refuse_zero_redundancy(optimizer: Optimizer, args: object, kwargs: object) -> None:
    # By name, to spare every program the import of torch.distributed.optim.
    if any(kind.__name__ == "ZeroRedundancyOptimizer" for kind in type(optimizer).__mro__) and any(
        _is_sharded(param) for group in optimizer.param_groups for param in group["params"]
    ):
        raise RuntimeError(
            "ZeroRedundancyOptimizer would overwrite every rank's rows of a sharded rowkit table with those of one; "
            "give the table's weight an optimizer of its own"
        )
