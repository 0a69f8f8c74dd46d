"""Draws the programs' and the workloads' ratios, and holds the style that the sweep's plot shares."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.contest import Outcome
from bench.libraries import LazyModule
from bench.programs.report import Comparison
from bench.report import size

# A run that draws nothing does not need matplotlib.
pyplot = LazyModule("matplotlib.pyplot")

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73")
INK, GRID = "#333333", "#e4e4e4"
# Beyond this span, ticks at 2 and 5 would crowd those at the powers of ten.
MAX_FINE_SPAN = 500
ROW_INCHES = 0.22


def draw_programs(comparisons: Sequence[Comparison], path: Path) -> None:
    """Draws a row for each program and peer, with a bar for the time and one for the peak memory."""
    figure = pyplot.Figure(figsize=(9, 0.8 + ROW_INCHES * len(comparisons)), layout="constrained")
    times, memories = figure.subplots(1, 2, sharey=True)
    ratios = [row.outcome.ratio(row.peer) for row in comparisons]
    _draw_bars(times, [(ratio, f"{ratio:.2f}") for ratio in ratios], "the peer's time / rowkit's")
    peaks = [(row.outcome.peak_bytes, row.peer.peak_bytes) for row in comparisons]
    bars = [(theirs / ours if ours and theirs else 1, f"{size(theirs)} / {size(ours)}") for ours, theirs in peaks]
    _draw_bars(memories, bars, "the peer's peak memory / rowkit's", label_room=0.45)
    times.set_yticks(range(len(comparisons)), [f"{row.program}  vs {row.peer}" for row in comparisons])
    save(figure, path)


def draw_ratios(outcomes: Mapping[str, Outcome], path: Path) -> None:
    """Draws a bar for each workload."""
    figure = pyplot.Figure(figsize=(7, 0.8 + ROW_INCHES * len(outcomes)), layout="constrained")
    axes = figure.subplots()
    bars = [(each.ratio(), f"{each.ratio():.2f}  vs {each.peers[0].library}") for each in outcomes.values()]
    _draw_bars(axes, bars, "the fastest tuned peer's time / rowkit's (higher is better)")
    axes.set_yticks(range(len(outcomes)), list(outcomes))
    save(figure, path)


def _draw_bars(axes: Any, bars: Sequence[tuple[float, str]], title: str, label_room: float = 0.25) -> None:
    """Draws each ratio with its label. The bars start at 1, so that a loss points the other way.

    `label_room` is the share of the width that is left free on the right.
    """
    for place, (ratio, label) in enumerate(bars):
        axes.barh(place, ratio - 1, height=0.7, left=1, color=COLORS[0 if ratio >= 1 else 1])
        axes.annotate(label, (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", fontsize="small")
    ratios = [ratio for ratio, _ in bars]
    low, high = 0.9 * min(1, *ratios), max(2, *ratios)
    axes.set_xscale("log")
    axes.set(xlim=(low, low * (high / low) ** (1 / (1 - label_room))), ylim=(len(bars) - 0.4, -0.6), xlabel=title)
    axes.axvline(1, color=INK, linewidth=0.8)
    style_ratios(axes, axes.xaxis)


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
