"""Holds the sm_90 machine code of the CUDA back end to budgets: the length of a bag's loop, and kernels' registers.

Usage: check.py LIBRARY. It needs c++filt, and the packages in requirements.txt beside this file.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

# The kernels of bags, by a part of their names. Each serves a launch for one table and a launch for many.
BAG_KERNELS = {
    "float32": "ReduceRows<rowkit::Columns<float, 4>, false>",
    "bfloat16": "ReduceRows<rowkit::HalfColumns<(rk_dtype)11, 8>, false>",
    "float16": "ReduceRows<rowkit::HalfColumns<(rk_dtype)10, 8>, false>",
}
# Instructions for 64 bytes. A weight costs a product for each element, which may not be fused with its sum.
MOST_INSTRUCTIONS = {"plain": 100, "weighted": 150}
# A loop for ids of 4 bytes, and one for ids of 8.
LOOPS_OF_EACH_KIND = 2
# With 256 threads to a block, 80 registers let a multiprocessor hold three blocks, and 64 let it hold four.
MOST_REGISTERS = {
    **dict.fromkeys(BAG_KERNELS.values(), 80),
    "ReduceRows<rowkit::Columns<float, 4>, true>": 80,
    "ReduceRows<rowkit::HalfColumns<(rk_dtype)11, 4>, true>": 80,
    "ReduceRows<rowkit::HalfColumns<(rk_dtype)10, 4>, true>": 80,
    "UpdateRows<float, 4>": 80,
    "copy_units<rowkit::Pack<unsigned int, 4>": 64,
}

# A load of 16 bytes from the device's memory that does not depend on a predicate.
WIDE_LOAD = re.compile(r"LDG?\.E\.128\b")
BRANCH = re.compile(r"\bBRA\b.*\b0x([0-9a-f]+)")


class Kernel(NamedTuple):
    name: str
    registers: int
    local_bytes: int
    code: dict[int, str]  # the instructions, by address


def loops_of(code: dict[int, str]) -> list[list[str]]:
    """The instructions of each loop that holds no other."""
    branches = {address: int(match[1], 16) for address, text in code.items() if (match := BRANCH.search(text))}
    spans = [(target, address) for address, target in branches.items() if target < address]
    return [
        [text for address, text in code.items() if start <= address <= end]
        for start, end in spans
        if not any(start <= first and last < end for first, last in spans)
    ]


def bag_loops(kernel: Kernel) -> dict[str, list[int]]:
    """The lengths of the loops that load 64 bytes of rows and add them up."""
    lengths: dict[str, list[int]] = {kind: [] for kind in MOST_INSTRUCTIONS}
    for loop in loops_of(kernel.code):
        if sum(bool(WIDE_LOAD.match(text)) for text in loop) == 4 and any(text.startswith("FADD") for text in loop):
            lengths["weighted" if any(text.startswith("FMUL") for text in loop) else "plain"].append(len(loop))
    return lengths


def judge(kernels: list[Kernel]) -> Iterator[tuple[bool, str]]:
    """Whether each budget is kept, and what was measured."""
    for dtype, name in BAG_KERNELS.items():
        found = [bag_loops(kernel) for kernel in kernels if name in kernel.name]
        for kind, most in MOST_INSTRUCTIONS.items():
            lengths = sorted(length for loops in found for length in loops[kind])
            yield (
                len(lengths) >= LOOPS_OF_EACH_KIND and max(lengths) <= most,
                f"a {kind} {dtype} bag: loops of {lengths} instructions; wanted {LOOPS_OF_EACH_KIND} of at most {most}",
            )
    for name, most in MOST_REGISTERS.items():
        matches = [kernel for kernel in kernels if name in kernel.name]
        registers, local_bytes = [kernel.registers for kernel in matches], sum(k.local_bytes for k in matches)
        yield (
            bool(matches) and max(registers) <= most and local_bytes == 0,
            f"{name}: {registers} registers and {local_bytes} bytes of local memory; at most {most} and 0",
        )


def output_of(*command: str) -> str:
    folders = [
        str(file.locate().parent)
        for tool in ("cuobjdump", "nvdisasm")
        for file in importlib.metadata.files(f"nvidia-cuda-{tool}") or []
        if file.name == tool
    ]
    environment = {**os.environ, "PATH": os.pathsep.join([*folders, os.environ["PATH"]])}
    # cuobjdump warns of each part of a library that lacks a function that it was asked for.
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"error: {command[0]} failed: {done.stderr}")
    return done.stdout


def parse_code(listing: str) -> dict[str, dict[int, str]]:
    """Each function's instructions in the output of `cuobjdump --dump-sass`."""
    parts = re.split(r"Function : (\S+)", listing)
    return {
        symbol: {int(address, 16): text for address, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?) *;", body)}
        for symbol, body in zip(parts[1::2], parts[2::2], strict=True)
    }


def read_kernels(library: str) -> list[Kernel]:
    """Disassembling is slow, so only the kernels of bags get their code."""
    dump = ("cuobjdump", "--gpu-architecture", "sm_90", library)
    usage = re.findall(
        r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", output_of(*dump, "--dump-resource-usage")
    )
    if not usage:
        sys.exit(f"error: {library} has no machine code for sm_90")
    symbols = [symbol for symbol, *_ in usage]
    names = dict(zip(symbols, output_of("c++filt", *symbols).splitlines(), strict=True))
    wanted = [symbol for symbol in symbols if any(part in names[symbol] for part in BAG_KERNELS.values())]
    code = parse_code(output_of(*dump, "--dump-sass", "--function", ",".join(wanted))) if wanted else {}
    return [
        Kernel(names[symbol], int(registers), int(stack) + int(local), code.get(symbol, {}))
        for symbol, registers, stack, local in usage
    ]


def main() -> None:
    verdicts = list(judge(read_kernels(sys.argv[1])))
    for is_kept, text in verdicts:
        print("ok    " if is_kept else "FAILED", text)
    sys.exit(not all(is_kept for is_kept, _ in verdicts))


if __name__ == "__main__":
    main()
