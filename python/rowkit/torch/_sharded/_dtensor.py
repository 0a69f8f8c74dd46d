"""A sharded table, or an optimizer's state for one, as it appears in a state dict.

Importing DTensor takes a third as long as importing PyTorch, so this module is imported only where it is needed.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from torch.utils._pytree import tree_map_only

from ._ranks import Ranks, refuse_to_save


class ShardedState(DTensor):  # type: ignore[misc]
    """A DTensor that refuses to be written as if it were whole, as do its copies and conversions.

    A plain DTensor is pickled with this rank's rows alone, and no error.
    """

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Not every version of PyTorch dispatches on a subclass of DTensor.
        plain_args, plain_kwargs = tree_map_only(cls, lambda each: _recast(each, DTensor), (args, kwargs or {}))
        result = func(*plain_args, **plain_kwargs)
        if args and result is plain_args[0]:
            return args[0]
        return tree_map_only(DTensor, lambda each: _recast(each, cls), result)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_to_save()

    # The ways by which pickle, rowkit, NumPy and safetensors reach a tensor's values.
    __reduce_ex__ = __dlpack__ = __array__ = numpy = storage = _refuse


def _recast(tensor: DTensor, kind: type[DTensor]) -> DTensor:
    with torch._C.DisableTorchFunctionSubclass():
        return kind(tensor._local_tensor, tensor._spec, requires_grad=tensor.requires_grad)


def as_whole(rows: torch.Tensor, ranks: Ranks, num_rows: int) -> DTensor:
    """The tensor of `num_rows` of which this rank holds `rows`. Nothing is sent, and only sparse rows are copied."""
    rows = rows.detach().to_dense()
    whole = torch.empty((num_rows, *rows.shape[1:]), device="meta")
    mesh = DeviceMesh.from_group(ranks.group, "cpu" if rows.is_meta else rows.device.type)
    # Shard(0) cuts the same blocks as Ranks.blocks.
    return _recast(DTensor.from_local(rows, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride()), ShardedState)


def own_rows(name: str, whole: DTensor, ranks: Ranks, num_rows: int) -> torch.Tensor:
    """This rank's rows of a DTensor, which must be sharded as the table is."""
    mesh = whole.device_mesh
    found = len(whole), whole.placements, mesh.size(), tuple(mesh.get_coordinate() or ())
    if found != (num_rows, (Shard(0),), ranks.size, (ranks.rank,)):
        raise RuntimeError(
            f"{name} is a DTensor that does not hold the rows of rank {ranks.rank} of {ranks.size} in a table of "
            f"{num_rows}; load its full_tensor(), or use save_sharded and load_sharded"
        )
    return whole.to_local()
