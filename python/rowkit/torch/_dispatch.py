"""How a call reaches its kernel.

Every op is registered with `torch.library`, which is what compilers and dispatch modes see. That route costs more than
a small lookup does, so calls on plain tensors bypass it, with the same kernel and gradient.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from rowkit.extend import check_torch_storage

from ._bridge import on_stream
from ._sparse_sums import empty_rows, keep_sums_sparse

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


class RowkitFinalGradients(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, compute: Kernel, *depends_on: torch.Tensor) -> Any:
        return tuple(compute())

    backward = staticmethod(_no_second_gradient)


def final_gradients(compute: Kernel, *depends_on: torch.Tensor) -> Any:
    """Return what `compute` does, in a backward function. Under `create_graph`, a pass that reaches that is refused.

    With `once_differentiable`, `torch.autograd.grad` would leave the second gradient out in silence.
    """
    return RowkitFinalGradients.apply(compute, *depends_on) if torch.is_grad_enabled() else compute()


def _checked_fake(name: str, fake: Kernel, first: torch.Tensor, *others: Any) -> Any:
    """PyTorch runs the fake kernel if any input is a meta tensor. Its empty result must not land on a real device."""
    is_meta = [tensor.device.type == "meta" for tensor in (first, *others) if isinstance(tensor, torch.Tensor)]
    if any(is_meta) and not is_meta[0]:
        raise ValueError(f"{name}: one tensor is on {first.device} and another on meta; move one with `to`")
    return fake(first, *others)


def _on_its_stream(function: Kernel) -> Kernel:
    @functools.wraps(function)
    def kernel(*inputs: Any) -> Any:
        if not inputs[0].is_cuda:
            return function(*inputs)
        with on_stream(inputs[0].device):
            return function(*inputs)

    return kernel


def _places_of(op: Any, *types: str) -> list[int]:
    return [place for place, argument in enumerate(op._schema.arguments) if str(argument.type) in types]


def _is_intercepted() -> bool:
    """Whether a mode, a transform or a profiler would miss a call that bypassed PyTorch's dispatcher."""
    has_mode = torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled()
    return bool(has_mode or is_transformed() or torch.autograd._profiler_enabled())


class _Shortcut:
    """Replaces the function by which an op enters the dispatcher. It keeps that one's hash, which the op's may be."""

    def __init__(self, op: Any, kernel: Kernel) -> None:
        self._dispatch, self._kernel, self._num_inputs = op._op, kernel, len(op._schema.arguments)
        self._tensor_places = _places_of(op, "Tensor", "Optional[Tensor]")
        self._list_places = _places_of(op, "List[Tensor]")

    def __hash__(self) -> int:
        return hash(self._dispatch)

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        if keywords or len(inputs) != self._num_inputs or torch.is_grad_enabled() or _is_intercepted():
            return self._dispatch(*inputs, **keywords)
        tensors = list(map(inputs.__getitem__, self._tensor_places))
        for place in self._list_places:
            tensors += inputs[place]
        for tensor in tensors:
            if tensor is not None and (type(tensor) not in PLAIN_TYPES or tensor.is_meta):
                return self._dispatch(*inputs)
        return self._kernel(*inputs)


def add_shortcut(op: Any, kernel: Kernel) -> None:
    """Let a compiled program, which calls `op` with gradients off, bypass the dispatcher as eager calls do."""
    op._op = _Shortcut(op, kernel)


def _register(kernel: Kernel, fake: Kernel, save: Kernel, backward: Kernel) -> Any:
    name = kernel.__name__

    def traced_backward(ctx: Any, *douts: Any) -> Any:
        gradients = backward(ctx, *douts)
        if any(getattr(gradient, "is_sparse", False) for gradient in _as_tuple(gradients)):
            keep_sums_sparse()
        return gradients

    # An op that checks ids waits for the GPU, which a CUDA graph cannot record.
    registered = torch.library.custom_op(f"rowkit::{name}", kernel, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
    registered.register_fake(functools.partial(_checked_fake, name, fake))
    registered.register_autograd(traced_backward, setup_context=save)
    op = getattr(torch.ops.rowkit, name).default
    add_shortcut(op, kernel)
    return op


def _as_tuple(gradients: Any) -> tuple[Any, ...]:
    return gradients if isinstance(gradients, tuple) else (gradients,)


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
    kernel = _on_its_stream(function)
    op = _register(kernel, fake, save, backward)
    tensor_places = _places_of(op, "Tensor", "Optional[Tensor]")

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = kernel(*inputs) if inputs[0].is_cuda else function(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    tracked: Any = type(f"Rowkit{function.__name__.title().replace('_', '')}", (torch.autograd.Function,), methods)
    # What `Function.apply` calls when no transform is at work.
    apply = super(torch.autograd.Function, tracked).apply

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            return op(*inputs)
        if is_transformed():
            # The function refuses a tangent, which the op would drop in silence.
            return tracked.apply(*inputs) if forward_ad._current_level >= 0 else op(*inputs)
        needs_gradient = False
        for place in tensor_places:
            tensor = inputs[place]
            if type(tensor) in PLAIN_TYPES:
                if tensor.is_meta:
                    return op(*inputs)
                needs_gradient = needs_gradient or tensor.requires_grad
            elif tensor is not None and isinstance(tensor, torch.Tensor):
                return op(*inputs)
        return apply(*inputs) if needs_gradient and torch.is_grad_enabled() else kernel(*inputs)

    return call


def stand_in(shape: Any, like: torch.Tensor) -> torch.Tensor:
    """Return zeros that take the memory of one row, in place of an input whose values its gradient does not need."""
    return like.new_zeros(shape[1:]).expand(shape)


def empty_gradient(shape: Any, like: torch.Tensor, dtype: torch.dtype, sparse: bool) -> torch.Tensor:
    """Return a fake kernel's result for a gradient."""
    return empty_rows(shape, like, dtype) if sparse else like.new_empty(shape, dtype=dtype)


def unshared(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """Return an input to save. It is copied if NumPy may share its memory, where autograd would not see a write."""
    if tensor is None or type(tensor) not in PLAIN_TYPES or tensor.requires_grad:
        return tensor
    return tensor if tensor.untyped_storage().resizable() else tensor.clone()


def keep_ids_and_shape(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Serve as `save` for an op on `(x, ids, *options)` whose gradient does not need the values of `x`."""
    ctx.save_for_backward(unshared(inputs[1]))
    ctx.shape, ctx.options = inputs[0].shape, inputs[2:]
