"""The check that `make cuda` makes of the machine code can fail."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

check = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "machine_code" / "check.py")))


def code_of(plain=100, weighted=150, loads=4, branch="BRA"):
    lines = []
    for length, filler in 2 * [(plain, "FADD R1, R1, R4"), (weighted, "FMUL R4, R4, R2")]:
        start = 16 * len(lines)
        body = loads * ["LD.E.128 R4, desc[UR6][R4.64]"] + ["FADD R1, R1, R4"]
        lines += [*body, *(length - len(body) - 1) * [filler], f"@!P0 {branch} {start:#x}"]
    listing = "".join(f"  /*{16 * i:04x}*/    {line} ;   /* 0x0 */\n" for i, line in enumerate(lines))
    return check.parse_code(f"Function : bag\n{listing}")["bag"]


def kernels_of(registers=32, local_bytes=0, **options):
    return [check.Kernel(name, registers, local_bytes, code_of(**options)) for name in check.MOST_REGISTERS]


def passes(kernels):
    return all(is_kept for is_kept, _ in check.judge(kernels))


def test_code_within_its_budgets_passes():
    assert passes(kernels_of())


@pytest.mark.parametrize(
    "fault", [{"plain": 101}, {"weighted": 151}, {"loads": 1}, {"branch": "MOV"}, {"registers": 81}, {"local_bytes": 8}]
)
def test_a_long_or_missing_loop_or_too_many_registers_fail(fault):
    assert not passes(kernels_of(**fault))


@pytest.mark.parametrize("missing", check.MOST_REGISTERS)
def test_a_missing_kernel_fails(missing):
    assert not passes([kernel for kernel in kernels_of() if kernel.name != missing])
