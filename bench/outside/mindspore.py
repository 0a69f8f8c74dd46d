"""MindSpore's spellings, op by op and compiled."""

from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import ops
from mindspore.common.api import _pynative_executor

from bench.case import Batch, Call, Function, Spelling, bind
from bench.data import Array
from bench.outside import MINDSPORE, click_model


def configure(threads: int) -> None:
    ms.set_device("CPU")
    ms.device_context.cpu.op_tuning.threads_num(threads)


def gather(axis: int) -> list[Spelling]:
    def take(x: Any, ids: Any) -> Any:
        return ops.gather(x, ids, axis)

    lookup = ops.EmbeddingLookup()
    by_row = [_spell("EmbeddingLookup", lambda x, ids: lookup(x, ids, 0))] if axis == 0 else []
    return [_spell("gather", take), _spell("gather(jit)", ms.jit(take)), *by_row]


def add(initial: Array, axis: int) -> list[Spelling]:
    def spell(name: str, op: Function, id_type: type) -> Spelling:
        def bind_target(batches: Sequence[Batch]) -> list[Call]:
            x = ms.Parameter(ms.Tensor(initial), name="x")

            def update(ids: Any, y: Any) -> Any:
                op(x, ids, y)
                return x

            return _bind(update, [(ids.astype(id_type), y) for ids, y in batches])

        return Spelling(MINDSPORE, name, bind_target)

    # IndexAdd takes only int32 ids. They are converted before the timing.
    index_add = spell("IndexAdd", ops.IndexAdd(axis, use_lock=True, check_index_bound=False), np.int32)
    return [index_add, spell("ScatterAdd", ops.ScatterAdd(), np.int64)] if axis == 0 else [index_add]


def one_hot(depth: int) -> list[Spelling]:
    on, off = ms.Tensor(1, ms.float32), ms.Tensor(0, ms.float32)
    identity = ms.Tensor(np.eye(depth, dtype=np.float32))
    return [
        _spell("one_hot", lambda ids: ops.one_hot(ids, depth, on, off)),
        _spell("gather(eye)", lambda ids: ops.gather(identity, ids, 0)),
    ]


def wide_and_deep(num_ids: int, batch_size: int) -> list[Spelling]:
    return [click_model.spell(MINDSPORE, num_ids, batch_size)]


def _spell(name: str, function: Function) -> Spelling:
    return Spelling(MINDSPORE, name, lambda batches: _bind(function, batches))


def _bind(function: Function, batches: Sequence[Batch]) -> list[Call]:
    def finish(*inputs: Any) -> Any:
        result = function(*inputs)
        # Ops are queued, and the public `runtime.synchronize` does not support the CPU.
        _pynative_executor.sync()
        return result

    # Batches that share a table must share its tensor, in case MindSpore keeps a copy.
    tensors = {id(array): ms.Tensor.from_numpy(array) for batch in batches for array in batch}
    return bind(finish, lambda array: tensors[id(array)], batches)
