"""Converts between PyTorch's tensors and rowkit's, without a copy.

Capsules are passed directly, because the `__dlpack__` protocol around them costs ten times as much. Nothing then
orders the work on a GPU, so every conversion and op must run inside `on_stream`.
"""

import contextlib
import warnings
from contextlib import AbstractContextManager

import torch
from torch.utils.dlpack import to_dlpack

import rowkit as rk
from rowkit.extend import check_torch_storage, from_capsule, to_capsule

# DLPack's numbers for having no stream, and for CUDA's default stream.
_NO_STREAM, _LEGACY_STREAM = -1, 1
_NOTHING = contextlib.nullcontext()
_torch_from_capsule = torch._C._from_dlpack

# PyTorch 2.11 warns once that invariants are not checked, even to a caller who has said whether to check them.
with warnings.catch_warnings(action="ignore"):
    torch.sparse_coo_tensor([[0]], [0.0], (1,), device="cpu", check_invariants=False)


def on_stream(device: torch.device) -> AbstractContextManager[None]:
    """Queue rowkit's work on PyTorch's current stream for `device`, if that is a GPU."""
    return rk.stream(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else _NOTHING


def to_rowkit(tensor: torch.Tensor) -> rk.Tensor:
    """Return a tensor over the same memory. Whoever writes through it must bump the original's version.

    PyTorch may move or free that memory between any two of its own calls, so the result must not be kept.
    """
    if tensor.layout is not torch.strided:
        raise TypeError(f"rowkit needs a dense tensor here, not one of layout {tensor.layout}")
    # DLPack cannot say that a tensor is lazily negated, or is zeros with no memory, as some gradients are.
    if tensor.is_neg() or tensor._is_zerotensor():
        tensor = torch.empty_like(tensor).copy_(tensor.detach())
    check_torch_storage(tensor)
    return from_capsule(to_dlpack(tensor))


def to_torch(tensor: rk.Tensor) -> torch.Tensor:
    """Return a tensor over the same memory, for use on PyTorch's current stream."""
    device = tensor.device
    stream = _NO_STREAM if device == "cpu" else torch.cuda.current_stream(device).cuda_stream or _LEGACY_STREAM
    return _torch_from_capsule(to_capsule(tensor, False, None, stream))


def to_rows(sparse: torch.Tensor) -> rk.RowTensor:
    """Return a sparse tensor of whole rows as a RowTensor over the same memory."""
    return rk.RowTensor(to_rowkit(sparse._indices())[0], to_rowkit(sparse._values()), sparse.shape)


def to_sparse(rows: rk.RowTensor, dtype: torch.dtype) -> torch.Tensor:
    """Return coalesced rows as a sparse tensor. Nothing else refers to its parts, so autograd does not copy it."""
    indices, values = to_torch(rows.indices[None]), to_torch(rows.values)
    if values.dtype is not dtype:
        values = values.to(dtype)
    return torch.sparse_coo_tensor(indices, values, rows.dense_shape, is_coalesced=True, check_invariants=False)


def has_rows(gradient: torch.Tensor) -> bool:
    """Whether a gradient is sparse in its first axis alone, as an embedding's is."""
    return bool(gradient.is_sparse and gradient.sparse_dim() == 1)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
