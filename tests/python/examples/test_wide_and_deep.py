import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def run(*arguments):
    command = [sys.executable, "-m", "rowkit.mindspore", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120, check=True).stdout


def test_it_learns_and_saves(tmp_path):
    output = run("examples/wide_and_deep.py", "--examples", 20_000, "--ids", 1_000, "--epochs", 2, "--save", tmp_path)
    assert float(re.search(r"AUC (\S+),", output)[1]) > 0.8
    assert sorted(path.name for path in tmp_path.iterdir()) == ["wide_and_deep-1_35.ckpt", "wide_and_deep-2_35.ckpt"]


def test_the_benchmark_learns_and_its_whole_step_is_one_graph(tmp_path):
    (tmp_path / "script.py").write_text(
        f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from bench.outside import click_model
from rowkit.mindspore import _graphs

graphs, run = set(), _graphs.Graphs.__call__
_graphs.Graphs.__call__ = lambda self, *args: (graphs.add(self), run(self, *args))[1]
(epoch,) = click_model.spell("", 100, 64).bind([click_model.generate_epoch(600, 100)])
print(epoch() > epoch(), [(each.traces, "op by op" in each.explain()) for each in graphs])
"""
    )
    assert run(tmp_path / "script.py") == "True [(1, False)]\n"
