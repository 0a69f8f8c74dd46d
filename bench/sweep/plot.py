"""Draws a sweep: a panel for each series of sizes, and one for the settings and the combinations."""

from pathlib import Path
from typing import Any

from bench import plots
from bench.sweep.measure import Sweep
from bench.sweep.points import COMBINATIONS, CROWDING, OPS, VARIED, size

STYLES = {
    op: {"color": color, "marker": marker, "markersize": 4}
    for op, color, marker in zip(OPS, plots.COLORS, "os^", strict=True)
}
# Each series of sizes has a title, and labelled ticks.
CURVES = {
    "width": ("row width", {width: f"{width:,}" for width in (1, 4, 16, 64, 256, 1_024)}),
    "ids": ("number of ids", {16: "16", 1 << 10: "1K", 1 << 16: "64K", 1 << 22: "4M"}),
    "table": ("table size", {1 << shift: size(1 << shift) for shift in (18, 23, 28, 32)}),
}
# The ops stand side by side in a column of the last panel.
OP_SPACING = 0.22


def draw(sweep: Sweep, path: Path) -> None:
    figure = plots.pyplot.Figure(figsize=(9, 5.2), layout="constrained")
    panels = figure.subplot_mosaic([list(CURVES), ["rest"] * len(CURVES)], sharey=True)
    for name in CURVES:
        _draw_curves(panels[name], sweep, name)
    _draw_rest(panels["rest"], sweep)
    for axes in panels.values():
        axes.set_yscale("log")
        plots.style_ratios(axes, axes.yaxis)
        axes.axhline(1, color=plots.INK, linewidth=0.8)
    handles = [plots.pyplot.Line2D([], [], label=op, **style) for op, style in STYLES.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.supylabel("tuned PyTorch's time / rowkit's (higher is better)", fontsize="medium")
    plots.save(figure, path)


def _draw_curves(axes: Any, sweep: Sweep, name: str) -> None:
    title, ticks = CURVES[name]
    for op in OPS:
        points = sweep.series.get((name, op), [])
        sizes = [getattr(point, VARIED[name][0]) for point in points]
        axes.plot(sizes, [sweep.results[point].outcome.ratio() for point in points], linewidth=1.2, **STYLES[op])
    axes.set_xscale("log")
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlabel(title)


def _draw_rest(axes: Any, sweep: Sweep) -> None:
    columns: dict[str, int] = {}
    for (name, op), points in sweep.series.items():
        if name in (*CURVES, CROWDING):
            continue
        for point in points:
            title = "random mixes" if name == COMBINATIONS else sweep.describe(point).removeprefix("the ")
            place = columns.setdefault(title, len(columns)) + OP_SPACING * (OPS.index(op) - 1)
            axes.plot(place, sweep.results[point].outcome.ratio(), **STYLES[op])
    axes.set_xticks(range(len(columns)), [title.replace(" ", "\n") for title in columns])
