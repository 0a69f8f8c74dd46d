"""The whole programs and the workloads on the CPU: `python -m bench`."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import rowkit as rk
from bench import floor, libraries, machine, plots, suite
from bench.case import Workload
from bench.clock import HostClock
from bench.contest import Outcome, Rules
from bench.data import Source
from bench.libraries import COMPILED, CUPY, DETERMINISTIC
from bench.options import deliver, parse
from bench.outside import ENVIRONMENTS
from bench.outside.client import ROOT, Worker
from bench.programs import NEED_PYG, PROGRAMS, process
from bench.programs.report import comparisons, report
from bench.suite import Results
from bench.workloads import WORKLOADS

ROUNDS, QUICK_ROUNDS = 9, 5
PACKAGES = ("torch", "numpy", "jax", "onnxruntime", "pandas")
PYG_ENVIRONMENT = ".venv-oldest-torch"


def main() -> None:
    options = _parse()
    programs, workloads = (
        [workload for workload in listed if workload.name in options.names or not options.names]
        for listed in (PROGRAMS, WORKLOADS)
    )
    failures = _run_programs(programs, options).failures if programs else []
    if workloads and not options.programs:
        failures += _run_workloads(workloads, options).failures
    sys.exit(1 if failures else 0)


def _parse() -> argparse.Namespace:
    description = "Times rowkit against its peers on the CPU. ROWKIT_NUM_THREADS sets the threads of all of them."
    parser = argparse.ArgumentParser(
        "python -m bench", description=description, epilog=suite.EXIT_STATUS, allow_abbrev=False
    )
    parser.add_argument("--programs", action="store_true", help="run only the whole programs")
    parser.add_argument("--sweep", action="store_true", help="run the sweep instead; see --sweep --help")
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile, FBGEMM, TorchRec and MindSpore")
    parser.add_argument(
        "--pyg-python",
        type=Path,
        default=ROOT / PYG_ENVIRONMENT / "bin" / "python",
        metavar="PATH",
        help=f"a Python with rowkit and PyTorch Geometric, for {' and '.join(NEED_PYG)} "
        f"(default: that of {PYG_ENVIRONMENT})",
    )
    known = [workload.name for workload in [*PROGRAMS, *WORKLOADS]]
    options = parse(parser, known, f"default: {ROUNDS}, or {QUICK_ROUNDS} with --quick")
    if options.programs and options.names and not any(program.name in options.names for program in PROGRAMS):
        parser.error(f"--programs leaves nothing to run, since {options.names[0]} is not a whole program")
    options.rounds = options.rounds or (QUICK_ROUNDS if options.quick else ROUNDS)
    return options


def _run_programs(programs: Sequence[Workload], options: argparse.Namespace) -> Results:
    names_by_versions: dict[str, list[str]] = defaultdict(list)

    def measure(program: Workload) -> Outcome:
        python = options.pyg_python if program.name in NEED_PYG else Path(sys.executable)
        if not python.is_file():
            raise RuntimeError(f"there is no {python}; `make bench` installs it, and --pyg-python names another")
        outcome, versions = process.measure(python, program.name, options.rounds, with_workers=not options.quick)
        names_by_versions[versions].append(program.name)
        return outcome

    results = suite.run_each(programs, measure)
    setting = [
        *machine.describe_host(),
        *(f"Peers of {', '.join(names)}: {versions}" for versions, names in names_by_versions.items()),
        f"Rounds: {options.rounds}, or fewer for a slow spelling; a time is their median",
    ]
    deliver(report(results, setting, verbose=options.verbose), options, "programs")
    if options.plots and (compared := comparisons(results)):
        plots.draw_programs(compared, options.plots / "programs.svg")
    return results


def _run_workloads(workloads: Sequence[Workload], options: argparse.Namespace) -> Results:
    skipped = [CUPY, DETERMINISTIC, COMPILED] if options.quick else [CUPY, DETERMINISTIC]
    libraries.configure_torch()
    libraries.configure_jax()
    threads = rk.get_num_threads()
    bandwidth = floor.measure_bandwidth(threads)
    rules = Rules(
        clock=HostClock(),
        rounds=options.rounds,
        admits=lambda library, _: library not in skipped,
        workers={} if options.quick else {library: Worker(library, threads) for library in ENVIRONMENTS},
    )
    try:
        results = suite.run(workloads, Source, rules)
    finally:
        for worker in rules.workers.values():
            worker.close()

    setting = [
        *machine.describe(PACKAGES),
        *(f"In a process of its own: {worker.versions}" for worker in rules.workers.values() if worker.versions),
        f"Rounds: {rules.rounds}; a time is their median",
    ]
    deliver(suite.report(results, setting, bandwidth, verbose=options.verbose), options, "workloads")
    compared = {workload.name: outcome for workload, outcome in results.outcomes if outcome.peers}
    if options.plots and compared:
        plots.draw_ratios(compared, options.plots / "ratios.svg")
    return results
