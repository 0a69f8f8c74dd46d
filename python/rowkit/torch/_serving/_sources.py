"""What a file has for each tensor of a module, and the checks that it fits."""

import os
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

import rowkit as rk
from rowkit import extend

from .._bridge import dtype_name, to_torch
from .._keyed import ENTRIES, KeyedWeight
from .._layers import QuantizedLayer
from .._quantized import PIECE_SIZE, bits_of
from .._wrappers import without_wrappers
from ._slots import Slot

Source: TypeAlias = rk.Tensor | rk.QuantizedTable | rk.KeyedTable


def read_sources(path: str | os.PathLike[str], slots: Sequence[Slot], unchecked: Collection[str]) -> dict[str, Any]:
    """Map the file, and return its contents by the slots' names. All but those in `unchecked` have been checked."""
    names = {name for slot in slots for name in slot.names.values()}
    keyed = [slot for slot in slots if isinstance(slot.value, KeyedWeight)]
    names |= {_entry_name(name, entry) for slot in keyed for name in slot.names.values() for entry in ENTRIES}

    def name_for(key: str) -> str:
        """A file may hold the state dict of a wrapped module."""
        bare = without_wrappers(key)
        return next((name for name in (bare, bare.removeprefix("module.")) if name in names), key)

    contents = extend.load_mapped(path, lambda key: name_for(key) not in unchecked)
    sources = {name_for(key): source for key, source in contents.items()}
    # If two keys would get one name, one of them is too many, and the check of names reports it.
    return sources if len(sources) == len(contents) else contents


def _entry_name(name: str, entry: str) -> str:
    return name.removesuffix("weight") + entry


def join_keyed_entries(sources: dict[str, Any], slots: Sequence[Slot]) -> None:
    """Turn the entries that a keyed layer has in a state dict into one table, with the layer's options."""
    for name, weight in ((name, slot.value) for slot in slots for name in slot.names.values()):
        if isinstance(weight, KeyedWeight) and name not in sources and _entry_name(name, "keys") in sources:
            found = {entry: sources.pop(key) for entry in ENTRIES if (key := _entry_name(name, entry)) in sources}
            sources[name] = rk.KeyedTable(weight.shape[1], **weight.table.options, folder=weight.table.folder)
            try:
                sources[name].load_state_dict(found)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name}: {error}") from None


def check_names(sources: Mapping[str, Source], slots: Sequence[Slot]) -> None:
    """A tied tensor needs only one of its names."""
    known = {name for slot in slots for name in slot.names.values()}
    lacking = [slot.name for slot in slots if not any(name in sources for name in slot.names.values())]
    extra = [name for name in sources if name not in known]
    problems = [f"the module has {reprlib.repr(lacking)}, which the file lacks"] if lacking else []
    problems += [f"the file has {reprlib.repr(extra)}, which the module lacks"] if extra else []
    if problems:
        raise ValueError("; ".join(problems))


def float_form(slot: Slot) -> tuple[tuple[int, ...], torch.dtype]:
    """The slot's shape and dtype, which for packed rows are those of the table that they stand for."""
    for holder in slot.holders:
        if holder.is_table and isinstance(holder.layer, QuantizedLayer):
            return (len(slot.value), holder.layer.embedding_dim), holder.layer.dtype
    return tuple(slot.value.shape), slot.value.dtype


def fitted(name: str, source: Source, slot: Slot) -> Source:
    """Return `source`, or the table that it stands for if it is a quantised layer's entry in a state dict."""
    if isinstance(source, rk.KeyedTable) != isinstance(slot.value, KeyedWeight):
        raise ValueError(f"{name} is a keyed table in only one of the file and the module")
    if isinstance(source, rk.KeyedTable):
        if source.width != slot.value.shape[1]:
            raise ValueError(f"{name} has the width {source.width}, but the module's has {slot.value.shape[1]}")
        return source
    if nn.parameter.is_lazy(slot.value) or name.endswith("_extra_state"):
        return source
    shape, dtype = float_form(slot)
    is_table = any(holder.is_table for holder in slot.holders) and dtype.is_floating_point
    is_bytes = isinstance(source, rk.Tensor) and source.dtype is rk.uint8 and source.ndim == 2
    if is_table and is_bytes and isinstance(source, rk.Tensor) and (bits := bits_of(source.shape[1], shape[1])):
        source = extend.from_packed(source, bits, shape[1])
    if source.shape != shape:
        raise ValueError(f"{name} has the shape {source.shape}, but the module's has {shape}")
    if dtype_of(source).is_floating_point != dtype.is_floating_point:
        raise ValueError(f"{name} is {dtype_name(dtype_of(source))}, but the module's is {dtype_name(dtype)}")
    return source


def dtype_of(source: Source) -> torch.dtype:
    return torch.float32 if isinstance(source, rk.QuantizedTable) else getattr(torch, source.dtype.name)


def _pieces(source: rk.Tensor | rk.QuantizedTable) -> list[Any]:
    """Indices that cut it along its first axis."""
    if not source.shape:
        return [...]
    step = max(PIECE_SIZE // max(torch.Size(source.shape[1:]).numel(), 1), 1)
    return [slice(first, first + step) for first in range(0, len(source), step)]


def _read(source: rk.Tensor | rk.QuantizedTable, piece: Any) -> Tensor:
    """rowkit reads the mapping, because PyTorch would crash if the file had been truncated."""
    if isinstance(source, rk.Tensor):
        return to_torch(source[piece].copy())
    return to_torch(extend.from_packed(extend.packed_rows(source)[piece], source.bits, source.shape[1]).dequantize())


def fill(target: Tensor, source: rk.Tensor | rk.QuantizedTable) -> Tensor:
    """Copy or dequantise `source` into `target`, a piece at a time, and return `target`."""
    for piece in _pieces(source):
        target.detach()[piece].copy_(_read(source, piece))
    return target


def read_whole(source: rk.Tensor | rk.QuantizedTable, dtype: torch.dtype, device: torch.device) -> Tensor:
    return fill(torch.empty(source.shape, dtype=dtype, device=device), source)


def are_equal(a: Any, b: Any) -> bool:
    """Whether two sources of one kind and shape have the same values."""
    if isinstance(a, rk.KeyedTable):
        ours, theirs = a.state_dict(), b.state_dict()
        return len(a) == len(b) and are_equal(ours["keys"], theirs["keys"]) and are_equal(ours["rows"], theirs["rows"])
    pairs = ((_read(a, piece), _read(b, piece)) for piece in _pieces(a))
    return all(((x == y) | ((x != x) & (y != y))).all() for x, y in pairs)
