"""Measures points, in a process whose instruction set was fixed when it started."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import torch

import rowkit as rk
from bench import contest, libraries
from bench.case import Call, Case, require_right
from bench.clock import HostClock, Time
from bench.contest import Outcome, Rules
from bench.sweep import inputs
from bench.sweep.ops import CASES
from bench.sweep.points import OPS, Point

# These blocks are shorter than the workloads', because there are several times as many points.
POINT_CLOCK = HostClock(warm_seconds=0.025, block_seconds=0.03)
ALL_THREADS = rk.get_num_threads()
OVERSUBSCRIPTION, MAX_THREADS = 4, 256
# An op on this many elements makes PyTorch use its pool, and leaves the cache alone.
POOL_ELEMENTS = 1 << 17

_Measured = TypeVar("_Measured")


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    scratch_bytes: int


@dataclass
class Sweep:
    """What a sweep found. `series` lists the points that were asked for, by series and op.

    `isas` starts with the base point's. `growth` has each op's time for the most ids over its time for a tenth of them.
    """

    isas: list[str]
    series: dict[tuple[str, str], list[Point]]
    results: dict[Point, Result] = field(default_factory=dict)
    growth: dict[str, float] = field(default_factory=dict)
    crowding: dict[Point, dict[str, float]] = field(default_factory=dict)

    def describe(self, point: Point) -> str:
        return point.differences(Point(point.op, self.isas[0]))


def each_point(
    measure: Callable[[Case, int], _Measured], points: Sequence[Point], rounds: int
) -> dict[Point, _Measured]:
    """Applies `measure` to points that share a table. The adds come last, because they spoil its values."""
    table, measured = _flat_table(points[0]), {}
    for point in sorted(points, key=lambda point: OPS.index(point.op)):
        try:
            measured[point] = measure(_build(point, table), rounds)
        except Exception as error:
            error.add_note(f"at {point}")
            raise
    return measured


def against_torch(case: Case, rounds: int) -> Result:
    scratch_bytes = _scratch_bytes(next(require_right(case, case.subject)))
    outcome = contest.measure(case, Rules(POINT_CLOCK, rounds, max_finalists=1, has_control=False))
    if not outcome.peers:
        raise RuntimeError(f"PyTorch has no right spelling: {outcome.left_out}")
    return Result(outcome, scratch_bytes)


def growth(small: Point, large: Point, rounds: int) -> float:
    """rowkit's time at the large point over its time at the small one."""
    table = _flat_table(small)
    case = replace(_build(small, table), peers=[], baselines=[_build(large, table)])
    return contest.measure(case, Rules(HostClock(), rounds, has_control=False)).ratio()


def crowding(case: Case, rounds: int) -> dict[str, float]:
    """How many times its best time rowkit takes on crowded cores, by what crowds them."""
    many = min(OVERSUBSCRIPTION * ALL_THREADS, MAX_THREADS)
    rk.set_num_threads(many)
    calls = require_right(case, case.subject)

    def with_threads(threads: int) -> Time:
        rk.set_num_threads(threads)
        return HostClock().time_block(calls)

    blocks = [partial(with_threads, threads) for threads in (1, ALL_THREADS, many)]
    times = [median.seconds for median in contest.median_times([*blocks, partial(_time_beside_torch, calls)], rounds)]
    return {"more threads than cores": times[-2] / min(times), "beside PyTorch's pool": times[-1] / min(times)}


def _flat_table(point: Point) -> Any:
    libraries.release_memory()
    torch.set_num_threads(ALL_THREADS)
    return inputs.flat_table(point.table_bytes, point.dtype, point.memory)


def _build(point: Point, flat: Any) -> Case:
    threads = ALL_THREADS if point.threads == "all" else 1
    rk.set_num_threads(threads)
    torch.set_num_threads(threads)
    table = flat[: len(flat) // point.width * point.width].view(-1, point.width)
    return CASES[point.op](table, inputs.id_sets(point, table))


def _scratch_bytes(call: Call) -> int:
    """The peak memory of a call, less what is still held while its result lives."""
    rk.empty_cache()
    _result = call()
    stats = rk.memory_stats()
    return stats["peak_bytes"] - stats["allocated_bytes"]


def _time_beside_torch(calls: Iterator[Call]) -> Time:
    """Alternates with a parallel op of PyTorch, whose workers then spin, and counts rowkit's share of the time."""
    rk.set_num_threads(ALL_THREADS)
    work, clock, samples = torch.zeros(POOL_ELEMENTS), HostClock(), []

    def alternate() -> None:
        work.add_(1)
        samples.append(clock.measure(next(calls)).seconds)

    clock.time_block(itertools.repeat(alternate))
    # The first half is the warm-up.
    timed = samples[len(samples) // 2 :]
    return Time(sum(timed) / len(timed))
