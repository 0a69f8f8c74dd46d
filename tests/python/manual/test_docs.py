"""The examples in docstrings and in the manual run, and print what they say.

The word after a block's fence chooses its test. Blocks that need a compiler are left to tests/install/test_manual.py.
"""

import doctest
import functools
import importlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import run_script
from support.manual import BLOCKS, FENCED, PAGES, ROOT

import rowkit as rk

MODULES = ["rowkit", *(m.name for m in pkgutil.iter_modules(rk.__path__, "rowkit.") if m.name != "rowkit.__main__")]
HAS_TORCH = find_spec("torch") is not None
TESTED = set()


def each_block(kind):
    blocks = [block for block in BLOCKS if block.kind == kind and not block.builds]
    TESTED.update(blocks)
    lacking = pytest.mark.skipif(not HAS_TORCH, reason="needs PyTorch")
    marked = [pytest.param(b, marks=[lacking] if "torch" in b.subject + b.text else []) for b in blocks]
    return pytest.mark.parametrize("block", marked, ids=str)


def shell(commands, folder):
    """What they print. `python` is this interpreter."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        ["sh", "-ec", commands], cwd=folder, env=environment, capture_output=True, text=True, timeout=600, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for module in (importlib.import_module(name) for name in MODULES if HAS_TORCH or name != "rowkit.torch"):
        for test in doctest.DocTestFinder().find(module, globs={"rk": rk, "np": np}):
            runner.run(test)
    assert runner.failures == 0
    assert runner.tries > 20


def test_every_block_has_a_test():
    code = [block for block in BLOCKS if block.kind != "text"]  # A text block is a drawing.
    assert [f"{block}: {block.kind}" for block in code if block not in TESTED and not block.builds] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_code_is_outside_a_fenced_block(page):
    prose = FENCED.sub("", page.read_text("utf-8"))
    assert re.findall(r"```.*|~~~.*|<pre.*|\n\n(?: {4}|\t).*", prose) == []


@each_block("python")
def test_a_code_block_prints_its_comments(block):
    assert run_script(block.text).splitlines() == re.findall(r"^print\(.*\)  # (.*)$", block.text, re.MULTILINE)


def write_scripts(page, folder):
    """Commands see their page's Python blocks that have a file name after the fence."""
    for script in BLOCKS:
        if (script.page, script.kind) == (page, "python") and script.subject:
            (folder / script.subject).write_text(script.text)


@each_block("sh")
def test_commands_succeed(block, tmp_path):
    write_scripts(block.page, tmp_path)
    shell(block.text, tmp_path)


@each_block("console")
def test_commands_print_what_follows_them(block, tmp_path):
    write_scripts(block.page, tmp_path)
    commands = re.findall(r"^\$ (.*)", block.text, re.MULTILINE)
    assert "".join(f"$ {command}\n{shell(command, tmp_path)}" for command in commands) == block.text


# What the loop in a diff takes for granted.
RECOMMENDER = """
import torch
torch.manual_seed(0)
def Recommender():
    return torch.nn.Sequential(torch.nn.EmbeddingBag(50, 4, sparse=True), torch.nn.Linear(4, 1))
batches = [(torch.randint(50, (8, 3)), torch.rand(8, 1)) for _ in range(5)]
loss = torch.nn.functional.mse_loss
torch.sparse.check_sparse_tensor_invariants.disable()
"""


@each_block("diff")
def test_a_diff_moves_to_rowkit_and_trains_the_same_weights(block):
    def outcome(left_out):
        code = "\n".join(line[1:] for line in block.text.splitlines() if not line.startswith(left_out))
        report = "print(type(model[0]).__module__, type(optimizer).__module__, *model[0].weight.flatten().tolist())"
        layer, optimizer, *weights = run_script(f"{RECOMMENDER}{code}\n{report}").split()
        return {layer.split(".")[0], optimizer.split(".")[0]}, np.array(weights, float)

    (before, wanted), (after, got) = outcome("+"), outcome("-")
    assert (before, after) == ({"torch"}, {"rowkit"})
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@each_block("json")
def test_a_sample_is_what_a_file_holds(block, tmp_path):
    def header(tensors, metadata=None):
        rk.save(tmp_path / "file", tensors, metadata)
        data = (tmp_path / "file").read_bytes()
        return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])

    quantized = header({"words": rk.quantize(rk.zeros((2, 384)), bits=4)})["__metadata__"]
    keyed = header({"users": rk.KeyedTable(4, max_rows=1_000_000)})["__metadata__"]
    plain = header({"table": rk.zeros((1000, 64))}, {"epoch": "3"})
    samples = {
        "rowkit.checksums": json.loads(plain["__metadata__"].pop("rowkit.checksums")),
        "header": plain,
        "rowkit.quantized": json.loads(quantized["rowkit.quantized"]),
        "rowkit.keyed": json.loads(keyed["rowkit.keyed"]),
    }
    assert json.loads(block.text) == samples[block.subject]


def parameters(function):
    signature = inspect.signature(function)
    return [(p.name, p.kind, p.default) for p in signature.parameters.values() if p.name != "self"]


@each_block("signatures")
def test_signatures_are_those_of_the_module_after_the_fence(block):
    """Each entry is names, and the parameters that they all have. A leading dot repeats the last name's owner."""
    module, owner = importlib.import_module(block.subject), ""
    text = re.sub(r",\n +", ", ", re.sub(r" *#.*", "", block.text))
    for entry in re.split(r"\n+| {2,}", text.strip()):
        names, written = re.fullmatch(r"([\w., ]+)(?:\((.*)\))?", entry).groups()
        for name in names.split(", "):
            *path, last = (owner + name if name.startswith(".") else name).split(".")
            owner, holder = ".".join(path), functools.reduce(getattr, path, module)
            attributes = [key for base in getattr(holder, "__mro__", ()) for key in inspect.get_annotations(base)]
            assert hasattr(holder, last) or last in attributes, name
            if written is not None:
                wanted = eval(f"lambda {written}: None", {"float32": rk.float32, "int64": rk.int64})
                assert parameters(getattr(holder, last)) == parameters(wanted), name


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    prose = FENCED.sub("", page.read_text("utf-8"))
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", re.sub(r"`[^`]*`", "", prose)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    for path in re.findall(r"`((?:bench|docs|examples|include|python|src|tests)/[\w./*-]*)`", prose):
        assert list(ROOT.glob(path)), path


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"| [docs/{page.name}]" not in readme.read_text("utf-8")] == []
