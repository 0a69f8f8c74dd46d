"""The package installs into an empty environment in each of the usual ways, and works there."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest

USER_SCRIPT = Path(__file__).with_name("user_script.py")
BINARIES = ["_core.abi3.so", "librowkit.so.0"]


def assert_trains(machine, bin_folder):
    folder = machine.folder()
    shutil.copy(USER_SCRIPT, folder)
    origin = machine.run(bin_folder / "python", "-c", "import rowkit; print(rowkit.__file__)", cwd=folder)
    assert Path(origin.strip()).is_relative_to(bin_folder.parent)
    output = machine.run(bin_folder / "python", "-W", "error", USER_SCRIPT.name, cwd=folder)
    first, last = map(float, re.findall(r"^loss: (\S+) -> (\S+)$", output, re.MULTILINE)[0])
    assert last < first / 10
    assert "accuracy in 8 bits: 100%" in output
    assert "quantised 8-bit" in machine.run(bin_folder / "python", "-m", "rowkit", "inspect", "served.st", cwd=folder)


@pytest.fixture(scope="session")
def with_wheel(machine, wheel, python):
    return machine.install(wheel, python=python)


@pytest.fixture(scope="session")
def unpacked(machine, wheel):
    folder = machine.folder()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_the_wheel_trains_a_table(machine, with_wheel):
    assert_trains(machine, with_wheel)


def assert_serves_from_c(machine, source, bin_folder):
    folder, python = machine.folder(), bin_folder / "python"
    flags = [machine.run(python, "-m", "rowkit", "config", item) for item in ("cflags", "libs")]
    assert all(str(bin_folder.parent) in text for text in flags)
    machine.run("cc", source / "examples/c/serve_bags.c", *shlex.split(" ".join(flags)), "-o", "serve", cwd=folder)
    machine.run(python, "-c", "import rowkit; rowkit.save('model', {'t': [[1.0, 2.0], [2.0, 6.0]]})", cwd=folder)
    assert machine.run("sh", "-c", "echo 0 1 | ./serve model t", cwd=folder) == "1.5 4\n"


def test_a_c_program_builds_against_the_wheel(machine, source, with_wheel):
    assert_serves_from_c(machine, source, with_wheel)


def test_a_c_program_builds_against_an_editable_install(machine, source, repeated_build):
    assert_serves_from_c(machine, source, machine.install("--editable", machine.clone(source), **repeated_build))


def test_the_extension_ignores_another_library_on_the_path(machine, with_wheel):
    folder = machine.folder()
    (folder / "librowkit.so.0").write_text("another release")
    machine.run(with_wheel / "python", "-c", "import rowkit", LD_LIBRARY_PATH=str(folder))


def test_the_source_package_trains_a_table(machine, sdist, python, repeated_build):
    assert_trains(machine, machine.install("--no-cache-dir", sdist, python=python, **repeated_build))


def test_the_git_url_trains_a_table(machine, source, python, repeated_build):
    assert_trains(machine, machine.install(f"git+{source.as_uri()}", python=python, **repeated_build))


def test_the_mindspore_extra_is_enough_for_checkpoints(machine, wheel, python):
    script = machine.folder() / "script.py"
    script.write_text(
        "import mindspore as ms\n"
        "ms.save_checkpoint(ms.nn.Embedding(3, 2), 'words.ckpt')\n"
        "print(ms.load_checkpoint('words.ckpt')['embedding_table'].shape)\n"
    )
    bin_folder = machine.install(f"{wheel}[mindspore]", python=python)
    assert machine.run(bin_folder / "python", "-m", "rowkit.mindspore", script, cwd=script.parent) == "(3, 2)\n"


def test_a_users_script_passes_strict_mypy(machine, tools, with_wheel):
    """Its ignored errors are wrong calls, and strict mypy fails on one that it does not find."""
    version = machine.run(with_wheel / "python", "-c", "import sys; print(*sys.version_info[:2], sep='.', end='')")
    options = ["--strict", "--python-executable", with_wheel / "python", "--python-version", version]
    machine.run(tools / "mypy", *options, shutil.copy(USER_SCRIPT, machine.folder()), cwd=machine.folder())


def test_the_wheel_uses_only_the_stable_abi_of_python_3_11(machine, tools, wheel):
    assert "-cp311-abi3-" in wheel.name
    assert "1 extensions scanned" in machine.run(tools / "abi3audit", "--strict", "--summary", wheel, COLUMNS="500")


def test_the_wheel_is_manylinux_without_another_library(machine, tools, wheel):
    folder = machine.folder()
    path = f"{tools}:{machine.environment['PATH']}"
    machine.run(tools / "auditwheel", "repair", "--wheel-dir", folder, wheel, PATH=path)
    (repaired,) = folder.glob("*-cp311-abi3-manylinux*.whl")
    with zipfile.ZipFile(repaired) as archive:
        assert sorted(name for name in archive.namelist() if ".so" in name) == [f"rowkit/{name}" for name in BINARIES]


def test_the_wheel_holds_the_package_and_nothing_else(source, unpacked):
    def files(folder):
        return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}

    held = {name for name in files(unpacked) if ".dist-info/" not in name}
    built = {*BINARIES, "_core.pyi", *(f"include/{name}" for name in files(source / "include"))}
    assert held == {f"rowkit/{name}" for name in files(source / "python/rowkit") | built}


def test_the_extension_and_the_library_are_small(unpacked):
    extension, library = ((unpacked / "rowkit" / name).stat().st_size for name in BINARIES)
    assert extension < 300_000
    assert library < 3_000_000


def test_the_extension_links_to_the_library_and_exports_only_its_entry(machine, unpacked):
    extension = unpacked / "rowkit/_core.abi3.so"
    assert "rk_gather" in machine.run("nm", "--dynamic", "--undefined-only", "--just-symbols", extension).split()
    assert machine.run("nm", "--dynamic", "--defined-only", "--just-symbols", extension).split() == ["PyInit__core"]
