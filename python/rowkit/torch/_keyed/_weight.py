"""The parameter of a keyed layer. It has no elements, and stands for a table, which it carries."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

import rowkit as rk
from rowkit import extend

from .._bridge import dtype_name, on_stream, to_rowkit, to_torch
from ._gradient import explain_to_sparse_adam
from ._owners import RankPart, keys_entry_for, owners_of

if TYPE_CHECKING:
    from .._sharded._ranks import Ranks
    from ._state import KeyedState

# What a layer's state dict has in the place of `weight`. Only the first two are needed to load one.
ENTRIES = ("keys", "rows", "ages", "waiting_keys", "waiting_counts", "waiting_ages")


class _Unwritable(Tensor):  # type: ignore[misc]
    """Refuses the calls by which programs initialise or average weights, which would do nothing to the table."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a keyed layer's weight holds no rows, so it cannot be written. Train it with an optimizer of "
            "rowkit.torch.optim, and set its rows with the layer's std, or with its table.put"
        )

    normal_ = uniform_ = fill_ = zero_ = copy_ = lerp_ = add_ = sub_ = mul_ = div_ = _refuse
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __setitem__ = _refuse

    def detach(self) -> Tensor:
        return Tensor.detach(self).as_subclass(_Unwritable)

    data = property(detach, _refuse)


class KeyedWeight(_Unwritable, torch.nn.Parameter):  # type: ignore[misc]
    """Its shape is `(0, width)`, and its device is that of `table`. Its dtype is that of the layer's results, which
    is the table's unless that is quantised.

    `ranks` is None unless the table is one of several that share the keys. Such a table has no `max_rows` of its own,
    since the limit is on them all; that is `shared_max_rows`.
    """

    # Whether any weight has had `ranks`. Until then, no optimizer's step need look for one.
    is_any_sharded: ClassVar[bool] = False

    table: rk.KeyedTable
    ranks: Ranks | None
    shared_max_rows: int | None
    # Every optimizer's states for the table, which must outlast a load and a move.
    states: weakref.WeakSet[KeyedState]

    def __new__(
        cls,
        table: rk.KeyedTable,
        ranks: Ranks | None,
        shared_max_rows: int | None,
        requires_grad: bool = True,
        dtype: torch.dtype | None = None,
    ) -> KeyedWeight:
        weight: KeyedWeight = Tensor._make_subclass(cls, _no_rows(table, dtype), requires_grad)
        weight.table, weight.ranks, weight.shared_max_rows = table, ranks, shared_max_rows
        weight.states = weakref.WeakSet()
        if ranks is not None:
            KeyedWeight.is_any_sharded = True
        explain_to_sparse_adam()
        return weight

    @property
    def _rowkit_group(self) -> dist.ProcessGroup | None:
        """Tells clip_grad_norm_ where the other rows are."""
        return None if self.ranks is None else self.ranks.group

    @property
    def converts_rows(self) -> bool:
        """Whether the table is quantised, and so gives float32, but the layer gives another dtype."""
        return self.dtype is not torch.float32 and self.table.bits is not None

    def __repr__(self) -> str:
        return f"Parameter for {self.table!r}"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return KeyedWeight, (self.table, self.ranks, self.shared_max_rows, self.requires_grad, self.dtype)

    def __deepcopy__(self, memo: dict[int, object]) -> KeyedWeight:
        with on_stream(self.device):
            table = copy.deepcopy(self.table, memo)
        return KeyedWeight(table, self.ranks, self.shared_max_rows, self.requires_grad, self.dtype)

    # ---- State dicts ----

    def owns(self, keys: Tensor) -> Tensor:
        """Whether this rank is the one for each int64 key."""
        if self.ranks is None:
            return torch.ones_like(keys, dtype=torch.bool)
        return owners_of(keys, self.ranks.size) == self.ranks.rank

    def _own_part(self, entries: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self.ranks is None:
            return dict(entries)
        are_own = {name: self.owns(keys) for name, keys in entries.items() if name == keys_entry_for(name)}
        masks = {name: are_own[keys_entry_for(name)] for name in entries}
        return {
            name: each if masks[name].all() else each[masks[name].to(each.device)] for name, each in entries.items()
        }

    def to_saved(self, entries: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Prepare keys and their rows for a state dict. No lookup reaches a key that was put on another's rank."""
        own = self._own_part(entries)
        return own if self.ranks is None else {name: each.as_subclass(RankPart) for name, each in own.items()}

    def from_saved(self, entries: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return this rank's part of a state dict's keys and their rows."""
        plain = {name: each.plain() if isinstance(each, RankPart) else each for name, each in entries.items()}
        for name, each in plain.items():
            if not isinstance(each, Tensor):
                raise ValueError(f"{name} must be a tensor, not {type(each).__name__}")
        for name, each in plain.items():
            keys = plain.get(keys_entry_for(name))
            if keys is None or keys.dtype is not torch.int64 or keys.dim() != 1 or each.shape[:1] != keys.shape:
                raise ValueError(f"{name} needs {keys_entry_for(name)}, a vector of int64 of its own length")
        own = self._own_part(plain)
        is_part = isinstance(entries["keys"], RankPart)
        if is_part and (self.ranks is None or any(len(own[name]) < len(plain[name]) for name in own)):
            raise ValueError("it holds another rank's keys of a sharded table; use save_sharded and load_sharded")
        return own

    def export(self) -> dict[str, Tensor]:
        """Return a copy of all that the table holds."""
        with on_stream(self.device):
            contents = self.table.state_dict()
            return self.to_saved({name: to_torch(contents[name]) for name in ENTRIES})

    def load(self, entries: Mapping[str, Tensor]) -> None:
        """Replace all that the table holds. The keys that stay keep their optimizer state, as a plain weight does."""
        own = self.from_saved(entries)
        with on_stream(self.device):
            kept = [(state, state.export()) for state in self.states]
            self.table.load_state_dict({name: to_rowkit(each) for name, each in own.items()})
            torch.autograd.graph.increment_version(self)
            for state, saved in kept:
                state.restore(saved)
                state.settle()

    # ---- Other tables ----

    def replace(self, table: rk.KeyedTable, dtype: torch.dtype | None = None) -> None:
        """Stand for another table, with fresh optimizer state and no gradient. A read-only one freezes the weight."""
        self.grad, self.table = None, table
        Tensor.data.__set__(self, _no_rows(table, dtype or self.dtype))
        if table.read_only:
            self.requires_grad_(False)
        torch.autograd.graph.increment_version(self)
        for state in self.states:
            state.restore(None)

    def plan_replacing(self, table: rk.KeyedTable, dtype: torch.dtype | None = None) -> Callable[[], None]:
        """Return a function like `replace`. Unless the table is read-only, the keys that stay keep their state."""
        moves = [] if table.read_only else [state.plan_move(table) for state in self.states]

        def replace() -> None:
            with on_stream(torch.device(table.device)):
                self.replace(table, dtype)
                for move in moves:
                    move()

        return replace

    def convert(self, dtype: torch.dtype, device: torch.device) -> None:
        """Stand for a copy of the table in that dtype and place, to which the gradient and the states move too."""
        old, grad = self.table, self.grad
        table = old if old.bits and device == self.device else self.copy_table(old, dtype, device)
        self.plan_replacing(table, dtype)()
        self.grad = None if grad is None else grad.to(device, dtype)

    def copy_table(self, table: rk.KeyedTable, dtype: torch.dtype, device: torch.device) -> rk.KeyedTable:
        """Return a copy of `table` to take the place of this weight's, and so in its folder."""
        folder = self.table.folder if device.type == "cpu" else None
        with on_stream(device):
            return extend.copy_keyed(table, dtype=dtype_name(dtype), folder=folder, device=str(device))


def _no_rows(table: rk.KeyedTable, dtype_if_quantized: torch.dtype | None) -> Tensor:
    dtype = dtype_if_quantized if table.bits and dtype_if_quantized else getattr(torch, table.dtype.name)
    return torch.empty((0, table.width), dtype=dtype, device=table.device)


def keyed_weights(module: torch.nn.Module) -> dict[str, KeyedWeight]:
    """The weights of the keyed layers in `module`, under each prefix that their entries have in its state dict."""
    return {
        f"{name}." if name else "": weight
        for name, layer in module.named_modules(remove_duplicate=False)
        if isinstance(weight := layer._parameters.get("weight"), KeyedWeight)
    }
