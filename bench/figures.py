"""The look that the plots share."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.ticker import LogLocator

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73")
INK, GRID = "#333333", "#e4e4e4"
# Beyond this span, ticks at 2 and 5 would crowd those at the powers of ten.
MAX_FINE_SPAN = 500


def style_ratios(axes: Any, axis: Any) -> None:
    """Gives a logarithmic axis of ratios plain numbers and a light grid."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < MAX_FINE_SPAN else (1,), numticks=20))
    axis.set_major_formatter("{x:g}")
    axis.grid(color=GRID)
    axes.minorticks_off()
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Any, path: Path) -> None:
    """Text stays text, which keeps the file small, and the same figure gives the same bytes."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rowkit"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
