"""The parallel context of a single process. ``context`` passes its names on."""

import copy
from typing import Any, ClassVar

from rowkit.extend import guarded

from ._errors import not_provided


class ParallelMode:
    """The names of MindSpore's parallel modes. Only ``STAND_ALONE`` can be set."""

    STAND_ALONE = "stand_alone"
    DATA_PARALLEL = "data_parallel"
    HYBRID_PARALLEL = "hybrid_parallel"
    SEMI_AUTO_PARALLEL = "semi_auto_parallel"
    AUTO_PARALLEL = "auto_parallel"
    MODE_LIST: ClassVar[list[str]] = [STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL, SEMI_AUTO_PARALLEL, AUTO_PARALLEL]


# Any other value of these needs several processes, or changes what a step computes.
_FIXED: dict[str, Any] = {
    "parallel_mode": ParallelMode.STAND_ALONE,
    "device_num": 1,
    "global_rank": 0,
    "pipeline_stages": 1,
    "grad_accumulation_step": 1,
    "auto_pipeline": False,
}
# These say how processes share their work, and so mean nothing to one process.
_FREE: dict[str, Any] = {
    "all_reduce_fusion_config": [],
    "auto_parallel_search_mode": "recursive_programming",
    "comm_fusion": {},
    "communi_parallel_mode": "all_group_parallel",
    "dataset_strategy": "data_parallel",
    "enable_alltoall": False,
    "enable_parallel_optimizer": False,
    "force_fp32_communication": False,
    "full_batch": False,
    "gradient_fp32_sync": True,
    "gradients_mean": False,
    "group_ckpt_save_file": "",
    "loss_repeated_mean": True,
    "optimizer_weight_shard_aggregated_save": False,
    "optimizer_weight_shard_size": -1,
    "parallel_optimizer_config": {},
    "parameter_broadcast": False,
    "pipeline_config": {},
    "pipeline_result_broadcast": False,
    "search_mode": "recursive_programming",
    "sharding_propagation": False,
    "strategy_ckpt_config": {"load_file": "", "save_file": "", "only_trainable_params": True},
    "strategy_ckpt_load_file": "",
    "strategy_ckpt_save_file": "",
}
_settings = _FIXED | _FREE


def needs_processes(what: str) -> NotImplementedError:
    """Return the error for something that only several processes can do."""
    return NotImplementedError(f"{not_provided(what)}: it runs a MindSpore program in one process")


def set_auto_parallel_context(**kwargs: Any) -> None:
    """Change the parallel context; a call that raises changes nothing.

    A parallel mode, more than one device, a pipeline and gradient accumulation raise ``NotImplementedError``.
    """
    for key, value in kwargs.items():
        if key not in _settings:
            raise ValueError(f"set_auto_parallel_context: unknown key {key!r}")
        if isinstance(default := _settings[key], bool | int) and type(value) is not type(default):
            raise TypeError(f"set_auto_parallel_context: {key} must be of type {type(default).__name__}, not {value!r}")
        if key == "parallel_mode" and value not in ParallelMode.MODE_LIST:
            raise ValueError(f"set_auto_parallel_context: {key} must be one of {ParallelMode.MODE_LIST}, not {value!r}")
        if key in _FIXED and value != _FIXED[key]:
            raise needs_processes(f"{key}={value!r}")
    _settings.update(kwargs)


def get_auto_parallel_context(attr_key: str) -> Any:
    """Return one setting of the parallel context."""
    if attr_key not in _settings:
        raise ValueError(f"get_auto_parallel_context: unknown key {attr_key!r}")
    return copy.deepcopy(guarded(_settings, attr_key))


def reset_auto_parallel_context() -> None:
    """Give every setting of the parallel context its default."""
    _settings.update(_FREE)


def check_strategy(name: str, strategy: object) -> None:
    """Refuse a sharding strategy that cuts any axis of any operand into more than one part."""
    if strategy is None:
        return
    if not isinstance(strategy, tuple) or not all(isinstance(cuts, tuple | None) for cuts in strategy):
        raise TypeError(f"shard: {name} must be a tuple with a tuple of ints for each operand, not {strategy!r}")
    if any(parts != 1 for cuts in strategy for parts in cuts or ()):
        raise needs_processes(f"shard with {name}={strategy}")
