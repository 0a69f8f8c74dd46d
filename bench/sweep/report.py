"""The sweep's report, as Markdown that also reads well in a terminal."""

from dataclasses import fields

from bench import machine
from bench.markdown import Row, duration, table
from bench.sweep import limits
from bench.sweep.points import BAG_LENGTH, Point, label, size
from bench.sweep.results import Crowding, Sweep

NUM_WORST = 12


def render(sweep: Sweep, rounds: int, *, verbose: bool) -> str:
    base = ", ".join(label(field.name, field.default) for field in fields(Point)[2:] if field.name != "threads")
    setting = [
        *machine.describe(["torch", "numpy"]),
        f"Instruction sets: {', '.join(sweep.isas)}",
        f"Base point: {base}, all threads, {sweep.isas[0]}; bags hold {BAG_LENGTH} ids",
        f"Rounds: {rounds}; a time is their median, and a ratio is PyTorch's fastest spelling's over rowkit's",
    ]
    worst = sorted(sweep.results, key=lambda point: sweep.results[point].ratio)[:NUM_WORST]
    tables = {
        "The limits": [
            {"limit": verdict.limit, "measured": verdict.measured, "verdict": "holds" if verdict.holds else "broken"}
            for verdict in limits.judge(sweep)
        ],
        "The worst points": [_point_row(sweep, point) for point in worst],
        "rowkit on crowded cores": [_crowding_row(*item) for item in sweep.crowding.items()],
        "Every point": [_point_row(sweep, point) for point in _in_order(sweep) if verbose],
    }
    left_out = [
        f"- Left out of {point.op} at {sweep.describe(point)}: {line}"
        for point, result in sweep.results.items()
        for line in result.left_out
    ]
    sections = [
        "\n".join(f"- {line}" for line in setting),
        *(f"{title}:\n\n{table(rows)}" for title, rows in tables.items() if rows),
        "\n".join(left_out),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _in_order(sweep: Sweep) -> list[Point]:
    return list(dict.fromkeys(point for each in sweep.series.values() for point in each if point in sweep.results))


def _point_row(sweep: Sweep, point: Point) -> Row:
    result = sweep.results[point]
    return {
        "op": point.op,
        "point": sweep.describe(point),
        "rowkit": duration(result.rowkit),
        "PyTorch": duration(result.torch),
        "spelling": result.spelling,
        "ratio": f"{result.ratio:.2f}",
        "scratch": size(result.scratch_bytes),
    }


def _crowding_row(point: Point, times: Crowding) -> Row:
    return {
        "op": point.op,
        "ids": f"{point.num_ids:,}",
        "best": duration(times.best),
        "more threads than cores": f"{times.oversubscribed / times.best:.2f}x",
        "beside PyTorch's pool": f"{times.beside_torch / times.best:.2f}x",
    }
