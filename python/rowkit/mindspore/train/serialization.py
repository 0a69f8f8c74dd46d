"""Saves Parameters to ``.ckpt`` files, and loads them into networks."""

import functools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rowkit as rk
from rowkit.extend import replacing

from .. import _checks, _dtypes
from .._errors import not_provided
from ..common import Parameter, Tensor
from ..experimental import MapParameter
from ..nn import Cell, Optimizer
from . import _ckpt

__all__ = ["load_checkpoint", "load_param_into_net", "save_checkpoint"]

_Path = str | os.PathLike[str]
_Prefixes = str | Sequence[str] | None
_Loaded = Parameter | str | _ckpt.MapEntry
_Choice = Callable[[str], bool] | None

_SUFFIX = ".ckpt"
# An optimizer's options are saved as a string, under the name of its global_step with this suffix.
_OPTIONS_SUFFIX = ".rowkit_options"
_CONVERTIBLE = (_dtypes.FLOATS, (rk.int8, rk.int16, rk.int32, rk.int64))


def save_checkpoint(
    save_obj: Cell | list[Any] | dict[str, Any],
    ckpt_file_name: _Path,
    integrated_save: bool = True,
    async_save: bool | str = False,
    append_dict: dict[str, Any] | None = None,
    enc_key: bytes | None = None,
    enc_mode: str = "AES-GCM",
    choice_func: _Choice = None,
    crc_check: bool | None = None,
    format: str = "ckpt",
    **kwargs: Any,
) -> None:
    """Save the entries whose names ``choice_func`` accepts, and the numbers, strings and Tensors of ``append_dict``.

    ``save_obj`` is a Cell, a dict by name, or a list of Parameters or of ``{"name": …, "data": …}``. The file's name
    gets ``.ckpt`` if it lacks that. A save that fails leaves an earlier file whole, and every save has finished when
    the call returns, whatever ``async_save`` says. It fails if another thread changes one of the tensors meanwhile.

    By default the file gets a CRC, and a mark that shows if the CRC is cut off. With ``crc_check`` True or False it has
    exactly the bytes that MindSpore would write.
    """
    owner = "save_checkpoint"
    path = _path(owner, ckpt_file_name)
    _checks.flag(owner, "integrated_save", integrated_save)
    if crc_check is not None:
        _checks.flag(owner, "crc_check", crc_check)
    _refuse_options(owner, format, enc_key=enc_key is not None, **kwargs)
    entries: dict[str, _ckpt.Entry] = {}
    sources: dict[str, object] = {}
    for name, value in _named_values(save_obj):
        if choice_func is None or choice_func(name):
            if sources.setdefault(name, value) is not value:
                raise ValueError(f"{owner}: two entries are named {name!r}")
            entries[name] = _entry(name, value)
            if isinstance(value, Parameter) and value._optimizer_options:
                entries[name + _OPTIONS_SUFFIX] = value._optimizer_options
    if not isinstance(append_dict, dict | None):
        raise TypeError(f"{owner}: append_dict must be a dict, not {type(append_dict).__name__}")
    for name, value in (append_dict or {}).items():
        entries[name] = _entry(name, Tensor(value) if isinstance(value, int | float) else value)
    if os.path.isdir(path):
        raise IsADirectoryError(f"{owner}: {path} is a directory")
    with replacing(path if path.endswith(_SUFFIX) else path + _SUFFIX) as file:
        _ckpt.write(file, entries, with_crc=crc_check is not False, announces_crc=crc_check is None)


def load_checkpoint(
    ckpt_file_name: _Path,
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: _Prefixes = None,
    dec_key: bytes | None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: _Prefixes = None,
    choice_func: _Choice = None,
    crc_check: bool = False,
    remove_redundancy: bool = False,
    format: str = "ckpt",
) -> dict[str, _Loaded]:
    """Return a file's Parameters and strings by name, and load them into ``net`` if that is given.

    A MapParameter is a list of three arrays: its keys, rows and statuses.

    A name must start with ``specify_prefix`` and not with ``filter_prefix``; ``choice_func`` decides if neither is
    given. A missing or damaged file is a ``ValueError``. A CRC is always checked, and ``crc_check`` warns of a file
    that has none.
    """
    owner = "load_checkpoint"
    path = _path(owner, ckpt_file_name)
    _checks.flag(owner, "crc_check", crc_check)
    _refuse_options(owner, format, dec_key=dec_key is not None, remove_redundancy=remove_redundancy)
    kept, dropped = _prefixes("specify_prefix", specify_prefix), _prefixes("filter_prefix", filter_prefix)

    def is_wanted(name: str) -> bool:
        name = name.removesuffix(_OPTIONS_SUFFIX)
        if kept or dropped:
            return name.startswith(kept or "") and not name.startswith(dropped)
        return choice_func is None or choice_func(name)

    try:
        if not path.endswith(_SUFFIX):
            raise ValueError(f"its name does not end with {_SUFFIX}")
        with open(path, "rb") as file:
            reader = _ckpt.Reader(file)
            loaded: dict[str, _Loaded] = {
                name: Parameter._holding(entry, name) if isinstance(entry, rk.Tensor) else entry
                for name, entry in reader.entries(is_wanted)
            }
    except (OSError, ValueError) as error:
        raise ValueError(f"{owner}: cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    _attach_options(loaded)
    if not loaded:
        raise ValueError(f"{owner}: the prefixes or choice_func leave nothing of {path}")
    if crc_check and reader.crc is None:
        warnings.warn(f"{owner}: {path} has no CRC to check", RuntimeWarning, stacklevel=2)
    if net is not None:
        load_param_into_net(net, loaded, strict_load)
    return loaded


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, _Loaded], strict_load: bool = False, remove_redundancy: bool = False
) -> tuple[list[str], list[str]]:
    """Copy values into the Parameters of the same names, and return ``(param_not_load, ckpt_not_load)``.

    These are the names of the Parameters that got no value, of which it also warns, and the keys that name no
    Parameter exactly. Without ``strict_load``, keys may have a prefix that the Parameters lack, and floats and signed
    integers may have another width. Any other mismatch is a ``RuntimeError``, and then nothing has changed.
    An optimizer also takes the options that rowkit saved with its state.
    """
    owner = "load_param_into_net"
    if not isinstance(net, Cell):
        raise TypeError(f"{owner}: net must be a Cell, not {type(net).__name__}")
    if not isinstance(parameter_dict, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Parameter | str | list) for key, value in parameter_dict.items()
    ):
        raise TypeError(f"{owner}: parameter_dict must be a dict of Parameters, strings or a MapParameter's arrays")
    _checks.flag(owner, "strict_load", strict_load)
    _refuse_options(owner, remove_redundancy=remove_redundancy)
    saved: dict[str, Any] = {key: value for key, value in parameter_dict.items() if not isinstance(value, str)}
    parameters = list(net.get_parameters())
    keys = _match([parameter.name for parameter in parameters], saved, strict_load)
    # Loading a MapParameter resets its optimizer state, so the states come last.
    found = sorted(
        (each for each in parameters if each.name in keys), key=lambda each: getattr(each, "_is_state", False)
    )
    loads = [_prepare_load(saved[keys[each.name]], each, strict_load) for each in found]
    restores = [
        cell._prepare_to_restore(options)
        for _, cell in net.cells_and_names()
        if isinstance(cell, Optimizer) and cell._kind and cell.global_step.name in keys
        if (options := saved[keys[cell.global_step.name]]._optimizer_options)
    ]
    for apply in (*restores, *loads):
        apply()
    missing = [parameter.name for parameter in parameters if parameter.name not in keys]
    if missing:
        warnings.warn(f"{owner}: there are no values for {missing}", RuntimeWarning, stacklevel=2)
    return missing, [key for key in parameter_dict if keys.get(key) != key]


def _attach_options(loaded: dict[str, _Loaded]) -> None:
    """Move each optimizer's options to its global_step, so that they follow it through a program's renaming."""
    for name, text in list(loaded.items()):
        step = loaded.get(name.removesuffix(_OPTIONS_SUFFIX))
        if isinstance(text, str) and isinstance(step, Parameter):
            step._optimizer_options = text
            del loaded[name]


def _path(owner: str, name: object) -> str:
    if not isinstance(name, str | os.PathLike):
        raise TypeError(f"{owner}: ckpt_file_name must be a string or a path, not {type(name).__name__}")
    return os.fsdecode(name)


def _refuse_options(owner: str, format: str = "ckpt", **options: object) -> None:
    if _checks.choice(owner, "format", format, ("ckpt", "safetensors")) != "ckpt":
        raise NotImplementedError(f"{not_provided(f'{owner} with safetensors')}; rowkit.save and rowkit.load use it")
    for name, is_used in options.items():
        if is_used:
            raise NotImplementedError(not_provided(f"{owner} with {name}"))


def _prefixes(name: str, given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    prefixes = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(prefix, str) for prefix in prefixes):
        raise TypeError(f"load_checkpoint: {name} must be a string, or a list or tuple of strings")
    if not prefixes or "" in prefixes:
        raise ValueError(f"load_checkpoint: {name} must not be empty or hold an empty string")
    return prefixes


def _named_values(save_obj: object) -> Iterator[tuple[str, object]]:
    if isinstance(save_obj, dict):
        yield from save_obj.items()
        return
    if not isinstance(save_obj, Cell | list):
        raise TypeError(f"save_checkpoint: save_obj must be a Cell, a list or a dict, not {type(save_obj).__name__}")
    for item in save_obj.get_parameters() if isinstance(save_obj, Cell) else save_obj:
        if isinstance(item, Parameter):
            yield item.name, item
        elif isinstance(item, dict) and item.keys() >= {"name", "data"}:
            yield item["name"], item["data"]
        else:
            raise TypeError("save_checkpoint: a list must hold Parameters, or dicts of 'name' and 'data'")


def _entry(name: object, value: Any) -> _ckpt.Entry:
    if not isinstance(name, str):
        raise TypeError(f"save_checkpoint: a name must be a string, not {type(name).__name__}")
    if isinstance(value, str):
        return value
    if isinstance(value, MapParameter):
        return list(value.export_data())
    if isinstance(value, list) and len(value) == 3 and all(isinstance(each, np.ndarray) for each in value):
        return value
    if not isinstance(value, np.ndarray):
        _checks.tensors("save_checkpoint", **{repr(name): value})
    return rk.asarray(value)


def _match(names: list[str], saved: Mapping[str, Parameter], strict: bool) -> dict[str, str]:
    """Return the key for each name that has one. A prefix that finds one name is tried on all that remain."""
    keys = {name: name for name in names if name in saved}
    for name in [] if strict else names:
        if name not in keys and (key := next((key for key in saved if key.endswith(name)), None)):
            prefix = key.removesuffix(name)
            keys = {other: prefix + other for other in names if prefix + other in saved} | keys
    return keys


def _prepare_load(value: Any, parameter: Parameter, strict: bool) -> Callable[[], object]:
    """Check a saved value, and return a function that loads it."""
    if isinstance(value, MapParameter):
        value = list(value.export_data())
    if isinstance(value, list) != isinstance(parameter, MapParameter):
        raise RuntimeError(f"load_param_into_net: {parameter.name} is a MapParameter on one side only")
    if not isinstance(parameter, MapParameter):
        return functools.partial(parameter.set_data, _fitted(value, parameter, strict))
    try:
        return parameter._prepare_import("load_param_into_net", value)
    except (TypeError, ValueError) as error:
        raise RuntimeError(*error.args) from None


def _fitted(value: Parameter, parameter: Parameter, strict: bool) -> Tensor:
    """Return a saved value in its Parameter's shape, which may lack trailing dimensions of 1."""
    problem = f"load_param_into_net: {parameter.name} has"
    if value.shape != parameter.shape + (1,) * (value.ndim - parameter.ndim):
        raise RuntimeError(f"{problem} shape {parameter.shape} in the net, but {value.shape} in parameter_dict")
    may_convert = not strict and any(value.dtype in kind and parameter.dtype in kind for kind in _CONVERTIBLE)
    if value.dtype != parameter.dtype and not may_convert:
        raise RuntimeError(f"{problem} dtype {parameter.dtype} in the net, but {value.dtype} in parameter_dict")
    return value if value.ndim == parameter.ndim else value.reshape(parameter.shape)
