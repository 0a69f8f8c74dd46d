"""examples/c/serve_bags.c, built with the flags of `python -m rowkit config`, serves what Python saved."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, python

import rowkit as rk

SOURCE = Path(__file__).resolve().parents[3] / "examples/c/serve_bags.c"
BAGS = [[3, 1, 4, 1], [], [49], list(range(50)) * 100]

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module")
def config():
    return dict(line.split(": ", 1) for line in python("-m", "rowkit", "config").stdout.splitlines())


@pytest.fixture(scope="module")
def tables():
    plain = rk.asarray(np.random.default_rng(0).normal(size=(50, 7)).astype("float32"))
    keyed = rk.KeyedTable(7, std=0.3, seed=-5)
    keyed.put(np.arange(0, 50, 2), plain[:25])
    whole = {"plain": plain, "halves": plain.astype("bfloat16"), "keyed": keyed}
    return whole | {"8 bits": rk.quantize(plain), "4 bits": rk.quantize(plain, 4), "keyed, 4": rk.quantize(keyed, 4)}


@pytest.fixture(scope="module")
def serve(tmp_path_factory, config, tables):
    folder = tmp_path_factory.mktemp("serve_bags")
    rk.save(folder / "model", tables)
    flags = shlex.split(f"{config['cflags']} {config['libs']}")
    subprocess.run(["cc", "-std=c11", SOURCE, *flags, "-o", folder / "serve"], check=True)

    def run(*arguments, lines=""):
        command = [folder / "serve", *arguments]
        return subprocess.run(command, cwd=folder, input=lines, capture_output=True, text=True, timeout=60, check=False)

    return run


def test_the_command_names_the_headers_and_the_library_in_use(config):
    assert Path(config["include"], "rowkit/file.h").is_file()
    assert str(Path(config["library"]).resolve()) in Path("/proc/self/maps").read_text()
    assert python("-m", "rowkit", "config", "libs").stdout == config["libs"] + "\n"


def test_each_kind_of_table_gives_pythons_bits(serve, tables):
    for name, table in tables.items():
        done = serve("model", name, lines="".join(" ".join(map(str, bag)) + "\n" for bag in BAGS))
        assert (done.returncode, done.stderr) == (0, "")
        served = np.array([line.split() for line in done.stdout.splitlines()], "float32")
        means = [rk.embedding_bag(table, np.array([bag], "int64"), mode="mean", dtype="float32") for bag in BAGS]
        assert_same(served, np.concatenate([mean.numpy() for mean in means]))


def test_a_bad_line_gets_an_error_and_the_next_is_served(serve):
    answers = serve("model", "plain", lines=f"50\n1,2\n{2**63}\n1\r\n1").stdout.splitlines()
    assert [answer.startswith("error: ") for answer in answers] == [True, True, True, False, False]
    assert "50" in answers[0]
    assert answers[3] == answers[4]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "usage"),
        (["absent", "plain"], "absent: cannot open"),
        (["serve", "plain"], "not a safetensors file"),
        (["model", "other"], "no tensor is called 'other'"),
    ],
)
def test_it_says_why_it_cannot_start(serve, arguments, cause):
    done = serve(*arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
