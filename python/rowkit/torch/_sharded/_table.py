"""What the sharded layers share: a block of rows, its first values, and the rules for copying and loading it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
import torch.distributed as dist

import rowkit as rk

from .._bridge import dtype_name, on_stream, to_torch
from .._keyed import keyed_weights
from ._exchange import Exchange
from ._ranks import Ranks, block_of, digest
from ._weight import ShardedWeight, is_dtensor

# A table is drawn in pieces of about this many elements, each from its own seed. Changing it changes every table.
_ELEMENTS_PER_DRAW = 2**18
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# In a file of one rank's rows, the key beside `weight` that holds [first row, end row, rows in all].
_ROWS_KEY = "_extra_state"


@functools.lru_cache(maxsize=1024)
def empty_table(num_rows: int | None, dtype: torch.dtype, device: torch.device) -> rk.Tensor | rk.KeyedTable:
    """Return a table with no columns. An op on it costs no memory, and raises just what it would on the real one.

    Without `num_rows` it is a keyed table, which must have one column.
    """
    if num_rows is None:
        return rk.KeyedTable(1, std=0.0, dtype=dtype_name(dtype), device=str(device))
    return rk.empty((num_rows, 0), dtype_name(dtype), str(device))


class Query(NamedTuple):
    """A layer's checked arguments, as int64 beside its weight. A bag has 1-D ids and CSR offsets."""

    ids: torch.Tensor
    offsets: torch.Tensor | None = None
    weights: torch.Tensor | None = None

    @property
    def batch_size(self) -> int:
        return int(self.ids.shape[0] if self.offsets is None else self.offsets.shape[0] - 1)


class ShardedTable(torch.nn.Module):  # type: ignore[misc]
    """A table of which this rank holds the rows `rows`, in `weight`."""

    weight: torch.nn.Parameter

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        group: dist.ProcessGroup | None = None,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = operator.index(num_embeddings), operator.index(embedding_dim)
        if min(shape) < 0:
            raise ValueError(f"{type(self).__name__}: the shape {shape} has a negative size")
        if dtype is not None and dtype not in _DTYPES:
            raise TypeError(f"{type(self).__name__}: dtype is {dtype}, not float16, bfloat16, float32 or float64")
        self._ranks = Ranks(group)
        if seed is None:
            # Every rank draws, so that generators that were in step stay in step.
            seed = self._ranks.all_gather(int(torch.randint(2**62, (), device="cpu")))[0]
        self._seed = operator.index(seed)
        self._exchange = Exchange(self._ranks, digest(*shape, self._seed))
        self.weight = torch.nn.Parameter(torch.empty((len(self.rows), self.embedding_dim), device=device, dtype=dtype))
        self.reset_parameters()

    @property
    def rows(self) -> range:
        """The rows of the whole table that `weight` holds."""
        return block_of(self.num_embeddings, self._ranks.rank, self._ranks.size)

    def reset_parameters(self) -> None:
        """Gives this rank's rows their first values again: a standard normal that depends only on the seed."""
        shard, rows = self.weight.detach(), self.rows
        if shard.is_meta or not shard.numel():
            return
        rows_per_draw = max(1, _ELEMENTS_PER_DRAW // self.embedding_dim)
        with on_stream(shard.device):
            for first in range(rows.start - rows.start % rows_per_draw, rows.stop, rows_per_draw):
                start, stop = max(first, rows.start), min(first + rows_per_draw, rows.stop)
                seed = digest(self._seed, first // rows_per_draw)
                drawn = to_torch(rk.normal((stop - first, self.embedding_dim), seed=seed, device=str(shard.device)))
                shard[start - rows.start : stop - rows.start] = drawn[start - first :]

    def full_weight(self) -> torch.Tensor:
        """A copy of the whole table, on every rank. Every rank must call it."""
        with self._ranks.together():
            self._check_weight()
            table = self.weight.new_empty((self.num_embeddings, self.embedding_dim))
        table[self.rows.start : self.rows.stop] = self.weight.detach()
        for rank, block in enumerate(self._ranks.blocks(self.num_embeddings)):
            self._ranks.broadcast(table[block.start : block.stop], rank)
        return table

    def load_full_weight(self, table: Any) -> None:
        """Copies this rank's rows from a whole table: a tensor or an array, of which no other row is read."""
        shape = (self.num_embeddings, self.embedding_dim)
        if not hasattr(table, "shape"):
            raise TypeError(f"load_full_weight: expected a tensor or an array, not {type(table).__name__}")
        if tuple(table.shape) != shape:
            raise ValueError(f"load_full_weight: the table has shape {tuple(table.shape)}, not {shape}")
        with torch.no_grad():
            rows = table[self.rows.start : self.rows.stop]
            self.weight.copy_(rows if isinstance(rows, torch.Tensor) else to_torch(rk.asarray(rows)))

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, rows={self.rows}"

    def _bag_mode(self) -> str | None:
        """How the layer pools its rows, or None if it does not."""
        return None

    def _query(self, shard: torch.Tensor, input: torch.Tensor) -> Query:
        """Checks the arguments of `forward`, on this rank alone. `shard` is the weight."""
        raise NotImplementedError

    def _check_weight(self) -> None:
        shape = (len(self.rows), self.embedding_dim)
        if self.weight.shape != shape:
            raise ValueError(
                f"{type(self).__name__}: weight has shape {tuple(self.weight.shape)}, but must be this rank's rows, of "
                f"shape {shape}; load_full_weight takes a whole table"
            )

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._ranks.size == 1:
            return
        if "weight" not in self._parameters:
            raise RuntimeError(
                f"{prefix}weight is pruned or parametrized, so a state dict or save_sharded would keep only one rank's "
                "rows of this sharded rowkit table; make it a plain parameter first"
            )
        self._check_weight()
        if not keep_vars:
            from ._dtensor import as_whole

            destination[prefix + "weight"] = as_whole(self.weight, self._ranks, self.num_embeddings)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict, key = dict(state_dict), prefix + "weight"
        saved_rows = state_dict.pop(prefix + _ROWS_KEY, None)
        if isinstance(state_dict.get(key), torch.Tensor):
            state_dict[key] = self._own_rows(key, state_dict[key], saved_rows)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._mark_weight()

    def _own_rows(self, key: str, weight: torch.Tensor, saved_rows: torch.Tensor | None) -> torch.Tensor:
        """This rank's rows of a state dict's `weight`."""
        rows = self.rows
        if is_dtensor(weight):
            from ._dtensor import own_rows

            return own_rows(key, weight, self._ranks, self.num_embeddings)
        if weight.shape == (self.num_embeddings, self.embedding_dim):
            return weight if len(rows) == len(weight) else weight[rows.start : rows.stop]
        if isinstance(weight, ShardedWeight):
            held = weight.ranks.blocks(weight.num_rows)[weight.ranks.rank]
            start, stop, total = held.start, held.stop, weight.num_rows
        elif saved_rows is not None:
            start, stop, total = saved_rows.tolist()
        else:
            raise RuntimeError(
                f"{key} has shape {tuple(weight.shape)}, so it is not the whole table of "
                f"{(self.num_embeddings, self.embedding_dim)}, and nothing says which rows it holds"
            )
        if (start, stop, total) != (rows.start, rows.stop, self.num_embeddings):
            raise RuntimeError(
                f"{key} holds rows [{start}, {stop}) of {total}, but rank {self._ranks.rank} owns rows "
                f"[{rows.start}, {rows.stop}) of {self.num_embeddings}; use save_sharded and load_sharded"
            )
        return weight

    def _mark_weight(self) -> None:
        """Makes the weight a ShardedWeight. PyTorch makes it a plain Parameter whenever it remakes it."""
        weight = self._parameters.get("weight")
        if self._ranks.size > 1 and type(weight) is torch.nn.Parameter:
            from . import _patches

            ShardedWeight.adopt(weight, self._ranks, self.num_embeddings)
            _patches.install()

    def __setattr__(self, name: str, value: Any) -> None:
        # These are the first signs that a module gets of FSDP, and of fully_shard.
        if (name == "_is_fsdp_managed_module" or (name == "weight" and is_dtensor(value))) and self._ranks.size > 1:
            raise RuntimeError(
                "this rowkit table is sharded already, and FSDP would mix the ranks' rows; give its weight to "
                "fully_shard in ignored_params, or the layer to FullyShardedDataParallel in ignored_states"
            )
        super().__setattr__(name, value)

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        self._mark_weight()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        # PyTorch may wrap what `fn` returns in a new Parameter, which it cannot do with a subclass.
        if isinstance(self._parameters.get("weight"), ShardedWeight):
            self.weight.__class__ = torch.nn.Parameter
        try:
            super()._apply(fn, recurse)
        finally:
            self._mark_weight()
        return self


def sharded_tables(module: torch.nn.Module) -> dict[str, ShardedTable]:
    """The sharded layers in `module`, under each prefix that their keys have in its state dict."""
    return {
        f"{name}." if name else "": layer
        for name, layer in module.named_modules(remove_duplicate=False)
        if isinstance(layer, ShardedTable)
    }


def sharded_layers(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """The sharded layers, plain and keyed, by their prefixes."""
    keyed = {prefix: module.get_submodule(prefix[:-1]) for prefix in keyed_weights(module)}
    return sharded_tables(module) | {
        prefix: layer for prefix, layer in keyed.items() if getattr(layer, "sharded", False)
    }
