"""Builds of the checkout's last commit, made outside it and shared among the tests.

ROWKIT_TEST_PYTHONS lists the interpreters to install into, with colons between them; the default is the running one.
With ccache on the path, the sources are compiled three times, and not once for each install.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
PYTHONS = (os.environ.get("ROWKIT_TEST_PYTHONS") or sys.executable).split(os.pathsep)
HAS_CCACHE = shutil.which("ccache") is not None
NOT_INHERITED = ("PYTHON", "PYTEST", "ROWKIT", "VIRTUAL_ENV", "MAKE", "MFLAGS", "GIT_DIR", "GIT_INDEX", "GIT_WORK")

# Every CMake project reads this first, so commands run as the manual spells them.
TOOLCHAIN = """
set(ROWKIT_CUDA OFF CACHE STRING "")
set(ROWKIT_WERROR ON CACHE BOOL "")
"""


class Machine:
    """An empty folder, and an environment that knows nothing of the checkout."""

    def __init__(self, home):
        self.home = home
        (home / "toolchain.cmake").write_text(TOOLCHAIN)
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
        self.environment |= {
            "PATH": os.environ["PATH"] + os.pathsep + str(Path(sys.executable).parent),  # for CMake, if there is none
            "TMPDIR": str(home),
            "CC": "gcc",
            "CMAKE_TOOLCHAIN_FILE": str(home / "toolchain.cmake"),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count()),
            "SKBUILD_BUILD_DIR": "build/python",  # the same relative paths in every build, for ccache
        }
        if HAS_CCACHE:
            self.environment |= {f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX")}
            self.environment |= {"CCACHE_BASEDIR": str(home), "CCACHE_NOHASHDIR": "1"}

    def run(self, *command, cwd=None, **environment):
        """What a command writes to stdout and stderr. It must succeed."""
        __tracebackhide__ = True
        done = subprocess.run(
            command,
            cwd=cwd or self.home,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3600,
            check=False,
        )
        if done.returncode:
            pytest.fail(f"exit status {done.returncode} from {' '.join(map(str, command))}\n{done.stdout[-8000:]}")
        return done.stdout

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self.home))

    def clone(self, repository):
        folder = self.folder()
        self.run("git", "clone", "--quiet", repository, folder)
        return folder

    def install(self, *requirements, python=PYTHONS[0], **environment):
        """The bin folder of a new virtual environment that has these."""
        folder = self.folder()
        self.run(python, "-m", "venv", folder)
        self.run(folder / "bin/python", "-m", "pip", "install", *requirements, **environment)
        return folder / "bin"


@pytest.fixture(scope="session")
def machine():
    with tempfile.TemporaryDirectory(prefix="rowkit-") as home:
        yield Machine(Path(home).resolve())


@pytest.fixture(scope="session")
def source(machine):
    """A clone, so that all tests see one commit, and no file that was never added."""
    return machine.clone(CHECKOUT)


@pytest.fixture(scope="session", params=PYTHONS)
def python(request):
    return request.param


@pytest.fixture(scope="session")
def repeated_build():
    """The environment of a build whose optimised form another test checks."""
    return {} if HAS_CCACHE else {"SKBUILD_CMAKE_BUILD_TYPE": "Debug"}


@pytest.fixture(scope="session")
def tools(machine):
    return machine.install("-r", HERE / "requirements.txt")


@pytest.fixture(scope="session")
def dist(machine, source, tools):
    """The source package, and the wheel that GCC makes from it without a warning."""
    folder = machine.folder()
    machine.run(tools / "python", "-m", "build", "--outdir", folder, source)
    return folder


@pytest.fixture(scope="session")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def sdist(dist):
    (path,) = dist.glob("*.tar.gz")
    return path


@pytest.fixture(scope="session")
def prefix(machine, source):
    """The C library, built by GCC without a warning. It has been moved since, and its sources are gone."""
    clone, installed = machine.clone(source), machine.folder() / "installed"
    machine.run("cmake", "-B", "build/c", "-DCMAKE_INSTALL_LIBDIR=lib", cwd=clone)
    machine.run("cmake", "--build", "build/c", cwd=clone)
    machine.run("cmake", "--install", "build/c", "--prefix", installed, cwd=clone)
    shutil.rmtree(clone)
    return installed.rename(installed.with_name("moved"))
