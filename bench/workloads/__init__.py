"""The list of workloads. To add one, write a function that returns a `Case` and name it here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.case import Case
from bench.data import MEGA
from bench.libraries import JAX, NUMPY, ONNX, PEERS, TORCH
from bench.outside import FBGEMM
from bench.workloads import (
    add,
    bag,
    coalesce,
    gather,
    graph,
    one_hot,
    quantized,
    small_step,
    step,
    tables_step,
    torch_step,
    unique,
)


@dataclass(frozen=True)
class Target:
    """The ratio to reach, and what it was set against: one spelling, a library's fastest, or any peer's."""

    ratio: float
    library: str | None = None
    spelling: str | None = None

    def names(self, library: str, spelling: str) -> bool:
        return self.library in (None, library) and self.spelling in (None, spelling)


@dataclass(frozen=True)
class Workload:
    """Each group of libraries in `rivals` gets a ratio, against its fastest. The target applies to the first."""

    name: str
    build: Callable[[], Case]
    target: Target
    rivals: tuple[tuple[str, ...], ...] = (PEERS,)


_TABLE, _BAGS = (4 * MEGA, 64), (8_192, 32)
_MANY_TABLES = tuple(round(rows) for rows in np.geomspace(10, MEGA, 26))

WORKLOADS = (
    Workload("gather-uniform", partial(gather.case, _TABLE, 262_144), Target(1.8, TORCH)),
    Workload("gather-zipf", partial(gather.case, _TABLE, 262_144, zipf=True), Target(1.8, TORCH)),
    Workload("gather-wide", partial(gather.case, (50_257, 768), 8_192), Target(1.4, ONNX)),
    Workload("gather-narrow", partial(gather.case, (4 * MEGA, 16), 262_144, compiled=True), Target(2, JAX)),
    Workload("gather-last", partial(gather.case, (4_096, 4_096), 2_048, axis=1, compiled=True), Target(1.6, JAX)),
    Workload("gather-middle", partial(gather.case, (64, 1_024, 64), 512, axis=1), Target(1.8, ONNX)),
    Workload("bag", partial(bag.case, _TABLE, _BAGS), Target(1.4, TORCH)),
    Workload("bag-int8", partial(quantized.case, _TABLE, _BAGS, 8), Target(1.5, TORCH)),
    Workload("bag-int4", partial(quantized.case, _TABLE, _BAGS, 4), Target(1.2, TORCH)),
    Workload("add-uniform", partial(add.case, (MEGA, 64), 262_144), Target(1.7, JAX)),
    Workload("add-zipf", partial(add.case, (MEGA, 64), 262_144, zipf=True), Target(1.7, JAX)),
    Workload("add-float16", partial(add.case, (MEGA, 64), 262_144, dtype=np.float16), Target(2.6, JAX)),
    Workload("add-last", partial(add.case, (4_096, 4_096), 2_048, axis=1), Target(3.3, TORCH)),
    Workload("add-scalar", partial(add.case, (4_096,), 16 * MEGA), Target(1, TORCH, "scatter_add_")),
    Workload("one-hot-wide", partial(one_hot.case, 65_536, 1_000), Target(2.3, JAX)),
    Workload("one-hot-narrow", partial(one_hot.case, MEGA, 16), Target(1.5, TORCH)),
    Workload("coalesce", partial(coalesce.case, _TABLE, 262_144), Target(3, TORCH, "unique + index_add_")),
    Workload("unique", partial(unique.case, MEGA, 4 * MEGA), Target(5, TORCH)),
    Workload("step-sgd", partial(step.sgd, _TABLE, _BAGS), Target(3.5, TORCH, "optim.SGD")),
    Workload("step-adagrad", partial(step.adagrad, _TABLE, _BAGS), Target(9, TORCH, "optim.Adagrad")),
    Workload("step-adam", partial(step.adam, _TABLE, _BAGS), Target(9, TORCH, "optim.SparseAdam")),
    Workload("step-small", partial(small_step.case, (50_000, 10_000), 32, 1_024), Target(6, TORCH, "optim.Adagrad")),
    Workload("step-tables", partial(tables_step.case, _MANY_TABLES, 64, 2_048, 20), Target(1.5, FBGEMM)),
    Workload("step-torch", partial(torch_step.case, _TABLE, _BAGS), Target(4, TORCH, "optim.Adagrad")),
    Workload("step-torch-small", partial(torch_step.case, (50_000, 32), (32, 32)), Target(1.5, TORCH, "optim.Adagrad")),
    Workload("graph-sum", partial(graph.case, "sum", 2 * MEGA, 200_000, 64), Target(1.2)),
    Workload("graph-mean", partial(graph.case, "mean", 2 * MEGA, 200_000, 64), Target(1.2)),
    Workload("graph-max", partial(graph.case, "max", 2 * MEGA, 200_000, 64), Target(1.2)),
    Workload("tiny", gather.tiny, Target(4, TORCH), rivals=((TORCH,), (NUMPY,))),
)
