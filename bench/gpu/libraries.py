"""Turns a function written in one library into a `Spelling` that reads PyTorch's tensors in place."""

import importlib
from functools import cache, partial
from typing import Any

import torch

import rowkit as rk
from bench.case import Function, Spelling, bind

ROWKIT, TORCH, DETERMINISTIC, CUPY = "rowkit", "PyTorch", "PyTorch deterministic", "CuPy"


def configure() -> None:
    """Gives PyTorch its leanest modes."""
    torch.sparse.check_sparse_tensor_invariants.disable()
    importlib.import_module("torch.utils.deterministic").fill_uninitialized_memory = False  # type: ignore[attr-defined]


@cache
def cupy() -> Any:
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module("cupy")
    except ImportError:
        return None


def release_memory() -> None:
    """Empties every library's cache, since none can use what another holds."""
    rk.empty_cache()
    torch.cuda.empty_cache()
    if cupy():
        cupy().get_default_memory_pool().free_all_blocks()


def as_torch(array: Any) -> Any:
    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def with_rowkit(name: str, function: Function) -> Spelling:
    return Spelling(ROWKIT, name, partial(bind, function, rk.from_dlpack))


def with_torch(name: str, function: Function) -> Spelling:
    return Spelling(TORCH, name, partial(bind, function, as_torch))


def with_deterministic_torch(name: str, function: Function) -> Spelling:
    def deterministic(*inputs: Any) -> Any:
        torch.set_deterministic_debug_mode("error")
        try:
            return function(*inputs)
        finally:
            torch.set_deterministic_debug_mode("default")

    return Spelling(DETERMINISTIC, name, partial(bind, deterministic, as_torch))


def with_cupy(name: str, function: Function) -> list[Spelling]:
    """The spelling, or none if CuPy is not installed."""
    return [Spelling(CUPY, name, partial(bind, function, cupy().from_dlpack))] if cupy() else []
