"""Every case gives the same bits on any thread count and instruction set, eager or compiled."""

import pytest
from support import Compiled, digest, digests, python, threads
from support.cases import CASES
from support.digests import usual_arguments, usual_digest


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_thread_count_does_not_change_the_bits(count):
    usual = {str(case): usual_digest(case) for case in CASES}
    with threads(count):
        differing = [str(case) for case in CASES if digest(case.outcome(*usual_arguments(case))) != usual[str(case)]]
    assert differing == []


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512", "neon"])
def test_instruction_set_does_not_change_the_bits(isa):
    probe = python("-c", "import rowkit", ROWKIT_ISA=isa)
    if isa != "portable" and "RuntimeError" in probe.stderr:
        pytest.skip(f"this CPU lacks {isa}")
    done = python(digests.__file__, ROWKIT_ISA=isa)
    assert done.returncode == 0, done.stderr
    used, *lines = done.stdout.splitlines()
    assert used == isa
    printed = dict(line.rsplit(" ", 1) for line in lines)
    assert [str(case) for case in CASES if printed[str(case)] != usual_digest(case)] == []


@pytest.mark.parametrize("case", CASES, ids=str)
def test_replay_on_other_data_gives_the_eager_bits(case):
    step = Compiled(case.outcome)
    recorded_on = case.arguments(variant=1)
    recorded = step(*recorded_on)
    replayed = step(*usual_arguments(case))
    assert step.runs == 1, step.step.explain()
    assert digest(replayed) == usual_digest(case)
    assert digest(recorded) == digest(case.outcome(*recorded_on))
