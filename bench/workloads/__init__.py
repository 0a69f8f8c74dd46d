"""The list of workloads. To add one, write a function that returns a `Case` and name it here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.case import Case
from bench.data import MEGA
from bench.libraries import NUMPY, PEERS, TORCH
from bench.workloads import add, bag, coalesce, gather, graph, one_hot, step, unique


@dataclass(frozen=True)
class Workload:
    """`required` is the ratio to reach. Each group of libraries in `rivals` gets a ratio, against its fastest."""

    name: str
    build: Callable[[], Case]
    required: float = 1.2
    rivals: tuple[tuple[str, ...], ...] = (PEERS,)


WORKLOADS = (
    Workload("gather-uniform", partial(gather.case, (4 * MEGA, 64), 262_144)),
    Workload("gather-zipf", partial(gather.case, (4 * MEGA, 64), 262_144, zipf=True)),
    Workload("gather-wide", partial(gather.case, (50_257, 768), 8_192)),
    Workload("gather-narrow", partial(gather.case, (4 * MEGA, 16), 262_144)),
    Workload("gather-last", partial(gather.case, (4_096, 4_096), 2_048, axis=1)),
    Workload("gather-middle", partial(gather.case, (64, 1_024, 64), 512, axis=1)),
    Workload("bag", partial(bag.case, (4 * MEGA, 64), (8_192, 32))),
    Workload("add-uniform", partial(add.case, (MEGA, 64), 262_144)),
    Workload("add-zipf", partial(add.case, (MEGA, 64), 262_144, zipf=True)),
    Workload("add-float16", partial(add.case, (MEGA, 64), 262_144, dtype=np.float16)),
    Workload("add-last", partial(add.case, (4_096, 4_096), 2_048, axis=1)),
    Workload("add-scalar", partial(add.case, (4_096,), 16 * MEGA), required=0.9),
    Workload("one-hot-wide", partial(one_hot.case, 65_536, 1_000)),
    Workload("one-hot-narrow", partial(one_hot.case, MEGA, 16)),
    Workload("coalesce", partial(coalesce.case, (4 * MEGA, 64), 262_144)),
    Workload("unique", partial(unique.case, MEGA, 4 * MEGA)),
    Workload("step-sgd", partial(step.sgd, (4 * MEGA, 64), (8_192, 32))),
    Workload("step-adagrad", partial(step.adagrad, (4 * MEGA, 64), (8_192, 32)), required=3.0),
    Workload("step-adam", partial(step.adam, (4 * MEGA, 64), (8_192, 32))),
    Workload("graph-sum", partial(graph.case, "sum", 2 * MEGA, 200_000, 64)),
    Workload("graph-mean", partial(graph.case, "mean", 2 * MEGA, 200_000, 64)),
    Workload("graph-max", partial(graph.case, "max", 2 * MEGA, 200_000, 64)),
    Workload("tiny", gather.tiny, rivals=((TORCH,), (NUMPY,))),
)
