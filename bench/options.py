"""The command-line options that the benchmarks share."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from bench.report import Report

DOCS = Path(__file__).resolve().parents[1] / "docs"


def parse(
    parser: argparse.ArgumentParser, known: Sequence[str], default_rounds: str, *, is_in_manual: bool = True
) -> argparse.Namespace:
    """Adds the shared options and checks them, so that a mistake shows before the minutes of measuring.

    The result's `names` has those of the `known` names that the command line picks, and is empty if it picks none.
    """
    parser.add_argument("names", nargs="*", help=f"what to run, or prefixes of it (default: all): {', '.join(known)}")
    parser.add_argument("--rounds", type=int, metavar="N", help=f"take the median of N rounds ({default_rounds})")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list every time that was measured")
    parser.set_defaults(plots=None, publish=False, quick=False)
    if is_in_manual:
        parser.add_argument("--plots", type=Path, metavar="FOLDER", help="also draw the ratios, as SVG in FOLDER")
        parser.add_argument("--publish", action="store_true", help="also rewrite the table and the plot in docs/")
    options = parser.parse_intermixed_args()
    for prefix in options.names:
        if not pick(known, prefix):
            parser.error(f"nothing starts with {prefix!r}; --help lists the names")
    options.names = [name for name in known if any(name in pick(known, prefix) for prefix in options.names)]
    if options.publish:
        if options.names or options.quick:
            parser.error("--publish needs a full run, so it takes no names and no --quick")
        options.plots = options.plots or DOCS / "plots"
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.plots and not options.plots.is_dir():
        parser.error(f"--plots: there is no folder {options.plots}")
    if options.plots and not find_spec("matplotlib"):
        parser.error("drawing the plots needs matplotlib")
    return options


def pick(known: Sequence[str], prefix: str) -> list[str]:
    """The names that start with `prefix`. Whole words come first, so that `gat` does not also pick the gathers."""
    by_words = [name for name in known if f"{name}-".startswith(f"{prefix}-")]
    return by_words or [name for name in known if name.startswith(prefix)]


def deliver(report: Report, options: argparse.Namespace, section: str) -> None:
    """Prints the report and, with --publish, writes it to the place in the manual that `section` names."""
    print(report, end="")
    if options.publish:
        report.publish(DOCS / "performance.md", section)
