"""The command line: picks the workloads, runs them and prints the report."""

import argparse
import multiprocessing
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

from tqdm import tqdm

import rowkit as rk
from bench import allocator, contest, floor, libraries, report, shortlist
from bench.contest import Outcome
from bench.entrants import Filter
from bench.options import parse, publish, select
from bench.outside import ENVIRONMENTS
from bench.outside.client import Worker
from bench.workloads import WORKLOADS, Workload

ROUNDS, QUICK_ROUNDS = 9, 5
# No ratio depends on the default-settings column, and its calls are the slowest.
MAX_DEFAULT_ROUNDS = 3


def main() -> None:
    options = _parse_arguments()
    rounds = options.rounds or (QUICK_ROUNDS if options.quick else ROUNDS)
    libraries.configure()
    bandwidth = floor.measure_bandwidth(rk.get_num_threads())
    workers = {} if options.quick else {library: Worker(library, rk.get_num_threads()) for library in ENVIRONMENTS}
    try:
        outcomes = _measure_tuned(options.workloads, rounds, workers, quick=options.quick)
    finally:
        for worker in workers.values():
            worker.close()
    skips_defaults = options.quick or options.no_defaults
    defaults = {} if skips_defaults else _measure_defaults(outcomes, min(rounds, MAX_DEFAULT_ROUNDS))
    versions = [worker.versions for worker in workers.values() if worker.versions]
    publish(report.render(outcomes, defaults, bandwidth, versions, rounds, verbose=options.verbose), options)
    if options.plots:
        # Only this option needs matplotlib.
        from bench import chart

        chart.draw(outcomes, options.plots / "ratios.svg")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Times rowkit against its peers on the CPU. ROWKIT_NUM_THREADS sets the threads of all of them.",
        epilog=f"workloads: {', '.join(workload.name for workload in WORKLOADS)}",
        allow_abbrev=False,
    )
    parser.add_argument("workloads", nargs="*", help="names or prefixes of names (default: all)")
    parser.add_argument("--sweep", action="store_true", help="run the sweep instead; see --sweep --help")
    parser.add_argument(
        "--quick",
        action="store_true",
        help="time only the spellings in PyTorch, NumPy, JAX and ONNX Runtime that were finalists in an earlier run",
    )
    parser.add_argument("--no-defaults", action="store_true", help="skip the default-settings column")
    options = parse(parser, f"default: {ROUNDS}, or {QUICK_ROUNDS} with --quick")
    options.workloads = select(parser, WORKLOADS, options.workloads)
    return options


def _measure_tuned(
    workloads: Sequence[Workload], rounds: int, workers: Mapping[str, Worker], *, quick: bool
) -> list[Outcome]:
    outcomes = []
    with tqdm(workloads, desc="tuned", unit="workload") as progress:
        for workload in progress:
            progress.set_postfix_str(workload.name)
            is_wanted: Filter = shortlist.quick_filter(workload) if quick else lambda library, name: True
            outcomes.append(contest.measure(workload, rounds, workers, is_wanted))
            shortlist.remember(outcomes[-1], replace=not quick)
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
