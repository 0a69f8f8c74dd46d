"""What single-process programs import from MindSpore's automatic parallelism."""

from typing import Any

from . import _utils as _utils

__all__ = ["set_algo_parameters"]

_SEARCH_OPTIONS = {
    "algo_approxi_epsilon",
    "elementwise_op_strategy_follow",
    "enable_algo_approxi",
    "fully_use_devices",
    "tensor_slice_align_enable",
    "tensor_slice_align_size",
}


def set_algo_parameters(**kwargs: Any) -> None:
    """Check the names of the options for the search of a sharding strategy. One process never makes that search."""
    if unknown := sorted(kwargs.keys() - _SEARCH_OPTIONS):
        raise ValueError(f"set_algo_parameters: unknown key {unknown[0]!r}")
