"""An OpenMP runtime's pinning of the main thread does not limit rowkit, and the user's own does."""

import ctypes.util
import os

import pytest
from support import run_script

CORES = sorted(getattr(os, "sched_getaffinity", lambda _: ())(0))[:2]
RUNTIMES = {name: ctypes.util.find_library(name) for name in ("gomp", "omp")}
pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="needs Linux and two cores")

BINDINGS = [
    ("gomp", {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}),
    ("gomp", {"GOMP_CPU_AFFINITY": " ".join(map(str, CORES[::-1]))}),
    ("omp", {"OMP_PLACES": "threads"}),
    ("omp", {"KMP_AFFINITY": "granularity=fine,compact,0,1"}),
]


def threads_and_cores(runtime, settings, before="", after="", cores=CORES):
    """The default thread count, and the cores of the main thread and of each worker, once a runtime has started."""
    if not RUNTIMES[runtime]:
        pytest.skip(f"needs lib{runtime}")
    source = f"""
        import ctypes, os, numpy
        os.sched_setaffinity(0, {cores})
        {before}
        ctypes.CDLL({RUNTIMES[runtime]!r}).omp_get_place_num()
        {after}
        import rowkit as rk
        others = set(os.listdir("/proc/self/task"))
        rk.gather(rk.ones((10, 64)), numpy.zeros(100_000, "int64"))
        workers = [sorted(os.sched_getaffinity(int(thread))) for thread in set(os.listdir("/proc/self/task")) - others]
        print(rk.get_num_threads(), len(os.sched_getaffinity(0)), workers)
    """
    return run_script(source, **settings)


@pytest.mark.parametrize(("runtime", "settings"), BINDINGS)
@pytest.mark.parametrize("before", ["", "import rowkit"])
def test_workers_run_on_all_the_places_of_a_runtime_that_pinned_the_main_thread(runtime, settings, before):
    assert threads_and_cores(runtime, settings, before) == f"2 1 {[CORES]}"


def test_a_mask_from_before_the_runtime_is_obeyed():
    assert threads_and_cores(*BINDINGS[0], cores=CORES[:1]) == "1 1 []"


def test_a_mask_from_after_the_runtime_is_obeyed():
    assert threads_and_cores(*BINDINGS[0], after=f"os.sched_setaffinity(0, {CORES[1:]})") == "1 1 []"
