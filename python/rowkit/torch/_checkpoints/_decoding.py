"""Finds where each table of a save belongs in a module and its optimizers. Nothing changes until it is finished."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from rowkit.extend import CheckpointPlan, SavedCheckpoint

from .._bridge import CPU
from .._keyed import KeyedState, KeyedWeight
from .._optimizer import Optimizer as OwnOptimizer
from ._model import Model
from ._tables import Table, is_foreign, is_reachable

_NUMPY_SCALARS = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")


def plan(model: Model, optimizers: list[Optimizer], saved: SavedCheckpoint) -> CheckpointPlan:
    if "module" not in saved.description:
        raise ValueError(f"{saved.path}: it holds no module; rowkit.Checkpoints loads it")
    decoder, entries = _Decoder(model, saved), saved.description["optimizers"] if optimizers else []
    steps = [decoder.decode_module()]
    if len(entries) != len(optimizers):
        raise ValueError(f"{saved.path}: the number of saved optimizers is {len(entries)}, not {len(optimizers)}")
    steps += itertools.starmap(decoder.decode_optimizer, zip(optimizers, entries, strict=True))

    def finish() -> None:
        for _, table in decoder.tables:
            table.mark_written()
        for step in steps:
            step()

    tables = [(name, table.borrow(is_lasting=model.holds(table.rows))) for name, table in decoder.tables]
    return CheckpointPlan(tables, finish, "the module")


class _Decoder:
    """Decoding gives the tensors that are yet to be filled, and notes them in `tables`."""

    def __init__(self, model: Model, saved: SavedCheckpoint) -> None:
        self._model, self._saved = model, saved
        self.tables: list[tuple[str, Table]] = []
        self._by_id: dict[int, Table] = {}
        self._by_name: dict[str, Table] = {}
        self._state = model.state()
        self._own_names = set(map(model.name_of, self._state))

    def _name_for(self, saved_name: str) -> str:
        """Version 1 kept the wrappers of a module's parts in their names."""
        return saved_name if saved_name in self._own_names else self._model.name_of(saved_name)

    def _add(self, name: str, rows: Tensor, block: tuple[int, int] | None) -> Tensor:
        if id(rows) not in self._by_id:
            self._by_id[id(rows)] = Table(rows, block)
            self.tables.append((name, self._by_id[id(rows)]))
        self._by_name.setdefault(name, self._by_id[id(rows)])
        return rows

    def _form(self, node: dict[str, Any]) -> tuple[torch.dtype, tuple[Any, ...]]:
        stored, shape = self._saved.form(node["tensor"], node.get("state", ""))
        dtype = getattr(torch, node.get("dtype", stored.name))
        return dtype, shape[:-1] if dtype.is_complex else shape

    def _destination(self, node: dict[str, Any], current: object, param: Tensor | None, is_local: bool) -> Tensor:
        """Return `current` if it has the saved form, or else a new tensor. If it `is_local`, it has `param`'s rows."""
        dtype, shape = self._form(node)
        if None in shape:
            raise ValueError(
                f"{self._saved.path}: {node['tensor']} is keyed in only one of the checkpoint and the module"
            )
        if param is not None and is_local:
            shape = (len(param), *shape[1:])
        if isinstance(current, Tensor) and is_reachable(current) and (current.dtype, current.shape) == (dtype, shape):
            return current
        device = param.device if param is not None and param.is_cuda and shape else CPU
        return torch.empty(shape, dtype=dtype, device=device)

    def _decode(self, node: Any, current: Any = None, param: Tensor | None = None) -> Any:
        """Undo the encoding. An optimizer's state for `param` goes into the tensors of `current` where they fit."""
        match node:
            case {"tensor": str(name)}:
                block = self._model.block_of(param)
                block = block if block and self._form(node)[1][:1] == block[1:] else None
                tensor = self._destination(node, current, param, block is not None)
                return self._add(name, tensor, block)
            case {"sparse": parts, "shape": list(shape)}:
                own = self._decode(parts)
                # It shares the memory of both, so it has their elements once they are filled.
                options = {"is_coalesced": True, "check_invariants": False}
                return torch.sparse_coo_tensor(own["indices"], own["values"], shape, **options)
            case {"numpy": str(name), "value": int(value) | float(value)} if name in _NUMPY_SCALARS:
                return np.dtype(name).type(value)
            case {"tuple": list(items)}:
                return tuple(self._decode(item, None, param) for item in items)
            case {"dict": dict(items)}:
                return {key: self._decode(item, None, param) for key, item in items.items()}
            case list():
                return [self._decode(item, None, param) for item in node]
            case dict():
                raise ValueError(f"{self._saved.path}: {node} is no kind of entry")
        return node

    # ---- The module ----

    def decode_module(self) -> Callable[[], object]:
        """Return the function that gives the module its state dict, so that its hooks and extra state follow."""
        nodes = {self._name_for(key): node for key, node in self._saved.description["module"].items()}
        self._saved.check_names("the module", nodes, self._own_names)
        state, first_names = self._state, dict[int, str]()
        for key, value in list(state.items()):
            name = self._model.name_of(key)
            is_filled = self._model.holds(value) and is_reachable(value)
            if is_filled and nodes[first := first_names.setdefault(id(value), name)] != nodes[name]:
                raise ValueError(f"{self._saved.path}: the module ties {first} and {name}, but they were saved apart")
            state[key] = self._decode_entry(key, nodes[name], value)
            if isinstance(value, KeyedWeight):
                del state[key]
        return functools.partial(self._model.module.load_state_dict, state, strict=False)

    def _decode_entry(self, key: str, node: Any, current: object) -> Any:
        if not isinstance(current, Tensor) or key.endswith("_extra_state"):
            return self._decode(node)
        if isinstance(node, dict) and "tensor" in node and self._model.holds(current) and is_reachable(current):
            dtype = self._form(node)[0]
            # Floats can have the shape of a quantised layer's bytes.
            is_same_kind = dtype.is_floating_point == current.is_floating_point()
            if dtype != current.dtype and (is_foreign(dtype) or is_foreign(current.dtype) or not is_same_kind):
                raise ValueError(f"{self._saved.path}: {key} is {dtype}, and the module's is {current.dtype}")
            return self._add(node["tensor"], current, self._model.block_of(current))
        value = self._decode(node)
        if (shape := tuple(getattr(value, "shape", ()))) != tuple(current.shape) or not isinstance(value, Tensor):
            raise ValueError(
                f"{self._saved.path}: {key} has shape {shape}, and the module's has {tuple(current.shape)}"
            )
        return value

    # ---- Optimizers ----

    def _decode_groups(self, optimizer: Optimizer, entry: dict[str, Any]) -> dict[str, Any]:
        """Return the saved settings, with the optimizer's own names, in its order, in each group."""
        path, kind = self._saved.path, type(optimizer).__name__
        settings: dict[str, Any] = self._decode(entry["settings"])
        groups, group_names = settings["param_groups"], self._model.group_names(optimizer)
        if entry["class"] != kind:
            raise ValueError(f"{path}: the saved optimizer is {entry['class']}, not {kind}")
        if len(groups) != len(group_names):
            raise ValueError(f"{path}: the number of parameter groups is {len(groups)}, not {len(group_names)}")
        for place, (group, names) in enumerate(zip(groups, group_names, strict=True)):
            self._saved.check_names(f"the optimizer's group {place}", map(self._name_for, group["params"]), names)
            group["params"] = names
        if isinstance(optimizer, OwnOptimizer):
            optimizer._check_saved_groups(settings)
        return settings

    def decode_optimizer(self, optimizer: Optimizer, entry: dict[str, Any]) -> Callable[[], object]:
        """Return the function that gives the optimizer a state dict over the tensors that will have been filled."""
        settings, numbers = self._decode_groups(optimizer, entry), itertools.count()
        nodes, states = {self._name_for(name): node["dict"] for name, node in entry["state"].items()}, {}
        for own, group in zip(optimizer.param_groups, settings["param_groups"], strict=True):
            names, group["params"] = group["params"], list(itertools.islice(numbers, len(own["params"])))
            for param, name, number in zip(own["params"], names, group["params"], strict=True):
                if name in nodes:
                    states[number] = {
                        key: self._decode_state(optimizer, group, param, key, node) for key, node in nodes[name].items()
                    }
        return functools.partial(optimizer.load_state_dict, settings | {"state": states})

    def _decode_state(self, optimizer: Optimizer, group: dict[str, Any], param: Tensor, key: str, node: Any) -> Any:
        current = optimizer.state.get(param, {}).get(key)
        if not (isinstance(node, dict) and "state" in node):
            return self._decode(node, current, param)
        table = self._by_name[node["tensor"]]
        state: Tensor | KeyedState
        if isinstance(param, KeyedWeight):
            if not isinstance(optimizer, OwnOptimizer):
                raise ValueError(f"{self._saved.path}: {node['tensor']} is keyed, so its optimizer must be rowkit's")
            start, is_rowwise = optimizer._first_states(group).get(key, 0.0), len(self._form(node)[1]) == 1
            is_fit = isinstance(current, KeyedState) and current.is_like(start, is_rowwise)
            state = current if is_fit else KeyedState(param, start, is_rowwise)
        else:
            state = self._destination(node, current, param, table.block is not None)
        table.states[node["state"]] = state
        return state
