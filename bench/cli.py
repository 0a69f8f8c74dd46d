"""The command line: picks the workloads, runs them and prints the report."""

import argparse
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

import rowkit as rk
from bench import allocator, contest, floor, libraries, report
from bench.contest import Outcome
from bench.workloads import WORKLOADS, Workload

# No ratio depends on the default-settings column, and its calls are the slowest.
MAX_DEFAULT_ROUNDS = 3


def main() -> None:
    options = _parse_arguments()
    libraries.configure()
    bandwidth = floor.measure_bandwidth(rk.get_num_threads())
    outcomes = _measure_tuned(_select(options.workloads), options.rounds)
    defaults = {} if options.no_defaults else _measure_defaults(outcomes, min(options.rounds, MAX_DEFAULT_ROUNDS))
    text = report.render(outcomes, defaults, bandwidth, options.rounds, verbose=options.verbose)
    print(text, end="")
    if options.markdown:
        options.markdown.write_text(text, encoding="utf-8")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Times rowkit against its peers on the CPU. ROWKIT_NUM_THREADS sets the threads of all of them.",
        epilog=f"workloads: {', '.join(workload.name for workload in WORKLOADS)}",
    )
    parser.add_argument("workloads", nargs="*", help="names or prefixes of names (default: all)")
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="take the median of N rounds (default: 9)")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the report to FILE")
    parser.add_argument("--no-defaults", action="store_true", help="skip the default-settings column")
    parser.add_argument("-v", "--verbose", action="store_true", help="also list every spelling's time")
    options = parser.parse_args()
    for prefix in options.workloads:
        if not _select([prefix]):
            parser.error(f"no workload starts with {prefix!r}; --help lists them")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.markdown and not options.markdown.parent.is_dir():
        parser.error(f"--markdown: there is no folder {options.markdown.parent}")
    return options


def _select(prefixes: Sequence[str]) -> list[Workload]:
    return [workload for workload in WORKLOADS if not prefixes or workload.name.startswith(tuple(prefixes))]


def _measure_tuned(workloads: Sequence[Workload], rounds: int) -> list[Outcome]:
    outcomes = []
    with tqdm(workloads, desc="tuned", unit="workload") as progress:
        for workload in progress:
            progress.set_postfix_str(workload.name)
            outcomes.append(contest.measure(workload, rounds))
    return outcomes


def _measure_defaults(outcomes: Sequence[Outcome], rounds: int) -> report.Defaults:
    contest.release_memory()
    allocator.untune_children()
    defaults = {}
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), libraries.configure) as child,
        tqdm(outcomes, desc="defaults", unit="workload") as progress,
    ):
        for outcome in progress:
            progress.set_postfix_str(outcome.workload.name)
            rivals = [rival.library for rival in outcome.rivals()]
            job = child.submit(contest.measure_everyday, outcome.workload, rivals, rounds)
            defaults[outcome.workload.name] = job.result()
    return defaults
