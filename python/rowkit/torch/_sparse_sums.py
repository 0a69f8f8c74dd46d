"""Lets Inductor compile a backward pass that adds two sparse gradients, as it does when a table is read twice.

Inductor takes the result of PyTorch's own addition for a dense tensor, but believes an op's fake kernel. So each such
addition that autograd puts in a traced graph is replaced by an op that does the same.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor


@torch.library.custom_op("rowkit::add_sparse", mutates_args=())  # type: ignore[untyped-decorator]
def _add_sparse(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@_add_sparse.register_fake  # type: ignore[untyped-decorator]
def _fake_add_sparse(a: Tensor, b: Tensor) -> Tensor:
    return empty_rows(a.shape, a, a.dtype)


def empty_rows(shape: Any, like: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a fake kernel's sparse result, on the device of `like`."""
    indices = torch.empty((1, 0), dtype=torch.int64, device=like.device)
    values = torch.empty((0, *shape[1:]), dtype=dtype, device=like.device)
    return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=True, check_invariants=False)


def _replace_sums(graph: Any) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
        if getattr(node.meta.get("val"), "is_sparse", False) and not node.kwargs:
            node.target = torch.ops.rowkit.add_sparse.default


@functools.cache
def _allow_sparse_results(fx_utils: Any) -> None:
    """After rewriting an op's input, an older Inductor asks for its result's storage, which a sparse one lacks."""
    get_storage = fx_utils.get_storage
    fx_utils.get_storage = lambda tensor: id(tensor) if tensor.is_sparse else get_storage(tensor)


def keep_sums_sparse() -> None:
    """Call this from a backward function that gives a sparse gradient. It acts only if that is being traced."""
    tracing = sys.modules.get("torch.fx.experimental.proxy_tensor")
    mode = tracing and tracing.get_proxy_mode()
    if mode is None:
        return
    if torch.__version__ < "2.16" and (fx_utils := sys.modules.get("torch._inductor.fx_utils")):
        _allow_sparse_results(fx_utils)
    # Autograd adds the gradients only after the function has returned.
    torch.autograd.Variable._execution_engine.queue_callback(functools.partial(_replace_sums, mode.tracer.graph))
