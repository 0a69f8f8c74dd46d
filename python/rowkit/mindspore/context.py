"""The execution mode and the device target of the process."""

import functools
import os
import warnings
from typing import Any

import rowkit as rk
from rowkit.extend import guarded

from ._parallel import ParallelMode, get_auto_parallel_context, reset_auto_parallel_context, set_auto_parallel_context

__all__ = [
    "GRAPH_MODE", "PYNATIVE_MODE", "ParallelMode", "get_auto_parallel_context", "get_context",
    "reset_auto_parallel_context", "set_auto_parallel_context", "set_context",
]  # fmt: skip

GRAPH_MODE = 0
PYNATIVE_MODE = 1

_TARGETS = ("CPU", "GPU", "Ascend")

_settings: dict[str, Any] = {
    "mode": PYNATIVE_MODE,
    "device_target": "CPU",
    "device_id": 0,
    # The rest tune MindSpore's compiler and runtime. Programs set them, so they are kept, but they change nothing.
    "aoe_config": {},
    "aoe_tune_mode": "",
    "ascend_config": {},
    "auto_tune_mode": "NO_TUNE",
    "check_bprop": False,
    "compile_cache_path": "",
    "debug_level": 0,
    "deterministic": "OFF",
    "disable_format_transform": False,
    "enable_auto_mixed_precision": False,
    "enable_compile_cache": None,
    "enable_graph_kernel": False,
    "enable_reduce_precision": True,
    "enable_sparse": False,
    "env_config_path": "",
    "exec_order": "bfs",
    "gpu_config": {},
    "graph_kernel_flags": "",
    "inter_op_parallel_num": 0,
    "jit_config": {},
    "jit_syntax_level": 2,
    "max_call_depth": 1000,
    "max_device_memory": 1024.0,
    "memory_offload": "OFF",
    "memory_optimize_level": 0,
    "mempool_block_size": 1.0,
    "op_timeout": 900,
    "print_file_path": "",
    "pynative_synchronize": False,
    "reserve_class_name_in_scope": True,
    "runtime_num_threads": 30,
    "save_graphs": False,
    "save_graphs_path": ".",
    "support_binary": False,
    "variable_memory_max_size": "0",
}
_warned_targets: set[str] = set()


def set_context(**kwargs: Any) -> None:
    """Change the context; a call that raises changes nothing.

    ``mode`` is ``GRAPH_MODE`` or ``PYNATIVE_MODE``. ``device_target`` is ``"CPU"``, ``"GPU"`` or ``"Ascend"``, and
    decides what a bad id means. ``"GPU"`` runs on the CUDA device ``device_id``. A target whose device is absent runs
    on the best one present and gives a ``RuntimeWarning``, once, or a ``RuntimeError`` if the environment has
    ``ROWKIT_STRICT_DEVICE=1``.
    """
    for key, value in kwargs.items():
        _check_setting(key, value)
    if "device_target" in kwargs or "device_id" in kwargs:
        settings = _settings | kwargs
        _report_absent_device(settings["device_target"], settings["device_id"])
    _settings.update(kwargs)


def get_context(attr_key: str) -> Any:
    """Return one setting of the context."""
    if attr_key not in _settings:
        raise ValueError(f"get_context: unknown key {attr_key!r}")
    return guarded(_settings, attr_key)


def _check_setting(key: str, value: object) -> None:
    if key not in _settings:
        raise ValueError(f"set_context: unknown key {key!r}")
    if key == "mode" and value not in (GRAPH_MODE, PYNATIVE_MODE):
        raise ValueError(f"set_context: mode must be GRAPH_MODE (0) or PYNATIVE_MODE (1), not {value!r}")
    if key == "device_target" and value not in _TARGETS:
        raise ValueError(f"set_context: device_target must be one of {_TARGETS}, not {value!r}")
    if key == "device_id":
        if not isinstance(value, int):
            raise TypeError(f"set_context: device_id must be an int, not {type(value).__name__}")
        if value < 0:
            raise ValueError(f"set_context: device_id must not be negative, but is {value}")


@functools.cache
def _gpus() -> tuple[str, ...]:
    return tuple(device for device in rk.info()["devices"] if device != "cpu")


def _device_for(target: str, device_id: int) -> str:
    """Return the device that a target runs on: the one that it names or, failing that, the best one present."""
    if target == "CPU" or not _gpus():
        return "cpu"
    named = f"cuda:{device_id:d}"
    return named if named in _gpus() else _gpus()[0]


def _device() -> str:
    return _device_for(guarded(_settings, "device_target"), guarded(_settings, "device_id"))


def _is_cpu_target() -> bool:
    return bool(guarded(_settings, "device_target") == "CPU")


def _report_absent_device(target: str, device_id: int) -> None:
    device = _device_for(target, device_id)
    if target == "CPU" or (target == "GPU" and device == f"cuda:{device_id:d}"):
        return
    asked = f"{target!r} with device_id {device_id}" if target == "GPU" and _gpus() else repr(target)
    problem = f"device_target is {asked}, but rowkit has no such device"
    substitute = "the CPU" if device == "cpu" else device
    if os.environ.get("ROWKIT_STRICT_DEVICE") == "1":
        raise RuntimeError(f"{problem}, and ROWKIT_STRICT_DEVICE=1 forbids running on {substitute} instead")
    if target not in _warned_targets:
        warnings.warn(f"{problem}; running on {substitute} instead", RuntimeWarning, stacklevel=3)
        _warned_targets.add(target)
