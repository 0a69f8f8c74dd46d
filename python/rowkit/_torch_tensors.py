"""PyTorch's tensors as arguments. This module never imports PyTorch, which a program with one has loaded."""

import sys
import weakref
from typing import TYPE_CHECKING, Any

from . import _core, _dlpack, _runtime

if TYPE_CHECKING:
    from ._tensors import Tensor


def is_tensor(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("torch"), "Tensor", ()))


def detached(obj: Any) -> Any:
    """Return a PyTorch tensor, or a list of them, without gradients, and anything else as it is."""
    if isinstance(obj, list | tuple) and any(map(is_tensor, obj)):
        # NumPy reads a list's tensors through their numpy(), which would fix the size of their storages for good.
        return [item.detach().clone() if is_tensor(item) else item for item in obj]
    return obj.detach() if is_tensor(obj) else obj


def check_whole(obj: object) -> None:
    """Refuse to save a sharded layer's weight, which holds only one rank's rows."""
    if is_tensor(obj) and hasattr(type(obj), "_rowkit_group"):
        raise TypeError(
            "a sharded layer's weight holds only this rank's rows; save its full_weight(), or use "
            "rowkit.torch.save_sharded"
        )


def borrow(tensor: Any, *, is_kept: bool = False, is_written: bool = False) -> "Tensor":
    """Return a Tensor over the same memory, or over a read-only copy if PyTorch computes the elements lazily."""
    torch = sys.modules["torch"]
    _check(torch, tensor)
    # The detached tensor keeps the storage, even if the original is given another by `.data =` or `set_`.
    tensor = tensor.detach()
    if tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor():
        return _core.detach(borrow(torch.empty_like(tensor).copy_(tensor)), True)
    check_torch_storage(tensor)
    storage = tensor.untyped_storage()
    if is_written:
        torch.autograd.graph.increment_version(tensor)
    if tensor.is_cuda and torch.version.cuda:
        # PyTorch's __dlpack__ refuses a tensor that is not on the current device, and the per-thread stream. Borrowing
        # on PyTorch's own stream puts rowkit's later work, on any stream, after what is queued there.
        with _runtime.stream(torch.cuda.current_stream(tensor.device).cuda_stream):
            return _core.from_capsule(torch.utils.dlpack.to_dlpack(tensor))
    if not tensor.is_cpu:
        return _dlpack.consume(tensor)
    borrowed = _core.from_capsule(torch.utils.dlpack.to_dlpack(tensor))
    # PyTorch neither resizes nor moves shared memory.
    if not is_kept or not tensor.numel() or storage.is_shared():
        return borrowed
    lease = _leases.get(storage._cdata)
    if lease is None:
        lease = _Lease(torch, storage) if hasattr(storage, "_swap_data_ptr_") else _Lock(storage)
        _leases[storage._cdata] = lease
    return _core.with_owner(borrowed, lease)


def forbid_resizing(obj: Any) -> None:
    """On a PyTorch too old for ``_Lease``, fix a storage's size for good, as its ``numpy()`` does."""
    if is_tensor(obj) and obj.is_cpu and not hasattr(storage := obj.untyped_storage(), "_swap_data_ptr_"):
        torch = sys.modules["torch"]
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()


def _check(torch: Any, tensor: Any) -> None:
    """Refuse a tensor that has a gradient, a sparse layout or a subclass's behaviour, which sharing would lose."""
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise BufferError(
            "a PyTorch tensor requires a gradient, which would be lost; use rowkit.torch, or its detach()"
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("a PyTorch tensor is sparse or nested, but rowkit needs a dense one, such as its to_dense()")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        advice = "; use its full_tensor(), or rowkit.torch.save_sharded" if hasattr(tensor, "full_tensor") else ""
        raise TypeError(f"a {type(tensor).__name__} is not a plain PyTorch tensor, and rowkit cannot read it{advice}")


def resolve(tensor: Any) -> Any:
    """Serve ``from_torch`` for a tensor that it cannot read as it is: return a plain copy, or say what is wrong."""
    torch = sys.modules["torch"]
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"rowkit needs a PyTorch tensor here, not {type(tensor).__name__}")
    if tensor.layout is not torch.strided:
        raise TypeError(f"rowkit needs a dense tensor here, not one of layout {tensor.layout}")
    # DLPack cannot say that a tensor is lazily negated, or is zeros with no memory, as some gradients are.
    if tensor.is_neg() or tensor._is_zerotensor():
        tensor = torch.empty_like(tensor).copy_(tensor.detach())
    check_torch_storage(tensor)
    # This raises for a device or a dtype that DLPack lacks, more briefly than the C exchange API does.
    torch.utils.dlpack.to_dlpack(tensor)
    return tensor


def check_torch_storage(tensor: Any) -> None:
    """Raise ``ValueError`` for a dense PyTorch tensor whose storage no longer holds all its elements."""
    if _end_of(tensor) > tensor.untyped_storage().nbytes() and tensor.numel():
        raise ValueError("a PyTorch tensor's storage has been freed or shrunk, as FSDP does between its passes")


def _end_of(tensor: Any) -> int:
    """Return how many bytes of its storage a tensor with elements needs."""
    if tensor.is_contiguous():
        return int(tensor.storage_offset() * tensor.element_size() + tensor.nbytes)
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((tensor.storage_offset() + last + 1) * tensor.element_size())


class _Lease:
    """Keeps a storage's memory where it is, which ``resize_`` and ``share_memory_`` would free.

    While the lease lasts, the storage is a fixed-size view of that memory. Afterwards it is as it was.
    """

    def __init__(self, torch: Any, storage: Any) -> None:
        self._storage = None
        self._owner = torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), storage.device, storage.nbytes()
        )
        # A slice keeps what it was cut from alive. All three have one address, so other threads notice nothing.
        self._spare = self._owner[:]
        storage._swap_data_ptr_(self._spare)
        self._spare._swap_data_ptr_(self._owner)
        self._storage = storage

    def __del__(self) -> None:
        if self._storage is not None and self._storage.data_ptr() == self._owner.data_ptr():
            self._spare._swap_data_ptr_(self._owner)
            self._storage._swap_data_ptr_(self._spare)


class _Lock:
    """Stands in for a lease where PyTorch cannot swap a storage's memory: the methods that would free it raise."""

    _METHODS = ("resize_", "_share_fd_cpu_", "_share_filename_cpu_")

    def __init__(self, storage: Any) -> None:
        self._storage = storage
        vars(storage).update(dict.fromkeys(self._METHODS, _refuse_to_move))

    def __del__(self) -> None:
        for name in self._METHODS:
            vars(self._storage).pop(name, None)


def _refuse_to_move(*args: object, **kwargs: object) -> None:
    raise RuntimeError("a storage is not resizable or movable while a rowkit tensor shares its memory")


_leases: "weakref.WeakValueDictionary[int, _Lease | _Lock]" = weakref.WeakValueDictionary()
