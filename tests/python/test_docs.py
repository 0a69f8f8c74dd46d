"""The examples in docstrings and in the manual run, and print what they say."""

import doctest
import importlib
import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import run_script

import rowkit as rk

ROOT = Path(__file__).resolve().parents[2]
MODULES = ["rowkit", *(m.name for m in pkgutil.iter_modules(rk.__path__, "rowkit.") if m.name != "rowkit.__main__")]
HAS_TORCH = find_spec("torch") is not None
BLOCKS = {
    f"{page.name}-{number}": block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1)
}


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for module in (importlib.import_module(name) for name in MODULES if HAS_TORCH or name != "rowkit.torch"):
        for test in doctest.DocTestFinder().find(module, globs={"rk": rk, "np": np}):
            runner.run(test)
    assert runner.failures == 0
    assert runner.tries > 20


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_a_code_block_prints_its_comments(block):
    if "torch" in block and not HAS_TORCH:
        pytest.skip("needs PyTorch")
    assert run_script(block).splitlines() == re.findall(r"^print\(.*\)  # (.*)$", block, re.MULTILINE)
