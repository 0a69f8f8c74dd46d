"""Turns a module and its optimizers into tables, and a description in JSON of how those fit together."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from rowkit.extend import CheckpointTable

from .._bridge import dtype_name
from .._keyed import KeyedState, KeyedWeight
from .._optimizer import Optimizer as OwnOptimizer
from .._sharded._weight import is_dtensor
from ._model import Model
from ._tables import Table, is_foreign


def encode(model: Model, optimizers: list[Optimizer]) -> tuple[dict[str, CheckpointTable], dict[str, Any]]:
    encoder = _Encoder(model)
    module = {
        model.name_of(key): encoder.encode(value, f"module/{model.name_of(key)}", model.block_of(value))
        for key, value in model.state().items()
    }
    entries = [encoder.encode_optimizer(optimizer, place) for place, optimizer in enumerate(optimizers)]
    return {name: table.borrow() for name, table in encoder.tables.items()}, {"module": module, "optimizers": entries}


def _with_dtype(node: dict[str, Any], tensor: Tensor) -> dict[str, Any]:
    return node | {"dtype": dtype_name(tensor.dtype)} if is_foreign(tensor.dtype) else node


def _further_settings(optimizer: Optimizer) -> dict[str, Any]:
    """Return what a class adds to its state dict. That may copy the state, so others are not asked for one."""
    if type(optimizer).state_dict in (Optimizer.state_dict, OwnOptimizer.state_dict):
        return {}
    return {key: value for key, value in optimizer.state_dict().items() if key not in ("state", "param_groups")}


class _Encoder:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.tables: dict[str, Table] = {}
        # By id, so that a tied weight is stored once. `tables` keeps the ids from being reused.
        self._names: dict[int, str] = {}

    def encode(self, value: object, name: str, block: tuple[int, int] | None = None) -> Any:
        """Return the entry for `value`. With `block`, a tensor that has axes is this rank's rows of a table."""
        match value:
            case Tensor() if is_dtensor(value):
                raise TypeError(f"cannot save {name}, a DTensor; use torch.distributed.checkpoint")
            case Tensor() if value.is_sparse and block is None:
                coalesced = value.detach().coalesce()
                parts = {"indices": coalesced.indices(), "values": coalesced.values()}
                return {"sparse": self.encode(parts, name), "shape": list(value.shape)}
            case Tensor() if (value.layout is torch.strided or value.is_sparse) and not value.is_quantized:
                if id(value) not in self._names:
                    self._names[id(value)], self.tables[name] = name, Table(value, block if value.dim() else None)
                return _with_dtype({"tensor": self._names[id(value)]}, value)
            case np.generic() if value.dtype.kind in "biuf" and value.itemsize <= 8:
                return {"numpy": value.dtype.name, "value": value.item()}
            case None | bool() | int() | float() | str():
                return value
            case list() | tuple():
                items = [self.encode(item, f"{name}/{place}", block) for place, item in enumerate(value)]
                return items if isinstance(value, list) else {"tuple": items}
            case dict() if all(isinstance(key, str) for key in value):
                return {"dict": {key: self.encode(item, f"{name}/{key}", block) for key, item in value.items()}}
        kind = f"{value.dtype} tensor of {value.layout}" if isinstance(value, Tensor) else type(value).__name__
        raise TypeError(f"cannot save {name}, a {kind}")

    def encode_optimizer(self, optimizer: Optimizer, place: int) -> dict[str, Any]:
        """Return an optimizer's entry, in which parameters have names and not numbers."""
        names = self._model.group_names(optimizer)
        groups = [group | {"params": own} for group, own in zip(optimizer.param_groups, names, strict=True)]
        settings = _further_settings(optimizer) | {"param_groups": groups}
        params = (param for group in optimizer.param_groups for param in group["params"])
        states = {
            name: {"dict": {key: self._encode_state(param, name, place, key, value) for key, value in state.items()}}
            for param, name in zip(params, itertools.chain(*names), strict=True)
            if (state := optimizer.state.get(param))
        }
        entry = self.encode(settings, f"optimizers/{place}/settings")
        return {"class": type(optimizer).__name__, "settings": entry, "state": states}

    def _encode_state(self, param: Tensor, param_name: str, place: int, key: str, value: object) -> Any:
        """A state with a row for each of its parameter's joins that table, so that one index serves both."""
        if not isinstance(key, str):
            raise TypeError(f"cannot save the optimizer's state of {param_name}, whose key {key!r} is not a string")
        table_name, block = self._names.get(id(param)), self._model.block_of(param)
        if isinstance(param, KeyedWeight):
            joins = isinstance(value, KeyedState)
        else:
            has_rows = isinstance(value, Tensor) and value.dim() > 0 and not is_dtensor(value)
            joins = has_rows and (block is not None or value.shape[:1] == param.shape[:1])  # type: ignore[attr-defined]
        if table_name is None or not joins:
            return self.encode(value, f"optimizers/{place}/{param_name}/{key}", block)
        self.tables[table_name].states[f"{place}.{key}"] = value
        node = {"tensor": table_name, "state": f"{place}.{key}"}
        return _with_dtype(node, value) if isinstance(value, Tensor) else node
