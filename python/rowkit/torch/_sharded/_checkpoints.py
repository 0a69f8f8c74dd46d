"""Saves a module with sharded tables, and its optimizers, and loads them on any number of ranks."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .._keyed import ENTRIES, KeyedWeight, keyed_weights
from ._folder import Reader, Rows, Writer
from ._ranks import Ranks
from ._table import ShardedTable, sharded_layers, sharded_tables

Optimizers: TypeAlias = Optimizer | Sequence[Optimizer] | None


def save_sharded(folder: str | os.PathLike[str], module: torch.nn.Module, optimizer: Optimizers = None) -> None:
    """Writes `module`, and an optimizer or a list of them, to a `folder` that all ranks share. Every rank must call it.

    Each rank writes its own rows, and rank 0 everything else. A checkpoint that is already there stays loadable until
    the new one is complete. An error on any rank is raised on all.
    """
    model = _Model(module)
    writer = Writer(model.ranks)
    with model.ranks.together():
        folder = Path(folder)
        for name, table in model.tables.items():
            writer.add_table(name, table.num_embeddings, table.embedding_dim)
        state = {key: writer.encode(value, f"module/{key}", model.table(key)) for key, value in model.state().items()}
        optimizers = [
            _encode_optimizer(writer, model, each, f"optimizers/{place}")
            for place, each in enumerate(_listed(optimizer))
        ]
    writer.commit(folder, {"module": state, "optimizers": optimizers})


def load_sharded(folder: str | os.PathLike[str], module: torch.nn.Module, optimizer: Optimizers = None) -> None:
    """Loads, in place, what `save_sharded` wrote on any number of ranks. Every rank must call it.

    A checkpoint that is damaged or does not fit is a `ValueError` on every rank, and nothing has then been changed.
    """
    model = _Model(module)
    with model.ranks.together():
        reader = Reader(Path(folder), model.ranks)
        optimizers = _listed(optimizer)
        current = model.state()
        with reader.checking():
            state = _read_module(reader, model, current)
            optimizer_states = _read_optimizers(reader, model, optimizers)
            reader.verify()
    with model.ranks.together():
        for name, table in model.tables.items():
            state[name] = state[name].read(table.weight)
        # A module's own state dict carries the versions by which its layers tell old keys from new.
        complete = model.module.state_dict(keep_vars=True)
        complete.update(state)
        model.module.load_state_dict(complete)
        for each, optimizer_state in zip(optimizers, optimizer_states, strict=True):
            _load_optimizer(each, optimizer_state)


class _Model:
    """A module without its wrappers, seen by the names that a checkpoint uses."""

    def __init__(self, module: torch.nn.Module) -> None:
        while isinstance(module, DistributedDataParallel) or hasattr(module, "_orig_mod"):
            module = module.get_submodule("_orig_mod" if hasattr(module, "_orig_mod") else "module")
        self.module = module
        self.tables: dict[str, ShardedTable] = {f"{key}weight": layer for key, layer in sharded_tables(module).items()}
        keyed = keyed_weights(module)
        # By the name of each keyed layer's parameter, and by those of its entries in the state dict.
        self.keyed: dict[str, KeyedWeight] = {
            prefix + name: weight for prefix, weight in keyed.items() for name in ("weight", *ENTRIES)
        }
        groups = {layer._ranks.group: layer._ranks for layer in sharded_layers(module).values()}
        if len(groups) > 1:
            raise ValueError(
                "the sharded layers are on different process groups; give each group's a folder of its own"
            )
        self.ranks = next(iter(groups.values())) if groups else Ranks()

    def table(self, key: str) -> str | None:
        return key if key in self.tables else None

    def state(self) -> dict[str, Any]:
        """The state dict, with each table's own parameter."""
        for name, table in self.tables.items():
            if table.weight.is_meta:
                raise ValueError(f"{name} is on the meta device; give it memory with to_empty first")
        return dict(self.module.state_dict(keep_vars=True))

    def group_names(self, optimizer: Optimizer) -> list[list[str]]:
        """The names of the parameters in each of an optimizer's groups."""
        names = {id(parameter): name for name, parameter in self.module.named_parameters()}
        if any(id(parameter) not in names for group in optimizer.param_groups for parameter in group["params"]):
            raise ValueError("the optimizer has a parameter that is not in the module")
        return [[names[id(parameter)] for parameter in group["params"]] for group in optimizer.param_groups]


def _listed(optimizer: Optimizers) -> list[Optimizer]:
    return [] if optimizer is None else [optimizer] if isinstance(optimizer, Optimizer) else list(optimizer)


def _encode_optimizer(writer: Writer, model: _Model, optimizer: Optimizer, key: str) -> dict[str, Any]:
    """The manifest's entry for an optimizer, in which parameters have names and not numbers."""
    settings, groups = dict(optimizer.state_dict()), []
    names: dict[int, str] = {}
    for group, group_names in zip(settings["param_groups"], model.group_names(optimizer), strict=True):
        names.update(zip(group["params"], group_names, strict=True))
        groups.append({**group, "params": group_names})
    state = {names[number]: values for number, values in settings.pop("state").items()}
    return {
        "class": type(optimizer).__name__,
        "settings": writer.encode({**settings, "param_groups": groups}, f"{key}/settings"),
        "state": {name: writer.encode(values, f"{key}/{name}", model.table(name)) for name, values in state.items()},
    }


def _check_names(reader: Reader, owner: str, saved: Iterable[str], wanted: Iterable[str]) -> None:
    if missing := sorted(set(wanted) - set(saved)):
        raise ValueError(f"{reader.path}: {owner} has {', '.join(missing)}, which the checkpoint lacks")
    if extra := sorted(set(saved) - set(wanted)):
        raise ValueError(f"{reader.path}: the checkpoint has {', '.join(extra)}, which {owner} lacks")


def _read_module(reader: Reader, model: _Model, current: dict[str, Any]) -> dict[str, Any]:
    state = {key: reader.decode(node, model.keyed.get(key)) for key, node in reader.manifest["module"].items()}
    _check_names(reader, "the module", state, current)
    for key, value in state.items():
        table = model.tables.get(key)
        if isinstance(value, Rows) != (table is not None):
            raise ValueError(f"{reader.path}: {key} is sharded in only one of the checkpoint and the module")
        if table is not None:
            saved: object = (value.num_rows, *value.pieces[0].shape[1:])
            wanted: object = (table.num_embeddings, table.embedding_dim)
        elif key in model.keyed:
            saved, wanted = ("keys", *value.shape[1:]), ("keys", *current[key].shape[1:])
        elif isinstance(current[key], torch.Tensor) and not key.endswith("_extra_state"):
            saved, wanted = tuple(getattr(value, "shape", ())), tuple(current[key].shape)
        else:
            continue
        if saved != wanted:
            raise ValueError(f"{reader.path}: {key} has shape {saved}, and the module's has {wanted}")
    return state


def _read_optimizers(reader: Reader, model: _Model, optimizers: list[Optimizer]) -> list[dict[str, Any]]:
    if not optimizers:
        return []
    saved = reader.manifest["optimizers"]
    if len(saved) != len(optimizers):
        raise ValueError(f"{reader.path}: the number of saved optimizers is {len(saved)}, not {len(optimizers)}")
    return [_read_optimizer(reader, model, *pair) for pair in zip(optimizers, saved, strict=True)]


def _read_optimizer(reader: Reader, model: _Model, optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """A state dict for `optimizer`, with its parameters numbered in order, and `Rows` that are yet to be read."""
    settings, group_names = reader.decode(saved["settings"]), model.group_names(optimizer)
    groups = settings["param_groups"]
    if saved["class"] != type(optimizer).__name__:
        raise ValueError(f"{reader.path}: the saved optimizer is {saved['class']}, not {type(optimizer).__name__}")
    if len(groups) != len(group_names):
        raise ValueError(f"{reader.path}: the number of parameter groups is {len(groups)}, not {len(group_names)}")
    numbers = {name: number for number, name in enumerate(itertools.chain(*group_names))}
    for place, (group, names) in enumerate(zip(groups, group_names, strict=True)):
        _check_names(reader, f"the optimizer's group {place}", group["params"], names)
        group["params"] = [numbers[name] for name in names]
    state = {numbers[name]: reader.decode(node, model.keyed.get(name)) for name, node in saved["state"].items()}
    return {**settings, "state": state}


def _load_optimizer(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state = {
        number: _filled(values, optimizer.state.get(parameters[number])) for number, values in saved["state"].items()
    }
    optimizer.load_state_dict({**saved, "state": state})


def _filled(value: Any, current: Any = None) -> Any:
    """`value` with its `Rows` read, into the matching tensors of `current` where they fit."""
    match value:
        case Rows():
            return value.read(current)
        case dict():
            return {name: _filled(item, (current or {}).get(name)) for name, item in value.items()}
        case list() | tuple():
            return type(value)(map(_filled, value))
    return value
