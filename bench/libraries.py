"""Turns a function written in one library into a `Spelling` that reads the batches' memory in place."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
import torch

import rowkit as rk
from bench.case import Batch, Call, Function, Spelling, bind
from bench.data import Array
from bench.outside import ENVIRONMENTS

ROWKIT, TORCH, NUMPY, JAX, ONNX = "rowkit", "PyTorch", "NumPy", "JAX", "ONNX Runtime"
COMPILED = "torch.compile"
QUICK_PEERS = (TORCH, NUMPY, JAX, ONNX)
PEERS = (*QUICK_PEERS, COMPILED, *ENVIRONMENTS)

ONNX_OPSET = 18


class Donated:
    """JAX's way to write in place: `function(value, *inputs)` gives the next value, in the buffers of the last.

    JAX cannot write to memory that it borrows, so `value` must be its own, which puts it on the tuned heap.
    """

    def __init__(self, value: Any, function: Function) -> None:
        self.value = value
        self._compiled = jax.jit(function, donate_argnums=0)

    def update(self, *inputs: Any) -> Any:
        self.value = jax.block_until_ready(self._compiled(self.value, *inputs))
        return self.value


def configure() -> None:
    """Gives the peers rowkit's thread count (NumPy's indexing has no threads) and their leanest modes."""
    threads = rk.get_num_threads()
    torch.set_num_threads(threads)
    torch.sparse.check_sparse_tensor_invariants.disable()
    # A pool of compiling processes would compete with what is timed.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    os.environ["PJRT_NPROC"] = str(threads)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def share_with_jax(array: Array) -> Any:
    return jax.dlpack.from_dlpack(array, copy=False)


def with_step(library: str, name: str, make_step: Function, *arrays: Array) -> Spelling:
    """`make_step(*arrays)` gives a function of a batch. Each binding makes a new one, with a fresh optimizer."""
    converters: dict[str, Function] = {ROWKIT: rk.asarray, NUMPY: np.asarray, JAX: share_with_jax}
    convert = converters.get(library, torch.from_numpy)
    return Spelling(library, name, lambda batches: bind(make_step(*map(convert, arrays)), convert, batches))


def with_rowkit(name: str, function: Function) -> Spelling:
    return Spelling(ROWKIT, name, partial(bind, function, rk.asarray))


def with_torch(name: str, function: Function) -> Spelling:
    return Spelling(TORCH, name, partial(bind, function, torch.from_numpy))


def compile_torch(function: Function) -> Function:
    compiled: Function = torch.compile(function, fullgraph=True, dynamic=False)
    return compiled


def with_compiled_torch(name: str, function: Function) -> Spelling:
    return Spelling(COMPILED, name, lambda batches: bind(compile_torch(function), torch.from_numpy, batches))


def with_numpy(name: str, function: Function) -> Spelling:
    return Spelling(NUMPY, name, partial(bind, function, np.asarray))


def with_jax(name: str, function: Function) -> Spelling:
    compiled = jax.jit(function)
    return Spelling(JAX, name, partial(bind, lambda *inputs: jax.block_until_ready(compiled(*inputs)), share_with_jax))


def with_onnx(name: str, nodes: Sequence[Any], feeds: Callable[..., dict[str, Array]], out: Array) -> Spelling:
    """`nodes` compute "out" from the named arrays of `feeds(*batch)`, straight into `out`."""

    def bind_session(batches: Sequence[Batch]) -> list[Call]:
        session = _onnx_session(nodes, feeds(*batches[0]), out)
        return [_onnx_call(session, feeds(*batch), out) for batch in batches]

    return Spelling(ONNX, name, bind_session)


def onnx_node(op: str, inputs: str, output: str = "out", **attributes: Any) -> Any:
    return onnx.helper.make_node(op, inputs.split(), [output], **attributes)


def _onnx_session(nodes: Sequence[Any], feeds: dict[str, Array], out: Array) -> Any:
    def describe(name: str, array: Array) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    graph = onnx.helper.make_graph(nodes, "bench", [describe(*feed) for feed in feeds.items()], [describe("out", out)])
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
