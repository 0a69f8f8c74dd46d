"""How a call reaches its kernel.

Every op is registered with `torch.library`, which is what compilers and dispatch modes see. That route costs more than
a small lookup does, so plain eager calls bypass it, with the same kernel and gradient.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from rowkit.extend import check_torch_storage

from ._bridge import on_stream

Kernel = Callable[..., Any]

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_HAS_CUDA = torch.version.cuda is not None


def is_transformed() -> bool:
    """Whether `torch.func`, forward-mode differentiation or `torch.jit.trace` is at work."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or torch.jit.is_tracing())


def is_exporting() -> bool:
    """Whether `torch.export` is at work. On PyTorch 2.11 only the private flag is false under `torch.compile`."""
    return bool(torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True))


def is_for_rowkit(data: Any) -> bool:
    """Whether a converted layer gives rowkit this data: plain floats on one of its devices, under no transform."""
    if type(data) not in PLAIN_TYPES or data.dtype not in _FLOATS or is_exporting() or is_transformed():
        return False
    if data.is_cuda:
        return _HAS_CUDA and (torch.compiler.is_compiling() or not torch.cuda.is_current_stream_capturing())
    return bool(data.is_cpu)


def is_training(*tensors: torch.Tensor) -> bool:
    """Whether a call on these tensors should prepare for a backward pass. An exported program may never have one."""
    return bool(torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors) and not is_exporting())


def check_before_pytorch(tensor: torch.Tensor) -> None:
    """Refuse freed storage in a tensor that is about to meet one of PyTorch's own kernels, which would crash on it."""
    if torch.compiler.is_compiling() or type(tensor) not in PLAIN_TYPES or is_transformed():
        return
    if tensor.layout is torch.strided and not tensor.is_meta:
        check_torch_storage(tensor)


def _no_second_gradient(ctx: Any, *douts: torch.Tensor) -> None:
    raise RuntimeError("rowkit has no gradient of this op's gradient")


def _checked_fake(name: str, fake: Kernel, first: torch.Tensor, *others: Any) -> Any:
    """PyTorch runs the fake kernel if any input is a meta tensor. Its empty result must not land on a real device."""
    is_meta = [tensor.device.type == "meta" for tensor in (first, *others) if isinstance(tensor, torch.Tensor)]
    if any(is_meta) and not is_meta[0]:
        raise ValueError(f"{name}: one tensor is on {first.device} and another on meta; move one with `to`")
    return fake(first, *others)


def define(
    function: Kernel,
    fake: Kernel,
    save: Callable[[Any, tuple[Any, ...], Any], None] = lambda ctx, inputs, output: None,
    backward: Callable[..., Any] = _no_second_gradient,
) -> Kernel:
    """Register `function` as `rowkit::<its name>`, and return a way to call it with positional arguments.

    It runs on the stream of its first input's device. `fake` returns an empty result on that device.
    `save(ctx, inputs, output)` keeps what `backward(ctx, *douts)` needs. It must pass every tensor to
    `ctx.save_for_backward`, because checkpointing, offloading and FSDP look only there.
    """
    name = function.__name__

    @functools.wraps(function)
    def kernel(*inputs: Any) -> Any:
        with on_stream(inputs[0].device):
            return function(*inputs)

    # An op that checks ids waits for the GPU, which a CUDA graph cannot record.
    registered = torch.library.custom_op(f"rowkit::{name}", kernel, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
    registered.register_fake(functools.partial(_checked_fake, name, fake))
    registered.register_autograd(backward, setup_context=save)
    op = getattr(torch.ops.rowkit, name).default

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = kernel(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    tracked: Any = type(f"Rowkit{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            return op(*inputs)
        if forward_ad._current_level >= 0:
            # This refuses a tangent, which the other routes would drop in silence.
            return tracked.apply(*inputs)
        needs_gradient = False
        for tensor in inputs:
            if type(tensor) in PLAIN_TYPES:
                if tensor.is_meta:
                    return op(*inputs)
                needs_gradient = needs_gradient or tensor.requires_grad
            elif isinstance(tensor, torch.Tensor):
                return op(*inputs)
        if is_transformed():
            return op(*inputs)
        return tracked.apply(*inputs) if needs_gradient and torch.is_grad_enabled() else kernel(*inputs)

    return call


def stand_in(shape: Any, like: torch.Tensor) -> torch.Tensor:
    """Return zeros that take the memory of one row, in place of an input whose values its gradient does not need."""
    return like.new_zeros(shape[1:]).expand(shape)


def empty_gradient(shape: Any, like: torch.Tensor, dtype: torch.dtype, sparse: bool) -> torch.Tensor:
    """Return a fake kernel's result for a gradient."""
    if not sparse:
        return like.new_empty(shape, dtype=dtype)
    indices, values = like.new_empty((1, 0), dtype=torch.int64), like.new_empty((0, *shape[1:]), dtype=dtype)
    return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=True, check_invariants=False)


def unshared(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """Return an input to save. It is copied if NumPy may share its memory, where autograd would not see a write."""
    if tensor is None or type(tensor) not in PLAIN_TYPES or tensor.requires_grad:
        return tensor
    return tensor if tensor.untyped_storage().resizable() else tensor.clone()


def keep_ids_and_shape(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Serve as `save` for an op on `(x, ids, *options)` whose gradient does not need the values of `x`."""
    ctx.save_for_backward(unshared(inputs[1]))
    ctx.shape, ctx.options = inputs[0].shape, inputs[2:]
