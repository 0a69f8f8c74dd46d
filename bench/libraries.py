"""Turns a function written in one library into a `Spelling` that reads the batches' memory in place."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

import rowkit as rk
from bench import allocator
from bench.case import Batch, Call, Function, Spelling, bind
from bench.data import Array

ROWKIT, TORCH, NUMPY, JAX, ONNX, GENSIM = "rowkit", "PyTorch", "NumPy", "JAX", "ONNX Runtime", "gensim"
COMPILED, DETERMINISTIC, CUPY = "torch.compile", "PyTorch deterministic", "CuPy"
ROWKIT_TORCH, PANDAS, PYG = "rowkit.torch", "pandas", "PyG"

ONNX_OPSET = 18
# An ONNX node: its op, its inputs' names with spaces between them, its output's name, and its attributes.
Node = tuple[str, str, str, dict[str, Any]]


class LazyModule:
    """A module that is imported on first use. If it is not installed, only what uses it then fails."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        # Timed calls then find the attribute without coming here.
        setattr(self, attribute, value)
        return value


jax, jnp, onnx, onnxruntime, cupy = map(LazyModule, ["jax", "jax.numpy", "onnx", "onnxruntime", "cupy"])

# These give a library a view of an input, without a copy. The other libraries take PyTorch's tensors.
_CONVERTERS: dict[str, Function] = {
    ROWKIT: rk.from_dlpack,
    NUMPY: np.asarray,
    PANDAS: np.asarray,
    JAX: lambda array: jax.dlpack.from_dlpack(array, copy=False),
    CUPY: lambda array: cupy.from_dlpack(array),
}


class Donated:
    """JAX's way to write in place: `function(value, *inputs)` returns the next value, in the buffers of the last.

    JAX cannot write to memory that it borrows, so `value` must be its own, which puts it on the tuned heap.
    """

    def __init__(self, value: Any, function: Function) -> None:
        self.value = value
        self._compiled = jax.jit(function, donate_argnums=0)

    def update(self, *inputs: Any) -> Any:
        self.value = jax.block_until_ready(self._compiled(self.value, *inputs))
        return self.value


def configure_torch() -> None:
    """Gives PyTorch rowkit's thread count, and its leanest modes."""
    torch.set_num_threads(rk.get_num_threads())
    torch.sparse.check_sparse_tensor_invariants.disable()
    importlib.import_module("torch.utils.deterministic").fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # A pool of compiling processes would compete with what is timed.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"


def configure_jax() -> None:
    """Gives JAX rowkit's thread count and 64-bit ids, and makes it run each call at once on the CPU."""
    if find_spec("jax"):
        os.environ["PJRT_NPROC"] = str(rk.get_num_threads())
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def release_memory() -> None:
    """Empties every library's cache, since none can use what another holds."""
    allocator.release_free_memory()
    rk.empty_cache()
    torch.cuda.empty_cache()
    if "cupy" in sys.modules:
        cupy.get_default_memory_pool().free_all_blocks()


def spell(library: str, name: str, function: Function) -> Spelling:
    """`function` takes a batch. JAX and `torch.compile` get it compiled."""
    compilers: dict[str, Function] = {JAX: _compile_jax, COMPILED: compile_torch}
    return spell_step(library, name, lambda: compilers[library](function) if library in compilers else function)


def spell_step(library: str, name: str, make_step: Function, *arrays: Array) -> Spelling:
    """`make_step(*arrays)` returns a function of a batch. Each binding makes a new one, with fresh state."""
    convert = _CONVERTERS.get(library, torch.as_tensor)
    return Spelling(library, name, lambda batches: bind(make_step(*map(convert, arrays)), convert, batches))


def compile_torch(function: Function) -> Any:
    return torch.compile(function, fullgraph=True, dynamic=False)


def _compile_jax(function: Function) -> Function:
    compiled = jax.jit(function)
    return lambda *inputs: jax.block_until_ready(compiled(*inputs))


def spell_onnx(name: str, nodes: Sequence[Node], feeds: Callable[..., dict[str, Array]], out: Array) -> Spelling:
    """`nodes` compute "out" from the named arrays of `feeds(*batch)`, straight into `out`."""

    def bind_session(batches: Sequence[Batch]) -> list[Call]:
        session = _onnx_session(nodes, feeds(*batches[0]), out)
        return [_onnx_call(session, feeds(*batch), out) for batch in batches]

    return Spelling(ONNX, name, bind_session)


def _onnx_session(nodes: Sequence[Node], feeds: dict[str, Array], out: Array) -> Any:
    def describe(name: str, array: Array) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    ops = [onnx.helper.make_node(op, inputs.split(), [output], **options) for op, inputs, output, options in nodes]
    graph = onnx.helper.make_graph(ops, "bench", [describe(*feed) for feed in feeds.items()], [describe("out", out)])
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", ONNX_OPSET)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = rk.get_num_threads()
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _onnx_call(session: Any, feeds: dict[str, Array], out: Array) -> Call:
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    binding.bind_output("out", "cpu", 0, out.dtype, out.shape, out.ctypes.data)

    def run(_borrowed: object) -> Array:
        session.run_with_iobinding(binding)
        return out

    # The binding holds bare pointers, so the call keeps the arrays alive.
    return partial(run, feeds)
