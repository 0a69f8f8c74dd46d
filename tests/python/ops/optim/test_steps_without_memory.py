"""A step that has written takes no more memory, so a `MemoryError` means that it has changed nothing."""

import platform
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
import support
from support import needs_plain_malloc, run_script

pytestmark = [
    needs_plain_malloc,
    pytest.mark.skipif(not shutil.which("cc") or platform.libc_ver()[0] != "glibc", reason="needs cc and glibc"),
]

PRELUDE = """
import ctypes, itertools
import rowkit as rk
successes_left = ctypes.c_long.in_dll(ctypes.CDLL(None), "successes_left")
"""


@pytest.fixture(scope="module")
def run_short_of_memory(tmp_path_factory):
    library = tmp_path_factory.mktemp("malloc") / "short_malloc.so"
    source = Path(support.__file__).with_name("short_malloc.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return lambda script: run_script(PRELUDE + textwrap.dedent(script), LD_PRELOAD=str(library))


def test_a_call_that_records_a_step_does_not_fail_after_it(run_short_of_memory):
    script = """
        outcomes = set()
        for successes in itertools.count():
            table, keys = rk.KeyedTable(1, std=0.0), rk.Tensor([7])
            optimizer = rk.optim.SGD(table, 1.0)
            gradient = rk.value_and_grad(lambda keys: rk.embedding_lookup(table, keys).sum(), table)
            step = rk.jit(lambda keys: optimizer.step(gradient(keys)[1]))
            rk.empty_cache()
            successes_left.value = successes
            try:
                step(keys)
                has_failed = False
            except MemoryError:
                has_failed = True
            was_enough, successes_left.value = successes_left.value > 0, -1
            assert len(table) == (0 if has_failed else 1)
            outcomes.add((has_failed, "memory ran out" in step.explain()))
            for _ in range(2 + has_failed):
                step(keys)
            assert rk.embedding_lookup(table, keys).item() == -3 and "op by op" not in step.explain()
            if was_enough:
                break
        print(sorted(outcomes))
    """
    assert run_short_of_memory(script).strip() == "[(False, False), (False, True), (True, False)]"


def test_mindspore_counts_a_step_without_memory(run_short_of_memory):
    script = """
        import rowkit.mindspore as ms
        from rowkit.mindspore.nn.optim import optimizer as module

        def update_and_run_out(updates):
            rk.extend.update_groups(updates)
            rk.empty_cache()
            successes_left.value = 0

        module.update_groups = update_and_run_out
        ms.set_context(mode=ms.PYNATIVE_MODE)
        for kind in (ms.nn.Adam, ms.nn.LazyAdam):
            optimizer = kind([ms.Parameter(ms.Tensor([1.0]), "w")], beta1=0.5, beta2=0.75)
            optimizer((ms.Tensor([1.0]),))
            successes_left.value = -1
            print(optimizer.global_step.item(), optimizer.beta1_power.item(), optimizer.beta2_power.item())
    """
    assert run_short_of_memory(script).splitlines() == ["1 0.5 0.75"] * 2


@pytest.mark.parametrize("is_replay", [False, True])
def test_a_step_that_goes_by_blocks_fails_before_it_writes(run_short_of_memory, is_replay):
    script = f"""
        from rowkit import _core
        _core.set_tuning("message_block_elements", 32)
        _core.set_tuning("fewest_postponed_bytes", 0)
        source, target = rk.Tensor([0, 1, 2, 1, 0, 2, 2]), rk.Tensor([1, 1, 1, 1, 1, 0, 2])
        start, w = rk.normal((3, 6), seed=0), rk.normal((7, 1), seed=1)

        def build():
            x = rk.Parameter(start.copy())
            optimizer = rk.optim.SGD(x, 1.0)

            def loss():
                rows, others = rk.embedding_lookup(x, source), rk.embedding_lookup(x, target)
                largest = rk.segment_reduce(rows * w, target, 3, reduce="max")
                return largest.sum() + rk.segment_reduce(others, source, 3, reduce="std").sum() + (rows * others).sum()

            step = rk.jit(lambda: optimizer.step(rk.value_and_grad(loss, x)()[1]))
            if {is_replay}:
                step()
            return x, step

        x, step = build()
        before = x.tolist()
        step()
        after = x.tolist()
        for successes in itertools.count():
            x, step = build()
            rk.empty_cache()
            successes_left.value = successes
            try:
                step()
                expected = after
            except MemoryError:
                expected = before
            was_enough, successes_left.value = successes_left.value > 0, -1
            assert x.tolist() == expected
            if was_enough:
                break
        print(successes)
    """
    assert int(run_short_of_memory(script)) > 20


def test_an_index_add_that_goes_by_blocks_fails_before_it_writes(run_short_of_memory):
    script = """
        from rowkit import _core
        _core.set_tuning("message_block_elements", 32)
        _core.set_tuning("fewest_postponed_bytes", 0)
        source, target = rk.Tensor([0, 1, 2, 1, 0, 2, 2]), rk.Tensor([1, 1, 1, 1, 1, 0, 2])
        rows = rk.normal((3, 600), seed=0)
        add = lambda x: rk.index_add(x, target, rows[source] * rows[target], out=x)
        before, after = rk.zeros((3, 600)).tolist(), add(rk.zeros((3, 600))).tolist()
        for successes in itertools.count():
            x, step = rk.zeros((3, 600)), rk.jit(add)
            rk.empty_cache()
            successes_left.value = successes
            try:
                step(x)
            except MemoryError:
                pass
            was_enough, successes_left.value = successes_left.value > 0, -1
            assert x.tolist() in (before, after)
            if was_enough:
                break
        print(x.tolist() == after)
    """
    assert run_short_of_memory(script).strip() == "True"
