"""`load`. It first makes every check and allocation, which yields a list of changes, and only then makes those."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

import rowkit as rk
from rowkit import extend

from .._bridge import CPU, dtype_name, to_torch
from .._keyed import KeyedWeight
from .._keyed_layers import live_state_dict
from .._layers import QuantizedLayer, convert, has_plain_forward, set_floats, set_packed
from . import _sources
from ._slots import Holder, Slot, check_is_whole, holders_of, slots_of
from ._sources import Source, dtype_of, read_whole

_Module = TypeVar("_Module", bound=nn.Module)
_Change: TypeAlias = Callable[[], object]

# The storages that lie in files. A later load must not write into one, or the table would still depend on the old file.
_mapped: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def load(module: _Module, path: str | os.PathLike[str], *, mmap: bool = False) -> _Module:
    """Load a safetensors file, or the shards of an index, into `module`, in place, and return `module`.

    Each embedding layer takes the form of its table in the file, plain or quantised. With `mmap`, the tables stay in
    the file. What is on the meta device comes to the CPU. A damaged file or a misfit is a `ValueError`, and loads
    nothing.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rk.save(f"{folder}/words.safetensors", {"weight": rk.quantize([[0.0, 15.0], [3.0, 3.0]], bits=4)})
    ...     words = load(nn.Embedding(2, 2, device="meta"), f"{folder}/words.safetensors", mmap=True)
    >>> words.bits, words(torch.tensor([0])).tolist()
    (4, [[0.0, 15.0]])
    """
    check_is_whole("load", module, "use load_sharded, or give load_state_dict the whole tables")
    slots = slots_of("load", module)
    _check_meta_buffers(module, slots)
    on_cpu = [slot for slot in slots if _device_for(slot) == CPU]
    to_map = {holder.name for slot in on_cpu for holder in slot.holders if mmap and holder.is_table}
    sources = _sources.read_sources(path, slots, to_map)
    others: dict[str, Tensor] = {}
    try:
        # Tensors that are made in inference mode could never be trained or loaded into outside it.
        with torch.inference_mode(False):
            changes = list(_plan(slots, sources, to_map, others))
    except ValueError as error:
        raise ValueError(f"{os.fsdecode(path)}: {error}") from None
    for change in changes:
        change()
    _finish(module, others)
    return module


def _check_meta_buffers(module: nn.Module, slots: Sequence[Slot]) -> None:
    saved = {id(slot.value) for slot in slots}
    for key, (holder, *_) in holders_of(module).items():
        if key not in saved and getattr(holder.layer, holder.attribute).is_meta:
            raise ValueError(
                f"load: {holder.name} is on the meta device and not in the state dict; give it values first"
            )


def _device_for(slot: Slot) -> torch.device:
    return CPU if slot.value.is_meta else slot.value.device


def _finish(module: nn.Module, others: Mapping[str, Tensor]) -> None:
    """Let PyTorch run the module's hooks, and load `others`. It copies nothing from a tensor to itself."""
    state = live_state_dict(module)
    tables = {id(layer.weight) for layer in module.modules() if isinstance(layer, QuantizedLayer)}
    for key, value in list(state.items()):
        if isinstance(value, KeyedWeight) or id(value) in tables:
            del state[key]
    state.update(others)
    module.load_state_dict(state, strict=False)


# ---- Planning ----


def _plan(
    slots: Sequence[Slot], sources: dict[str, Any], to_map: set[str], others: dict[str, Tensor]
) -> Iterator[_Change]:
    """Yield the changes. `others` gets, by their keys in the state dict, what only its own layer can load."""
    _sources.join_keyed_entries(sources, slots)
    _sources.check_names(sources, slots)
    found = [
        {name: _sources.fitted(name, sources[name], slot) for name in slot.names.values() if name in sources}
        for slot in slots
    ]
    for slot, own in zip(slots, found, strict=True):
        if isinstance(slot.value, KeyedWeight):
            yield _plan_keyed(slot.value, *_choose(own), slot.name in to_map)
        elif slot.holders and not nn.parameter.is_lazy(slot.value):
            yield from _plan_tensor(slot, own, slot.name in to_map)
        else:
            source = _choose(own)[1]
            others |= dict.fromkeys(slot.names, read_whole(source, dtype_of(source), CPU))


def _choose(sources: Mapping[str, Source]) -> tuple[str, Any]:
    """Return the name and the source for one tensor. Floats are preferred, and those of one kind must agree."""
    floats = {name: source for name, source in sources.items() if not getattr(source, "bits", None)}
    (name, source), *rest = (floats or sources).items()
    for other_name, other in rest:
        if not _sources.are_equal(source, other):
            raise ValueError(f"{name} and {other_name} differ, but the module ties them")
    return name, source


def _check_mapped_dtype(name: str, source: Source, dtype: torch.dtype) -> None:
    if dtype_of(source) is not dtype:
        raise ValueError(
            f"{name} is {dtype_name(dtype_of(source))}, so it cannot be mapped into a layer of {dtype_name(dtype)}; "
            "give the layer that dtype, or load without mmap"
        )


def _plan_keyed(weight: KeyedWeight, name: str, table: rk.KeyedTable, is_mapped: bool) -> _Change:
    if not is_mapped:
        table = weight.copy_table(table, weight.dtype, weight.device)
    elif not table.bits:
        _check_mapped_dtype(name, table, weight.dtype)
    return functools.partial(_set_keyed, weight, weight.plan_replacing(table))


def _plan_tensor(slot: Slot, sources: Mapping[str, Source], is_mapped: bool) -> Iterator[_Change]:
    """A layer that can read a quantised table gets it as it is. The slot's other holders share one tensor of floats."""
    first, packed, rest = next(iter(sources)), dict[str, Tensor](), list[Holder]()
    for holder in slot.holders:
        name = holder.name if holder.name in sources else first
        source, layer = sources[name], holder.layer
        if (
            isinstance(source, rk.QuantizedTable)
            and holder.is_table
            and has_plain_forward(layer)
            and layer.max_norm is None
        ):
            if name not in packed:
                rows = extend.packed_rows(source)
                packed[name] = _map(rows) if is_mapped else read_whole(rows, torch.uint8, _device_for(slot))
            yield functools.partial(set_packed, layer, packed[name], source.bits)
        else:
            rest.append(holder)
    if rest:
        own = {holder.name: sources[holder.name] for holder in rest if holder.name in sources}
        yield from _plan_floats(
            slot, rest, *_choose(own or sources), is_mapped and any(holder.is_table for holder in rest)
        )


def _plan_floats(slot: Slot, holders: list[Holder], name: str, source: Any, is_mapped: bool) -> Iterator[_Change]:
    old, (_, dtype) = slot.value, _sources.float_form(slot)
    can_stay = not old.is_meta and not old.is_inference() and old.dtype is dtype
    if is_mapped and isinstance(source, rk.Tensor):
        _check_mapped_dtype(name, source, dtype)
        new = _map(source)
    elif can_stay and old.untyped_storage() not in _mapped:
        yield functools.partial(_sources.fill, old, source)
        return
    else:
        new = read_whole(source, dtype, _device_for(slot))
    if can_stay:
        yield functools.partial(_set_data, old, new)
    else:
        is_parameter = isinstance(old, nn.Parameter) or old.dtype is not dtype
        new = nn.Parameter(new, old.requires_grad) if is_parameter else new
        yield from (functools.partial(_set_tensor, holder, new) for holder in holders)
    if is_mapped:
        # rowkit's layers ask for a batch's rows together, and notice a file that has been overwritten.
        yield from (functools.partial(convert, holder.layer) for holder in holders if holder.is_table)


def _map(source: rk.Tensor) -> Tensor:
    tensor = to_torch(source)
    _mapped.add(tensor.untyped_storage())
    return tensor


# ---- Changes ----


def _set_keyed(weight: KeyedWeight, replace: _Change) -> None:
    replace()
    for state in weight.states:
        state.settle()


def _set_data(old: Tensor, new: Tensor) -> None:
    """Keep the very parameter, which optimizers and wrappers hold."""
    old.data = new
    torch.autograd.graph.increment_version(old)


def _set_tensor(holder: Holder, new: Tensor) -> None:
    layer = holder.layer
    if holder.is_table and isinstance(layer, QuantizedLayer):
        set_floats(layer, new)
    else:
        (layer._parameters if holder.attribute in layer._parameters else layer._buffers)[holder.attribute] = new
