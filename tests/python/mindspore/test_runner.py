import pytest

RUN = ("-m", "rowkit.mindspore")

PROGRAM = """
import sys
import mindspore.ops.operations as P
from mindspore import Tensor
from neighbour import AXIS

print(__name__, sys.argv[1:], P.Gather()(Tensor([5, 6, 7]), Tensor([2, 0]), AXIS))
sys.exit(3)
"""

SAME_MODULES = """
import importlib, pkgutil, sys
import rowkit.mindspore as front

assert "mindspore" not in sys.modules
front.install()
finders = list(sys.meta_path)
front.install()
assert sys.meta_path == finders

found = [module.name for module in pkgutil.walk_packages(front.__path__, "rowkit.mindspore.")]
for name in ["rowkit.mindspore", *found]:
    module = importlib.import_module(name.removeprefix("rowkit."))
    assert module is sys.modules[name] and module.__spec__.name == name, name
assert "rowkit.mindspore.ops.operations._inner_ops" in found

from mindspore.nn import Conv2d
"""


def test_a_script_gets_its_arguments_its_neighbours_and_its_exit_status(python, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/program.py").write_text(PROGRAM)
    (tmp_path / "app/neighbour.py").write_text("AXIS = 0")
    result = python(*RUN, "app/program.py", "-m", "--help")
    assert (result.stdout, result.returncode) == ("__main__ ['-m', '--help'] [7 5]\n", 3), result.stderr


def test_a_module_runs_as_main(python, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").write_text("AXIS = 0")
    result = python(*RUN, "-m", "program", "a")
    assert (result.stdout, result.returncode) == ("__main__ ['a'] [7 5]\n", 3), result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "usage:"), (("-m",), "usage:"), (("absent.py",), "'absent.py'"), (("-m", "absent"), "'absent'")],
)
def test_a_bad_command_gets_a_message_and_no_traceback(python, arguments, message):
    result = python(*RUN, *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_install_gives_the_same_modules_and_wins_over_another_mindspore(python, tmp_path):
    (tmp_path / "mindspore.py").write_text("raise SystemExit('the other one')")
    result = python("-c", SAME_MODULES)
    assert result.stderr.endswith("rowkit does not provide mindspore.nn.Conv2d\n"), result.stderr


def test_install_refuses_once_another_mindspore_is_imported(python, tmp_path):
    (tmp_path / "mindspore.py").touch()
    result = python("-c", "import mindspore, rowkit.mindspore; rowkit.mindspore.install()")
    assert "RuntimeError: another mindspore is already imported" in result.stderr
