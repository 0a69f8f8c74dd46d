"""What the sharded layers share: a block of rows, its first values, and the rules for copying and loading it."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.distributed as dist

import rowkit as rk

from .._bridge import on_stream, to_torch
from ._exchange import Exchange
from ._ranks import Ranks

# A table is drawn in pieces of about this many elements, each from its own seed. Changing it changes every table.
_ELEMENTS_PER_DRAW = 2**18
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# PyTorch's key for the result of get_extra_state.
ROWS_KEY = "_extra_state"


def _digest(*numbers: int) -> int:
    """63 bits that are the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little") >> 1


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
        self._exchange = Exchange(self._ranks, self.num_embeddings, _digest(*shape, self._seed))
        self.weight = torch.nn.Parameter(torch.empty((len(self.rows), self.embedding_dim), device=device, dtype=dtype))
        self.reset_parameters()

    @property
    def rows(self) -> range:
        """The rows of the whole table that `weight` holds."""
        return self._ranks.blocks(self.num_embeddings)[self._ranks.rank]

    def reset_parameters(self) -> None:
        """Gives this rank's rows their first values again: a standard normal that depends only on the seed."""
        shard, rows = self.weight.detach(), self.rows
        if shard.is_meta or not shard.numel():
            return
        rows_per_draw = max(1, _ELEMENTS_PER_DRAW // self.embedding_dim)
        with on_stream(shard.device):
            for first in range(rows.start - rows.start % rows_per_draw, rows.stop, rows_per_draw):
                start, stop = max(first, rows.start), min(first + rows_per_draw, rows.stop)
                seed = _digest(self._seed, first // rows_per_draw)
                drawn = to_torch(rk.normal((stop - first, self.embedding_dim), seed=seed, device=str(shard.device)))
                shard[start - rows.start : stop - rows.start] = drawn[start - first :]

    def full_weight(self) -> torch.Tensor:
        """A copy of the whole table, on every rank. Every rank must call it."""
        with self._ranks.together():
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

    def get_extra_state(self) -> torch.Tensor:
        """Which rows of how many a state dict holds."""
        return torch.tensor([self.rows.start, self.rows.stop, self.num_embeddings], device="cpu")

    def set_extra_state(self, state: torch.Tensor) -> None:
        """Does nothing, since the rows are checked before the weight is loaded."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        weight_key, rows_key = prefix + "weight", prefix + ROWS_KEY
        if weight_key in state_dict:
            weight, rows = state_dict[weight_key], self.rows
            if rows_key in state_dict:
                start, stop, total = state_dict[rows_key].tolist()
                if (start, stop, total) != (rows.start, rows.stop, self.num_embeddings):
                    raise RuntimeError(
                        f"{weight_key} holds rows [{start}, {stop}) of {total}, but rank {self._ranks.rank} owns rows "
                        f"[{rows.start}, {rows.stop}) of {self.num_embeddings}; use save_sharded and load_sharded"
                    )
            elif weight.shape == (self.num_embeddings, self.embedding_dim):
                state_dict = {**state_dict, weight_key: weight[rows.start : rows.stop], rows_key: None}
            else:
                raise RuntimeError(f"{weight_key} is not the whole table, and no {rows_key} says which rows it holds")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._mark_weight()

    def _mark_weight(self) -> None:
        """Tells clip_grad_norm_ where the other rows are. PyTorch drops the mark whenever it remakes a Parameter."""
        vars(self.weight)["_rowkit_group"] = self._ranks.group

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        if name == "weight" and param is not None:
            self._mark_weight()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._mark_weight()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._mark_weight()


def sharded_tables(module: torch.nn.Module) -> dict[str, ShardedTable]:
    """The sharded layers in `module`, under each prefix that their keys have in its state dict."""
    return {
        f"{name}." if name else "": layer
        for name, layer in module.named_modules(remove_duplicate=False)
        if isinstance(layer, ShardedTable)
    }
