"""The command line: finds the card, runs the workloads and prints the report."""

import argparse
import sys
import time
from collections.abc import Sequence

import torch

import rowkit as rk
from bench.case import first_line
from bench.gpu import contest, libraries, report, timing
from bench.gpu.contest import Outcome
from bench.gpu.workloads import WORKLOADS, Workload
from bench.markdown import duration
from bench.options import parse, publish, select

DEVICE = "cuda:0"
ROUNDS = 9


def main() -> None:
    options = _parse_arguments()
    rounds = options.rounds or ROUNDS
    deadline = time.monotonic() + options.seconds
    _require_gpu()
    libraries.configure()
    bandwidth = timing.copy_bandwidth(DEVICE, rounds)
    setting = report.describe(DEVICE, bandwidth, rounds)
    outcomes, failures = _measure(options.workloads, rounds, deadline)
    publish(report.render(setting, outcomes, failures, bandwidth, verbose=options.verbose), options)
    sys.exit(1 if failures else 0)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench.gpu",
        description="Times rowkit against PyTorch on the first GPU that CUDA_VISIBLE_DEVICES allows. "
        "The exit status is 1 if a workload could not be measured, and does not depend on the targets.",
        epilog=f"workloads: {', '.join(workload.name for workload in WORKLOADS)}",
    )
    parser.add_argument("workloads", nargs="*", help="names or prefixes of names (default: all)")
    parser.add_argument(
        "--seconds", type=float, default=150, metavar="S", help="start no workload after S seconds (default: 150)"
    )
    options = parse(parser, f"default: {ROUNDS}", has_plots=False)
    options.workloads = select(parser, WORKLOADS, options.workloads)
    return options


def _require_gpu() -> None:
    try:
        rk.empty(0, device=DEVICE)
    except RuntimeError as error:
        sys.exit(f"error: this benchmark needs a GPU: {error}")
    if "stand-in" in rk.info()["gpu_names"][DEVICE]:
        sys.exit(f"error: this benchmark needs a GPU, and {DEVICE} is the tests' stand-in")
    if not torch.cuda.is_available():
        sys.exit(f"error: torch {torch.__version__} cannot use the GPU")


def _measure(workloads: Sequence[Workload], rounds: int, deadline: float) -> tuple[list[Outcome], list[str]]:
    """The outcomes, and why the other workloads have none. One that fails does not cost the rest their figures."""
    outcomes, failures = [], []
    for workload in workloads:
        if time.monotonic() > deadline:
            failures.append(f"{workload.name}: out of time; see --seconds")
            continue
        print(f"{workload.name}: ", end="", file=sys.stderr, flush=True)
        try:
            outcomes.append(contest.measure(workload, DEVICE, rounds))
            print(duration(outcomes[-1].rowkit), file=sys.stderr)
        except (MemoryError, RuntimeError) as error:
            failures.append(f"{workload.name}: {first_line(error)}")
            print(first_line(error), file=sys.stderr)
    return outcomes, failures
