"""The command-line options that the benchmarks share."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, TypeVar


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_Workload = TypeVar("_Workload", bound=_Named)


def parse(parser: argparse.ArgumentParser, default_rounds: str, *, has_plots: bool = True) -> argparse.Namespace:
    """Adds the shared options. A mistake in them must show before the minutes of measuring."""
    parser.add_argument("--rounds", type=int, metavar="N", help=f"take the median of N rounds ({default_rounds})")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the report to FILE")
    parser.set_defaults(plots=None)
    if has_plots:
        parser.add_argument("--plots", type=Path, metavar="FOLDER", help="also draw the ratios, as SVG in FOLDER")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list every time that was measured")
    options = parser.parse_intermixed_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.markdown and not options.markdown.parent.is_dir():
        parser.error(f"--markdown: there is no folder {options.markdown.parent}")
    if options.plots and not options.plots.is_dir():
        parser.error(f"--plots: there is no folder {options.plots}")
    if options.plots and not find_spec("matplotlib"):
        parser.error("--plots needs matplotlib")
    return options


def select(parser: argparse.ArgumentParser, workloads: Sequence[_Workload], prefixes: Sequence[str]) -> list[_Workload]:
    """The workloads whose names start with one of the prefixes, or all of them if there is none."""
    for prefix in prefixes:
        if not any(workload.name.startswith(prefix) for workload in workloads):
            parser.error(f"no workload starts with {prefix!r}; --help lists them")
    return [workload for workload in workloads if not prefixes or workload.name.startswith(tuple(prefixes))]


def publish(report: str, options: argparse.Namespace) -> None:
    print(report, end="")
    if options.markdown:
        options.markdown.write_text(report, encoding="utf-8")
