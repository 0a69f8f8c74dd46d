"""Single ops and training steps. To add one, write a function from a `Source` to a `Case`, and list it here.

A case's spellings in rowkit and PyTorch run on the source's device, so `bench/gpu.py` runs the same functions.
"""

from functools import partial

import numpy as np

from bench.case import Rate, Target, Workload
from bench.data import MEGA
from bench.libraries import JAX, ONNX, PANDAS, ROWKIT, TORCH
from bench.outside import FBGEMM, TORCHREC
from bench.workloads import (
    add,
    bag,
    coalesce,
    gather,
    graph,
    hash_keys,
    keyed,
    one_hot,
    small_step,
    step,
    tables_step,
    unique,
)

_TABLE, _BAGS, _NUM_IDS = (4 * MEGA, 64), (8_192, 32), 262_144
_TABLE_SIZES = tuple(round(rows) for rows in np.geomspace(10, MEGA, 26))

_gather = partial(gather.case, shape=_TABLE, num_ids=_NUM_IDS)
_gather_last = partial(_gather, shape=(4_096, 4_096), num_ids=2_048, axis=1, compiled=True)
_quantized_bag = partial(bag.quantized, shape=_TABLE, ids_shape=_BAGS)
_add = partial(add.case, shape=(MEGA, 64), num_ids=_NUM_IDS)
_coalesce = partial(coalesce.case, shape=_TABLE, num_ids=_NUM_IDS)
_step = partial(step.case, shape=_TABLE, ids_shape=_BAGS)
_keyed_step = partial(keyed.step, shape=_TABLE, ids_shape=_BAGS)
_small_step = partial(small_step.case, num_rows=(50_000, 10_000), width=32, batch_size=1_024)
_tables_step = partial(tables_step.case, num_rows=_TABLE_SIZES, width=64, batch_size=2_048, max_length=20)
_torch_step = partial(_step, rule="Adagrad", from_torch=True)
_small_torch_step = partial(_torch_step, shape=(50_000, 32), ids_shape=(32, 32))
_graph = partial(graph.case, num_edges=2 * MEGA, num_nodes=200_000, width=64)

WORKLOADS = (
    Workload("gather-uniform", _gather, [Target(1.8, [TORCH])]),
    Workload("gather-zipf", partial(_gather, pattern="zipf"), [Target(1.8, [TORCH])]),
    Workload("gather-wide", partial(_gather, shape=(50_257, 768), num_ids=8_192), [Target(1.4, [ONNX])]),
    Workload("gather-narrow", partial(_gather, shape=(4 * MEGA, 16), compiled=True), [Target(2, [JAX])]),
    Workload("gather-last", _gather_last, [Target(1.6, [JAX])]),
    Workload("gather-middle", partial(_gather, shape=(64, 1_024, 64), num_ids=512, axis=1), [Target(1.8, [ONNX])]),
    Workload("bag", partial(bag.case, shape=_TABLE, ids_shape=_BAGS), [Target(1.4, [TORCH])]),
    Workload("bag-int8", partial(_quantized_bag, bits=8), [Target(1.5, [TORCH])]),
    Workload("bag-int4", partial(_quantized_bag, bits=4), [Target(1.2, [TORCH])]),
    Workload("add-uniform", _add, [Target(1.7, [JAX])]),
    Workload("add-zipf", partial(_add, pattern="zipf"), [Target(1.7, [JAX])]),
    Workload("add-float16", partial(_add, dtype="float16"), [Target(2.6, [JAX])]),
    Workload("add-last", partial(_add, shape=(4_096, 4_096), num_ids=2_048, axis=1), [Target(3.3, [TORCH])]),
    Workload("add-scalar", partial(_add, shape=(4_096,), num_ids=16 * MEGA), [Target(1, [TORCH], "scatter_add_")]),
    Workload("one-hot-wide", partial(one_hot.case, num_ids=65_536, depth=1_000), [Target(2.3, [JAX])]),
    Workload("one-hot-narrow", partial(one_hot.case, num_ids=MEGA, depth=16), [Target(1.5, [TORCH])]),
    Workload("coalesce", _coalesce, [Target(3, [TORCH], "unique + index_add_")]),
    Workload("coalesce-hashed", partial(coalesce.hashed, num_ids=_NUM_IDS, limit=4 * MEGA, width=16)),
    Workload("unique", partial(unique.case, num_ids=MEGA, limit=4 * MEGA), [Target(5, [TORCH])]),
    Workload("unique-distinct", partial(unique.hashed, num_ids=MEGA, limit=2**40, is_sorted=True)),
    Workload("unique-few", partial(unique.hashed, num_ids=MEGA, limit=100, is_sorted=True)),
    Workload("hash-keys", partial(hash_keys.case, num_ids=MEGA, limit=10**9), rate_target=Rate(MEGA, 20e6)),
    Workload("keys", partial(keyed.contains, num_keys=16 * MEGA, num_ids=_NUM_IDS), [Target(8, [PANDAS])]),
    Workload("keyed-step", _keyed_step, [Target(0.67, [ROWKIT]), Target(3, [TORCHREC])]),
    Workload("keyed-folder", partial(_keyed_step, in_folder=True), [Target(0.5)]),
    Workload("step-sgd", partial(_step, rule="SGD"), [Target(3.5, [TORCH], "optim.SGD")]),
    Workload("step-adagrad", partial(_step, rule="Adagrad"), [Target(9, [TORCH], "optim.Adagrad")]),
    Workload("step-adam", partial(_step, rule="Adam"), [Target(9, [TORCH], "optim.SparseAdam")]),
    Workload("step-small", _small_step, [Target(6, [TORCH], "optim.Adagrad")]),
    Workload("step-tables", _tables_step, [Target(1.5, [FBGEMM])]),
    Workload("step-torch", _torch_step, [Target(4, [TORCH], "optim.Adagrad")]),
    Workload("step-torch-small", _small_torch_step, [Target(1.5, [TORCH], "optim.Adagrad")]),
    Workload("graph-sum", partial(_graph, reduce="sum"), [Target(1.2)]),
    Workload("graph-mean", partial(_graph, reduce="mean"), [Target(1.2)]),
    Workload("graph-max", partial(_graph, reduce="max"), [Target(1.2)]),
    Workload("tiny", partial(gather.tiny, num_ids=2), [Target(4, [TORCH])]),
)
