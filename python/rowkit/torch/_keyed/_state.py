"""An optimizer's state for a keyed layer. In a state dict it is plain tensors, with a row for each of `keys`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rowkit as rk

from .._bridge import on_stream, to_rowkit, to_torch
from ._weight import KeyedWeight

_VALUES_AT_ONCE = 1 << 20


class Saved(NamedTuple):
    keys: Tensor
    rows: Tensor


class KeyedState:
    """One state, such as Adagrad's `sum`, whose rows are in `table`.

    Rows that are loaded before the layer has their keys wait here, so the two state dicts may load in either order.
    """

    def __init__(self, weight: KeyedWeight, start: float, is_rowwise: bool, saved: Saved | None = None) -> None:
        self._weight, self._start, self._is_rowwise = weight, start, is_rowwise
        self._live: rk.KeyedTable | None = None
        self._waiting: Saved | None = None
        weight.states.add(self)
        with on_stream(weight.device):
            self.restore(saved)

    @property
    def table(self) -> rk.KeyedTable:
        """The state of the weight's present table. Waiting rows whose keys that does not store are dropped."""
        if self._live is None:
            table = self._weight.table.new_state(self._start, rowwise=self._is_rowwise)
            if self._waiting is not None:
                keys, rows = self._waiting
                if not (are_stored := self._are_stored(keys)).all():
                    keys, rows = keys[are_stored.to(keys.device)], rows[are_stored.to(rows.device)]
                table.put(to_rowkit(keys), to_rowkit(rows))
            self._live, self._waiting = table, None
        return self._live

    def is_like(self, start: float, is_rowwise: bool) -> bool:
        """Whether it was made with these arguments."""
        return (self._start, self._is_rowwise) == (start, is_rowwise)

    def _are_stored(self, keys: Tensor) -> Tensor:
        return to_torch(self._weight.table.contains(to_rowkit(keys)))

    def export(self) -> Saved:
        if self._live is not None:
            keys = self._live.keys()
            return Saved(to_torch(keys), to_torch(rk.embedding_lookup(self._live, keys)))
        if self._waiting is not None:
            return self._waiting
        weight = self._weight
        shape, dtype = weight.shape[:1] if self._is_rowwise else weight.shape, _state_dtype(weight)
        return Saved(weight.new_empty(0, dtype=torch.int64), weight.new_empty(shape, dtype=dtype))

    def restore(self, saved: Saved | None) -> None:
        """Start again with these rows, after the weight's table or its keys have changed."""
        self._live, self._waiting = None, saved if saved is not None and len(saved.keys) else None
        if self._waiting is not None and self._are_stored(self._waiting.keys).all():
            self.settle()

    def plan_move(self, table: rk.KeyedTable) -> Callable[[], None]:
        """Copy its rows to a state of `table`. Return the function that takes that up, once the weight has `table`."""
        if self._live is None:
            return functools.partial(self.restore, self._waiting)
        here, there = self._weight.device, torch.device(table.device)
        with on_stream(here):
            all_keys = to_torch(self._live.keys())
        with on_stream(there):
            moved = table.new_state(self._start, rowwise=self._is_rowwise)
        # All the rows may not fit in memory.
        for keys in all_keys.split(max(_VALUES_AT_ONCE // self._live.width, 1)):
            with on_stream(there):
                kept = keys[to_torch(table.contains(to_rowkit(keys))).to(keys.device)]
            with on_stream(here):
                rows = to_torch(rk.embedding_lookup(self._live, to_rowkit(kept)))
            with on_stream(there):
                moved.put(to_rowkit(kept), to_rowkit(rows))
        return functools.partial(setattr, self, "_live", moved)

    def settle(self) -> None:
        """Stop waiting for keys."""
        if self._waiting is not None:
            _ = self.table

    def __reduce__(self) -> tuple[Any, ...]:
        with on_stream(self._weight.device):
            return KeyedState, (self._weight, self._start, self._is_rowwise, self.export())


def _state_dtype(weight: KeyedWeight) -> torch.dtype:
    return torch.promote_types(weight.dtype, torch.float32)


def export_state(weight: KeyedWeight, state: Mapping[str, Any]) -> dict[str, Any]:
    """Return a weight's entry in an optimizer's state dict."""
    tensors: dict[str, Tensor] = {}
    with on_stream(weight.device):
        for name, value in state.items():
            if isinstance(value, KeyedState):
                tensors["keys"], tensors[name] = value.export()
    return {**state, **weight.to_saved(tensors)}


def _keys_and_rows(saved: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: value for name, value in saved.items() if isinstance(value, Tensor) and value.dim()}


def check_saved_state(param: Tensor, saved: Mapping[str, Any], is_rowwise: bool) -> None:
    """Refuse an entry of a state dict that `import_state` could not take, or a keyed layer's for another parameter."""
    tensors = _keys_and_rows(saved)
    if tensors and ("keys" in tensors) != isinstance(param, KeyedWeight):
        raise ValueError("only one of the parameter and its saved state is a keyed layer's")
    if not tensors or not isinstance(param, KeyedWeight):
        return
    row_shape = () if is_rowwise else tuple(param.shape[1:])
    for name, rows in param.from_saved(tensors).items():
        if name != "keys" and (rows.shape[1:] != row_shape or not rows.is_floating_point()):
            raise ValueError(
                f"{name} has {rows.dtype} rows of shape {tuple(rows.shape[1:])}, not floats of {row_shape}"
            )


def import_state(weight: KeyedWeight, state: dict[str, Any], starts: Mapping[str, float]) -> None:
    """Undo `export_state`, in place. `starts` has each state's value for a new key."""
    if tensors := _keys_and_rows(state):
        tensors = weight.from_saved(tensors)
        keys = tensors.pop("keys")
        del state["keys"]
        for name, rows in tensors.items():
            state[name] = KeyedState(weight, starts.get(name, 0.0), rows.dim() == 1, Saved(keys, rows))
