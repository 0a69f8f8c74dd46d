"""The limits that a sweep must keep. One whose points were not run is not judged."""

from collections.abc import Iterator
from dataclasses import dataclass

from bench.sweep.points import size
from bench.sweep.results import Sweep

MIN_RATIO = 0.8
MIN_SHARE_AHEAD = 0.9
MAX_GROWTH = 12
MAX_CROWDED_SLOWDOWN = 1.5


@dataclass(frozen=True)
class Verdict:
    limit: str
    measured: str
    holds: bool


def judge(sweep: Sweep) -> list[Verdict]:
    return [*_ratios(sweep), *_growth(sweep), *_crowding(sweep)]


def _ratios(sweep: Sweep) -> Iterator[Verdict]:
    ratios = [result.ratio for result in sweep.results.values()]
    if not ratios:
        return
    below, ahead = sum(ratio < MIN_RATIO for ratio in ratios), sum(ratio > 1 for ratio in ratios)
    yield Verdict(f"no ratio below {MIN_RATIO}", f"lowest {min(ratios):.2f}; {below} below", below == 0)
    share = ahead / len(ratios)
    measured = f"{ahead} of {len(ratios)}, {share:.0%}"
    yield Verdict(f"ahead at {MIN_SHARE_AHEAD:.0%} of the points", measured, share >= MIN_SHARE_AHEAD)


def _growth(sweep: Sweep) -> Iterator[Verdict]:
    for (name, op), points in sweep.series.items():
        if name not in ("ids", "table"):
            continue
        small, large = (sweep.results[point] for point in points[-2:])
        scratch = f"{size(small.scratch_bytes)} to {size(large.scratch_bytes)}"
        if name == "table":
            yield Verdict(f"{op}, 10x the table: no more scratch", scratch, large.scratch_bytes <= small.scratch_bytes)
            continue
        limit, growth = f"{op}, 10x the ids: at most {MAX_GROWTH}x the", sweep.growth[op]
        yield Verdict(f"{limit} time", f"{growth:.1f}x", growth <= MAX_GROWTH)
        yield Verdict(f"{limit} scratch", scratch, large.scratch_bytes <= MAX_GROWTH * small.scratch_bytes)


def _crowding(sweep: Sweep) -> Iterator[Verdict]:
    slowdowns = {
        "more threads than cores": {point: each.oversubscribed / each.best for point, each in sweep.crowding.items()},
        "beside PyTorch's pool": {point: each.beside_torch / each.best for point, each in sweep.crowding.items()},
    }
    for name, by_point in slowdowns.items():
        if by_point:
            point, worst = max(by_point.items(), key=lambda item: item[1])
            limit = f"{name}: at most {MAX_CROWDED_SLOWDOWN}x the best time"
            yield Verdict(limit, f"{worst:.2f}x, {point.op} of {point.num_ids:,} ids", worst <= MAX_CROWDED_SLOWDOWN)
