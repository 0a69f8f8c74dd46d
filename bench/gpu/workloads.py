"""The list of workloads and their targets: the CPU's shapes, with 16 times the ids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from bench.case import Case
from bench.data import MEGA
from bench.gpu import cases
from bench.gpu.libraries import CUPY, DETERMINISTIC, TORCH

UNIFORM = "rowkit on uniform ids"


@dataclass(frozen=True)
class Target:
    """The fastest spelling in `libraries` must take at least `ratio` times as long as rowkit."""

    libraries: tuple[str, ...]
    ratio: float | None


@dataclass(frozen=True)
class Workload:
    """`build` takes a `Source`. `bandwidth` is the share of the card's copy bandwidth that rowkit must reach."""

    name: str
    build: Callable[..., Case]
    targets: tuple[Target, ...]
    bandwidth: float | None = None


def _against_peers(ratio: float | None) -> tuple[Target, ...]:
    return (Target((TORCH, CUPY), ratio),)


def _copying(name: str, build: Callable[..., Case]) -> Workload:
    return Workload(name, build, _against_peers(1.0), bandwidth=0.8)


def _adding(name: str, build: Callable[..., Case]) -> Workload:
    return Workload(name, build, (Target((DETERMINISTIC,), 2.0), *_against_peers(0.8)))


def _all_equal(name: str, build: Callable[..., Case]) -> Workload:
    return Workload(name, partial(build, pattern="equal"), (Target((UNIFORM,), 0.5),))


_gather = partial(cases.gather, shape=(4 * MEGA, 64), num_ids=16 * 262_144)
_bag = partial(cases.bag, shape=(4 * MEGA, 64), ids_shape=(16 * 8_192, 32))
_add = partial(cases.add, shape=(MEGA, 64), num_ids=16 * 262_144)
_step = partial(cases.step, shape=(4 * MEGA, 64), ids_shape=(16 * 8_192, 32))

WORKLOADS = (
    _copying("gather-uniform", _gather),
    _copying("gather-zipf", partial(_gather, pattern="zipf")),
    _copying("gather-wide", partial(_gather, shape=(50_257, 768), num_ids=16 * 8_192)),
    _copying("gather-narrow", partial(_gather, shape=(4 * MEGA, 16))),
    _copying("gather-last", partial(_gather, shape=(4_096, 4_096), num_ids=16 * 2_048, axis=1)),
    _copying("gather-middle", partial(_gather, shape=(64, 1_024, 64), num_ids=16 * 512, axis=1)),
    Workload("bag", _bag, _against_peers(1.5)),
    _adding("add-uniform", _add),
    _adding("add-zipf", partial(_add, pattern="zipf")),
    _adding("add-float16", partial(_add, dtype=torch.float16)),
    _adding("add-last", partial(_add, shape=(4_096, 4_096), num_ids=16 * 2_048, axis=1)),
    _adding("add-scalar", partial(_add, shape=(4_096,), num_ids=16 * 16 * MEGA)),
    _copying("one-hot-wide", partial(cases.one_hot, num_ids=16 * 65_536, depth=1_000)),
    _copying("one-hot-narrow", partial(cases.one_hot, num_ids=16 * MEGA, depth=16)),
    Workload("coalesce", partial(cases.coalesce, shape=(4 * MEGA, 64), num_ids=16 * 262_144), _against_peers(None)),
    Workload("unique", partial(cases.unique, num_ids=16 * MEGA, limit=4 * MEGA), _against_peers(None)),
    Workload("step-sgd", partial(_step, optimizer="SGD"), _against_peers(3.0)),
    Workload("step-adagrad", partial(_step, optimizer="Adagrad"), _against_peers(3.0)),
    Workload("step-adam", partial(_step, optimizer="Adam"), _against_peers(3.0)),
    Workload(
        "step-small",
        partial(cases.small_step, num_rows=(50_000, 10_000), width=32, batch_size=16 * 1_024),
        _against_peers(3.0),
    ),
    Workload("tiny", partial(_gather, shape=(3, 2, 2), num_ids=16 * 2), _against_peers(None)),
    _all_equal("equal-gather", _gather),
    _all_equal("equal-bag", _bag),
    _all_equal("equal-add", _add),
    _all_equal("equal-step", partial(_step, optimizer="SGD")),
)
