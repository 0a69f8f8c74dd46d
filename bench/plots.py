"""Draws the workloads' ratios, and holds the style that the sweep's plot shares."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.contest import Outcome
from bench.libraries import LazyModule

# A run that draws nothing does not need matplotlib.
pyplot = LazyModule("matplotlib.pyplot")

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73")
INK, GRID = "#333333", "#e4e4e4"
# Beyond this span, ticks at 2 and 5 would crowd those at the powers of ten.
MAX_FINE_SPAN = 500
ROW_INCHES = 0.22


def draw_ratios(outcomes: Mapping[str, Outcome], path: Path) -> None:
    """Draws a bar for each workload. The bars start at 1, so that a loss points the other way."""
    ratios = [outcome.ratio() for outcome in outcomes.values()]
    figure = pyplot.Figure(figsize=(7, 0.8 + ROW_INCHES * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for place, (outcome, ratio) in enumerate(zip(outcomes.values(), ratios, strict=True)):
        axes.barh(place, ratio - 1, height=0.7, left=1, color=COLORS[0 if ratio >= 1 else 1])
        text = f"{ratio:.2f}  vs {outcome.peers[0].library}"
        axes.annotate(text, (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", fontsize="small")
    axes.set_yticks(range(len(ratios)), list(outcomes))
    axes.set_xscale("log")
    # The room on the right is for the labels.
    axes.set(xlim=(0.9 * min(1, *ratios), 2 * max(1, *ratios)), ylim=(len(ratios) - 0.4, -0.6))
    axes.set_xlabel("the fastest tuned peer's time / rowkit's (higher is better)")
    axes.axvline(1, color=INK, linewidth=0.8)
    style_ratios(axes, axes.xaxis)
    save(figure, path)


def style_ratios(axes: Any, axis: Any) -> None:
    """Gives a logarithmic axis of ratios plain numbers and a light grid."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(pyplot.LogLocator(subs=(1, 2, 5) if high / low < MAX_FINE_SPAN else (1,), numticks=20))
    axis.set_major_formatter("{x:g}")
    axis.grid(color=GRID)
    axes.minorticks_off()
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Any, path: Path) -> None:
    """Writes SVG with its text as text, which keeps the file small. The same figure always gives the same bytes."""
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rowkit"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
