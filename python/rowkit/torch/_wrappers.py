"""The names of a module's state, as they would be if nothing had wrapped it or any of its parts."""

from torch import nn
from torch.nn.parallel import DistributedDataParallel

# The attributes in which torch.compile and activation checkpointing keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")


def without_wrappers(key: str, module: nn.Module | None = None) -> str:
    """Return the key that an entry of the state dict of `module` would have if nothing were wrapped."""
    kept = []
    for part in key.split("."):
        is_parallel = part == "module" and isinstance(module, DistributedDataParallel | nn.DataParallel)
        if part not in _WRAPPED and not is_parallel:
            kept.append(part)
        module = None if module is None else module._modules.get(part)
    return ".".join(kept)
