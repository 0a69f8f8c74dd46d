"""The sweep's report, and the limits that it judges. A limit whose points were not run is left out."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from bench import machine
from bench.report import Report, Row, duration, verdict
from bench.sweep.measure import Sweep
from bench.sweep.points import BAG_LENGTH, Point, label, size

MIN_RATIO = 0.8
MIN_SHARE_AHEAD = 0.9
MAX_GROWTH = 12
MAX_CROWDED_SLOWDOWN = 1.5
NUM_WORST = 12


@dataclass(frozen=True)
class Finding:
    what: str
    measured: str
    limit: str
    is_met: bool


def build(sweep: Sweep, rounds: int, *, verbose: bool) -> Report:
    base = ", ".join(label(field.name, field.default) for field in fields(Point)[2:] if field.name != "threads")
    setting = [
        *machine.describe(["torch", "numpy"]),
        f"Instruction sets: {', '.join(sweep.isas)}",
        f"Base point: {base}, all threads, {sweep.isas[0]}; bags hold {BAG_LENGTH} ids",
        f"Rounds: {rounds}; a time is their median, and a ratio is PyTorch's fastest spelling's over rowkit's",
    ]
    findings = [*_ratios(sweep), *_growth(sweep), *_crowding(sweep)]
    worst = sorted(sweep.results, key=lambda point: sweep.results[point].outcome.ratio())[:NUM_WORST]
    in_order = dict.fromkeys(point for each in sweep.series.values() for point in each if point in sweep.results)
    tables = {
        "Summary": [{"what": each.what, "measured": each.measured} for each in findings],
        "The limits": [{"what": each.what, "limit": each.limit, "verdict": verdict(each.is_met)} for each in findings],
        "The worst points": [_point_row(sweep, point) for point in worst],
        "Every point": [_point_row(sweep, point) for point in in_order if verbose],
    }
    left_out = [
        f"Left out of {point.op} at {sweep.describe(point)}: {line}"
        for point, result in sweep.results.items()
        for line in result.outcome.left_out
    ]
    return Report(setting, tables, left_out)


def _ratios(sweep: Sweep) -> Iterator[Finding]:
    if ratios := [result.outcome.ratio() for result in sweep.results.values()]:
        yield Finding("the lowest ratio", f"{min(ratios):.2f}", f"at least {MIN_RATIO}", min(ratios) >= MIN_RATIO)
        ahead = sum(ratio > 1 for ratio in ratios)
        is_met = ahead / len(ratios) >= MIN_SHARE_AHEAD
        yield Finding("points where rowkit is ahead", f"{ahead} of {len(ratios)}", f"{MIN_SHARE_AHEAD:.0%}", is_met)


def _growth(sweep: Sweep) -> Iterator[Finding]:
    for op, growth in sweep.growth.items():
        yield Finding(f"{op}, 10x the ids: time", f"{growth:.1f}x", f"at most {MAX_GROWTH}x", growth <= MAX_GROWTH)
    for (name, op), points in sweep.series.items():
        if factor := {"ids": MAX_GROWTH, "table": 1}.get(name):
            small, large = (sweep.results[point].scratch_bytes for point in points[-2:])
            measured = f"{size(small)} to {size(large)}"
            yield Finding(f"{op}, 10x the {name}: scratch", measured, f"at most {factor}x", large <= factor * small)


def _crowding(sweep: Sweep) -> Iterator[Finding]:
    for cause in next(iter(sweep.crowding.values()), {}):
        worst, op, num_ids = max((each[cause], point.op, point.num_ids) for point, each in sweep.crowding.items())
        measured, limit = f"{worst:.2f}x, {op} of {num_ids:,} ids", f"at most {MAX_CROWDED_SLOWDOWN}x"
        yield Finding(f"{cause}: worst slowdown", measured, limit, worst <= MAX_CROWDED_SLOWDOWN)


def _point_row(sweep: Sweep, point: Point) -> Row:
    outcome = sweep.results[point].outcome
    return {
        "op": point.op,
        "point": sweep.describe(point),
        "rowkit": duration(outcome.subject.seconds),
        "PyTorch": duration(outcome.peers[0].time.seconds),
        "spelling": outcome.peers[0].name,
        "ratio": f"{outcome.ratio():.2f}",
        "scratch": size(sweep.results[point].scratch_bytes),
    }
