"""Measures points, in a process whose instruction set was fixed when it started."""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

import rowkit as rk
from bench import allocator, timing
from bench.case import Call, Case, first_line, require_right
from bench.sweep import inputs
from bench.sweep.ops import CASES
from bench.sweep.points import OPS, Point
from bench.sweep.results import Crowding, Result
from bench.timing import Pace, Time

# Shorter than the workloads' blocks, for there are several times as many points.
PACE = Pace(warm_seconds=0.025, block_seconds=0.03)
ALL_THREADS = rk.get_num_threads()
OVERSUBSCRIPTION, MAX_THREADS = 4, 256
# Enough for PyTorch to use its pool, and little enough to leave the cache alone.
POOL_ELEMENTS = 1 << 17


def measure_points(points: Sequence[Point], rounds: int) -> dict[Point, Result]:
    """The points share a table. The adds come last, because they spoil its values."""
    table = _flat_table(points[0])
    ordered = sorted(points, key=lambda point: OPS.index(point.op))
    return {point: _measure(point, _build(point, table), rounds) for point in ordered}


def measure_growth(points: Sequence[Point], rounds: int) -> float:
    """The second point's time over the first's. They take turns, since the machine's speed drifts."""
    table = _flat_table(points[0])
    cases = [_build(point, table) for point in points]
    blocks = [partial(timing.time_block, require_right(case, case.rowkit)) for case in cases]
    small, large = timing.median_times(blocks, rounds)
    return large.seconds / small.seconds


def measure_crowding(points: Sequence[Point], rounds: int) -> dict[Point, Crowding]:
    table = _flat_table(points[0])
    ordered = sorted(points, key=lambda point: OPS.index(point.op))
    return {point: _crowd(_build(point, table), rounds) for point in ordered}


def _flat_table(point: Point) -> Any:
    allocator.release_free_memory()
    rk.empty_cache()
    torch.set_num_threads(ALL_THREADS)
    return inputs.flat_table(point.table_bytes, point.dtype, point.memory)


def _build(point: Point, flat: Any) -> Case:
    threads = ALL_THREADS if point.threads == "all" else 1
    rk.set_num_threads(threads)
    torch.set_num_threads(threads)
    table = flat[: len(flat) // point.width * point.width].view(-1, point.width)
    return CASES[point.op](table, inputs.id_sets(point, table))


def _measure(point: Point, case: Case, rounds: int) -> Result:
    try:
        ours = require_right(case, case.rowkit)
    except Exception as error:
        error.add_note(f"at {point}")
        raise
    scratch_bytes = _scratch_bytes(next(ours))
    timing.wait_until_quiet()
    probes, left_out = [], []
    for spelling in case.peers:
        try:
            calls = require_right(case, spelling)
        except Exception as error:
            left_out.append(f"{spelling.name}: {first_line(error)}")
        else:
            probes.append((timing.probe(calls, PACE), spelling.name, calls))
    if not probes:
        raise RuntimeError(f"PyTorch has no right spelling at {point}: {left_out}")
    _, name, theirs = min(probes)
    rowkit, peer = timing.median_times([partial(timing.time_block, calls, PACE) for calls in (ours, theirs)], rounds)
    return Result(rowkit.seconds, peer.seconds, name, scratch_bytes, left_out)


def _scratch_bytes(call: Call) -> int:
    """The peak during a call, over what is held while its result lives."""
    rk.empty_cache()
    _result = call()
    stats = rk.memory_stats()
    return stats["peak_bytes"] - stats["allocated_bytes"]


def _crowd(case: Case, rounds: int) -> Crowding:
    many = min(OVERSUBSCRIPTION * ALL_THREADS, MAX_THREADS)
    rk.set_num_threads(many)
    calls = require_right(case, case.rowkit)

    def with_threads(threads: int) -> Time:
        rk.set_num_threads(threads)
        return timing.time_block(calls)

    blocks = [partial(with_threads, threads) for threads in (1, ALL_THREADS, many)]
    times = [median.seconds for median in timing.median_times([*blocks, partial(_time_beside_torch, calls)], rounds)]
    return Crowding(min(times), *times[-2:])


def _time_beside_torch(calls: Iterator[Call]) -> Time:
    """Alternates with a parallel op of PyTorch, whose workers then spin, and counts rowkit's share of the time."""
    rk.set_num_threads(ALL_THREADS)
    work, samples = torch.zeros(POOL_ELEMENTS), []

    def alternate() -> None:
        work.add_(1)
        start = time.perf_counter()
        next(calls)()
        samples.append(time.perf_counter() - start)

    cores = timing.time_block(itertools.repeat(alternate)).cores
    # The first half is the warm-up.
    timed = samples[len(samples) // 2 :]
    return Time(sum(timed) / len(timed), cores)
