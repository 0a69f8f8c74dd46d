"""Draws the headline ratios as bars, which start at 1 so that a loss points the other way."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench import figures
from bench.contest import Outcome

ROW_INCHES = 0.22


def draw(outcomes: Sequence[Outcome], path: Path) -> None:
    rows = [(outcome, rival) for outcome in outcomes for rival in outcome.rivals()]
    ratios = [outcome.ratio(rival) for outcome, rival in rows]
    figure = Figure(figsize=(7, 0.8 + ROW_INCHES * len(rows)), layout="constrained")
    axes = figure.subplots()
    for place, ((_, rival), ratio) in enumerate(zip(rows, ratios, strict=True)):
        axes.barh(place, ratio - 1, height=0.7, left=1, color=figures.COLORS[0 if ratio >= 1 else 1])
        text = f"{ratio:.2f}  vs {rival.library}"
        axes.annotate(text, (max(ratio, 1), place), (4, 0), textcoords="offset points", va="center", fontsize="small")
    axes.set_yticks(range(len(rows)), [outcome.workload.name for outcome, _ in rows])
    axes.set_xscale("log")
    # The room on the right is for the labels.
    axes.set(xlim=(0.9 * min(1, *ratios), 2 * max(1, *ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("the fastest tuned peer's time / rowkit's (higher is better)")
    axes.axvline(1, color=figures.INK, linewidth=0.8)
    figures.style_ratios(axes, axes.xaxis)
    figures.save(figure, path)
