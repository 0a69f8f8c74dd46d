"""Embedding layers with a row for every 64-bit key."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Callable
from typing import Any, Literal, NoReturn, Self

import torch
import torch.distributed as dist
from torch import Tensor

import rowkit as rk

from . import _arguments
from ._bridge import dtype_name
from ._dispatch import is_exporting, is_transformed
from ._features import Tensors, call_keyed_features
from ._keyed import ENTRIES, KeyedWeight, read_stored_keys
from ._layers import with_last_offset
from ._sharded import look_up_sharded
from ._sharded._exchange import Exchange
from ._sharded._layers import bag_query, lookup_query
from ._sharded._ranks import Ranks, digest
from ._sharded._table import Query

Missing = Literal["initial", "skip", "raise"]

_exports_tables = contextvars.ContextVar("exports_tables", default=True)


def live_state_dict(module: torch.nn.Module) -> dict[str, Any]:
    """The module's state dict with its own tensors. A keyed layer has its `weight` there, and no copy of its table."""
    token = _exports_tables.set(False)
    try:
        state: dict[str, Any] = module.state_dict(keep_vars=True)
    finally:
        _exports_tables.reset(token)
    return state


class KeyedLayer(torch.nn.Module):  # type: ignore[misc]
    """What the keyed layers share: a `weight` that stands for `table`, and the rules for saving and moving it."""

    weight: KeyedWeight
    # The sharded lookup takes this to mean that every int64 is an id.
    num_embeddings = None

    def __init__(
        self,
        width: int,
        *,
        sharded: bool = False,
        group: dist.ProcessGroup | None = None,
        missing: Missing = "initial",
        std: float = 0.01,
        seed: int = 0,
        dtype: torch.dtype | None = None,
        min_count: int = 1,
        max_rows: int | None = None,
        max_age: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        super().__init__()
        if missing not in ("initial", "skip", "raise"):
            raise ValueError(f"{type(self).__name__}: missing is {missing!r}, not 'initial', 'skip' or 'raise'")
        if group is not None and not sharded:
            raise ValueError(f"{type(self).__name__}: a group needs sharded=True")
        like = torch.empty(0, dtype=dtype, device=device)
        # An empty table takes no memory, which is all that the meta device is asked for.
        place: dict[str, Any] = {"folder": folder, "device": "cpu" if like.is_meta else str(like.device)}
        limits: dict[str, Any] = {"min_count": min_count, "max_rows": max_rows, "max_age": max_age}
        table = rk.KeyedTable(width, std=std, seed=seed, dtype=dtype_name(like.dtype), **limits, **place)
        self.embedding_dim, self.missing, self.sharded = table.width, missing, bool(sharded)
        if sharded:
            self._ranks = Ranks(group)
            self._exchange = Exchange(self._ranks, digest(table.width, *repr(table.options).encode()))
        if sharded and self._ranks.size > 1:
            from ._sharded import _patches

            _patches.install()
            unbounded: dict[str, Any] = table.options | {"max_rows": None}
            self.weight = KeyedWeight(
                rk.KeyedTable(width, **unbounded, **place), self._ranks, table.options["max_rows"]
            )
        else:
            self.weight = KeyedWeight(table, None, None)

    @property
    def table(self) -> rk.KeyedTable:
        """The rows, or this rank's. Setting it drops the gradient and optimizer state; a read-only one is frozen."""
        return self.weight.table

    @table.setter
    def table(self, table: rk.KeyedTable) -> None:
        if not isinstance(table, rk.KeyedTable):
            raise TypeError(f"{type(self).__name__}: table must be a rowkit.KeyedTable, not {type(table).__name__}")
        if table.width != self.embedding_dim:
            raise ValueError(f"{type(self).__name__}: the table's width is {table.width}, not {self.embedding_dim}")
        if self.weight.ranks is not None and table.options["max_rows"] is not None:
            raise ValueError(f"{type(self).__name__}: one rank's table cannot have a max_rows; the layer's is for all")
        self.weight.replace(table)

    def owns(self, keys: Any) -> Tensor:
        """Whether each key belongs in this rank's `table`. Unless the layer is sharded, all do."""
        keys = _arguments.ids(keys)
        if keys.is_floating_point():
            raise TypeError(f"owns: keys must be integers, not {keys.dtype}")
        return self.weight.owns(keys.long())

    def extra_repr(self) -> str:
        options = self.table.options | {"missing": self.missing, "sharded": self.sharded}
        if self.weight.ranks is not None:
            options["max_rows"] = self.weight.shared_max_rows
        listed = (f"{name}={value}" for name, value in options.items() if value is not None)
        return ", ".join([str(self.embedding_dim), *listed])

    def __setattr__(self, name: str, value: Any) -> None:
        # The first is the first sign that a module gets of FSDP. fully_shard gives it a DTensor.
        if name == "_is_fsdp_managed_module" or (name == "weight" and not isinstance(value, KeyedWeight)):
            raise TypeError(
                f"{type(self).__name__}: its weight can only be another keyed layer's. For FSDP, make the layer with "
                "sharded=True, and list it among what is ignored"
            )
        super().__setattr__(name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        weight = self.weight
        like = fn(torch.zeros((1, 1), dtype=weight.dtype, device=weight.device))
        if like.is_cpu and like.is_shared():
            raise RuntimeError(f"{type(self).__name__}: processes cannot share the memory of a keyed table")
        if (like.dtype, like.device) != (weight.dtype, weight.device):
            weight.convert(like.dtype, like.device)
        # A subclass may have other parameters.
        self._parameters["weight"] = None
        try:
            super()._apply(fn, recurse)
        finally:
            self._parameters["weight"] = weight
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if _exports_tables.get():
            del destination[prefix + "weight"]
            destination.update({prefix + name: each for name, each in self.weight.export().items()})

    def _fqn_modifiers(self) -> NoReturn:
        """`torch.distributed.checkpoint.state_dict` asks for these before it takes each key for an attribute."""
        raise TypeError(
            f"{type(self).__name__}: torch.distributed.checkpoint.state_dict needs tensors of fixed shapes, which a "
            "keyed table lacks; use the module's own state_dict(), rowkit.torch.save or rowkit.torch.save_sharded"
        )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        metadata: Any,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, metadata, strict, missing, unexpected, errors)
        entries = {name: state_dict[prefix + name] for name in ENTRIES if prefix + name in state_dict}
        lacking = [prefix + name for name in ENTRIES[:2] if name not in entries]
        missing[:] = [key for key in missing if key != prefix + "weight"] + lacking
        unexpected[:] = [key for key in unexpected if key not in {prefix + name for name in entries}]
        if not lacking:
            try:
                self.weight.load(entries)
            except (TypeError, ValueError) as error:
                errors.append(f"cannot load the keyed table {prefix}rows: {error}")

    # ---- Calls ----

    def _bag_mode(self) -> str | None:
        """How the layer pools its rows, or None if it does not."""
        return None

    def _check_weight(self) -> None:
        """Unlike a plain shard, the weight cannot have been given another shape."""

    def _check_call(self) -> None:
        if is_exporting() or is_transformed():
            raise RuntimeError(
                f"{type(self).__name__}: a keyed table cannot be exported, traced, or used under torch.func or "
                "forward-mode differentiation"
            )

    def _read(self, mode: str | None, keys: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Tensor:
        """Look up or pool keys in this process's own table."""
        if self.missing != "skip":
            return self._read_feature(mode, keys, offsets, weights, self.missing)

        def read(are_stored: Tensor) -> Tensor:
            kept = keys.long()
            if len(absent := kept[~are_stored]) == 0:
                return self._read_feature(mode, kept, offsets, weights, "raise")
            # One key that is not stored takes the place of them all, and is left out as padding.
            padding_id = int(absent[0])
            kept = kept.where(are_stored, padding_id)
            bags = kept if mode else kept[:, None]
            return self._read_feature(mode or "sum", bags, offsets, weights, "raise", padding_id)

        return read_stored_keys(self.table, keys, read)

    def _read_feature(
        self,
        mode: str | None,
        keys: Tensor,
        offsets: Tensor | None,
        weights: Tensor | None,
        missing: Missing,
        padding_id: int | None = None,
    ) -> Tensor:
        feature = "", 0, mode, padding_id, True, offsets is not None, weights is not None
        weight = self.weight
        converts_rows = weight.converts_rows
        if converts_rows and weights is not None and weights.dtype is weight.dtype:
            weights = weights.float()
        optional = ([] if tensor is None else [tensor] for tensor in (offsets, weights))
        rows = call_keyed_features((feature,), False, (missing,), Tensors([weight], [keys], *optional))
        return rows.to(weight.dtype) if converts_rows else rows


class KeyedEmbedding(KeyedLayer):
    """An embedding with a row for every int64 key, in `table`, a `rowkit.KeyedTable` with the same options.

    A call never writes. The step of a `rowkit.torch.optim` optimizer stores the new rows. With `sharded`, the keys are
    spread over the ranks of `group`, and every rank makes each call, as with `ShardedEmbedding`.

    >>> from rowkit.torch import optim
    >>> layer = KeyedEmbedding(2, std=0.0)
    >>> layer(torch.tensor([-7, 2**62, -7])).sum().backward()
    >>> optim.SGD(layer.parameters(), lr=0.5).step()
    >>> len(layer.table), layer(torch.tensor([-7, 5])).tolist()
    (2, [[-1.0, -1.0], [0.0, 0.0]])
    """

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def forward(self, input: Any) -> Tensor:
        """The row of each key. `input` is a tensor of integers, or what `rowkit.hash_keys` gives."""
        self._check_call()
        if self.sharded:
            rows = look_up_sharded(None, [self], [(input,)])
            return rows.view(*_arguments.ids(input).shape, self.embedding_dim)
        keys = _arguments.ids(input, self.weight)
        if keys.dim() == 1:
            return self._read(None, keys, None, None)
        return self._read(None, keys.flatten(), None, None).view(*keys.shape, self.embedding_dim)

    def _query(self, shard: Tensor, input: Any) -> Query:
        return lookup_query(None, shard, _arguments.ids(input))


class KeyedEmbeddingBag(KeyedLayer):
    """A `torch.nn.EmbeddingBag` over keys, with the options of `KeyedEmbedding`. `mode` is "sum", "mean" or "max".

    >>> layer = KeyedEmbeddingBag(4, mode="sum")
    >>> layer(rk.hash_keys(["red", "shoes", "red"]), offsets=torch.tensor([0, 2])).shape
    torch.Size([2, 4])
    """

    def __init__(self, width: int, *, mode: Literal["sum", "mean", "max"] = "mean", **options: Any) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"KeyedEmbeddingBag: mode is {mode!r}, not 'sum', 'mean' or 'max'")
        super().__init__(width, **options)
        self.mode = mode

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def forward(self, input: Any, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        """A row for each bag: the rows of 2-D `input`, or the parts of 1-D `input` that start at `offsets`."""
        self._check_call()
        if self.sharded:
            return look_up_sharded(None, [self], [(input, offsets, per_sample_weights)])
        keys, weights = _arguments.ids(input, self.weight), per_sample_weights
        if offsets is not None:
            offsets = with_last_offset(_arguments.ids(offsets, self.weight), keys.numel())
        elif keys.dim() != 2:
            raise ValueError(
                f"KeyedEmbeddingBag: without offsets, the keys must be 2-D, not of shape {tuple(keys.shape)}"
            )
        if weights is not None:
            if self.mode != "sum":
                raise NotImplementedError(f"KeyedEmbeddingBag: per_sample_weights need mode 'sum', not {self.mode!r}")
            weights = _arguments.weights(weights, self.weight)
        return self._read(self.mode, keys, offsets, weights)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode}"

    def _bag_mode(self) -> str:
        return self.mode

    def _query(self, shard: Tensor, input: Any, offsets: Tensor | None = None, weights: Tensor | None = None) -> Query:
        return bag_query(None, self.mode, shard, _arguments.ids(input), offsets, weights)
