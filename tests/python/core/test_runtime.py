"""`info`, the thread count, the environment and devices."""

import importlib.metadata
import os
import platform

import pytest
from support import python, raises, run_script, threads

import rowkit as rk

ISAS = ("portable", "avx2", "avx512", "neon")
NUM_GPUS = len(rk.info()["devices"]) - 1
needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")


def test_info():
    info = rk.info()
    assert info["version"] == rk.__version__ == importlib.metadata.version("rowkit")
    assert info["isa"] in ISAS
    assert info["threads"] == rk.get_num_threads() >= 1
    assert info["devices"] == ["cpu", *(f"cuda:{index}" for index in range(NUM_GPUS))]


def test_without_a_gpu_the_only_device_is_the_cpu():
    source = "import rowkit; print(rowkit.info()['devices'])"
    assert run_script(source, CUDA_VISIBLE_DEVICES="", ROWKIT_CUDA_LIBRARY="") == "['cpu']"


def test_the_module_prints_the_info():
    done = python("-m", "rowkit", ROWKIT_ISA="portable", ROWKIT_NUM_THREADS="13")
    assert (done.returncode, done.stderr) == (0, "")
    assert [part for part in (*rk.info(), rk.__version__, "portable", "13", "cpu") if part not in done.stdout] == []


def test_the_thread_count_can_be_set():
    with threads(5):
        assert rk.get_num_threads() == rk.info()["threads"] == 5


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)])
def test_a_bad_thread_count_changes_nothing(count, error):
    with threads(3):
        with raises(error):
            rk.set_num_threads(count)
        assert rk.get_num_threads() == 3


@pytest.mark.parametrize("value", ["0", "-2", "many", ""])
def test_a_bad_thread_variable_is_ignored_or_named(value):
    done = python("-c", "import rowkit; print(rowkit.get_num_threads())", ROWKIT_NUM_THREADS=value)
    assert int(done.stdout) >= 1 if done.returncode == 0 else "ROWKIT_NUM_THREADS" in done.stderr


@needs_affinity
def test_the_default_thread_count_respects_affinity():
    source = """
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        import rowkit
        print(rowkit.get_num_threads())
    """
    assert run_script(source) == "1"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_the_pool_starts_only_for_a_large_op():
    source = """
        import os, numpy
        before = len(os.listdir("/proc/self/task"))
        import rowkit as rk
        rk.gather([1.0, 2.0], [1])
        small = len(os.listdir("/proc/self/task"))
        rk.gather(rk.ones((10, 64)), numpy.zeros(100_000, "int64"))
        print(small - before, len(os.listdir("/proc/self/task")) - before)
    """
    assert run_script(source, ROWKIT_NUM_THREADS="3") == "0 2"


@pytest.mark.parametrize("isa", ["sse9", "avx2" if platform.machine() in ("arm64", "aarch64") else "neon"])
def test_an_instruction_set_that_the_cpu_lacks_stops_the_import(isa):
    message = python("-c", "import rowkit", ROWKIT_ISA=isa).stderr.splitlines()[-1]
    assert message.startswith("RuntimeError")
    assert isa in message


def test_the_default_is_the_best_instruction_set():
    source = "import rowkit; print(rowkit.info()['isa'])"
    best = next(isa for isa in reversed(ISAS) if python("-c", source, ROWKIT_ISA=isa).returncode == 0)
    assert run_script(source) == best


ON_DEVICE = {
    "Tensor": lambda device: rk.Tensor([1.0], device=device),
    "zeros": lambda device: rk.zeros((1,), device=device),
    "ones": lambda device: rk.ones((1,), device=device),
    "empty": lambda device: rk.empty((1,), device=device),
    "full": lambda device: rk.full((1,), 2, device=device),
    "normal": lambda device: rk.normal((1,), seed=0, device=device),
    "uniform": lambda device: rk.uniform((1,), seed=0, device=device),
    "to": lambda device: rk.ones((1,)).to(device),
}


@pytest.mark.parametrize("make", ON_DEVICE.values(), ids=ON_DEVICE)
def test_devices(make):
    assert make("cpu").device == "cpu"
    for device in (f"cuda:{NUM_GPUS}",) if NUM_GPUS else ("cuda", "cuda:0"):
        with pytest.raises(RuntimeError, match=r"(?i)cuda"):
            make(device)
    with raises(ValueError, "abacus"):
        make("abacus")


def test_the_library_prints_nothing_and_leaves_subnormals_alone():
    source = """
        import numpy as np, rowkit as rk
        try:
            rk.gather([1.0], [1])
        except IndexError:
            rk.exp(rk.full((1_000_000,), -100))
            print(np.float32(1e-38) / np.float32(4) > 0)
    """
    assert run_script(source) == "True"
