"""Converts between PyTorch's tensors and rowkit's, without a copy.

The conversions order no work on a GPU, so each of them and every op must run inside `on_stream`. PyTorch may move or
free a tensor's memory between any two of its own calls, so what `to_rowkit` and `to_rows` return must not be kept.
Whoever writes through it must raise the original's version.
"""

import contextlib
import functools
import warnings
from contextlib import AbstractContextManager

import torch

from rowkit import extend

to_rowkit, to_torch = extend.from_torch, extend.to_torch
to_rows, to_sparse = extend.rows_from_torch, extend.rows_to_torch

CPU = torch.device("cpu")
_NOTHING = contextlib.nullcontext()

# PyTorch 2.11 warns once that invariants are not checked, even to a caller who has said whether to check them.
with warnings.catch_warnings(action="ignore"):
    torch.sparse_coo_tensor([[0]], [0.0], (1,), device="cpu", check_invariants=False)


def on_stream(device: torch.device) -> AbstractContextManager[None]:
    """Queue rowkit's work on PyTorch's current stream for `device`, and in PyTorch's memory, if that is a GPU."""
    # Comparing is much cheaper than reading the type.
    if device == CPU or device.type != "cuda":
        return _NOTHING
    stream = torch.cuda.current_stream(device)
    return in_pytorchs_memory(stream.device, stream.cuda_stream)


def in_pytorchs_memory(device: torch.device, stream: int) -> AbstractContextManager[None]:
    """Make rowkit's new tensors on `device` PyTorch's storages, so that `to_torch` gives ordinary tensors."""
    # This runs no Python code, and unlike torch.empty it fills nothing in deterministic mode.
    allocate = functools.partial(torch.UntypedStorage.__new__, torch.UntypedStorage, device=device)
    return extend.using_allocator(str(device), stream, allocate, torch.cuda.empty_cache)


def has_rows(gradient: torch.Tensor) -> bool:
    """Whether a gradient is sparse in its first axis alone, as an embedding's is."""
    return bool(gradient.is_sparse and gradient.sparse_dim() == 1)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
