"""The manual's blocks that need a compiler run as they are written. tests/python/manual/test_docs.py has the others."""

from pathlib import Path

import pytest
from support.manual import BLOCKS

DRIVERS = Path(__file__).with_name("drivers")


def pages_with(kind):
    """For each page, its blocks of that kind, joined."""
    blocks = [block for block in BLOCKS if block.builds and block.kind == kind]
    return {page: "\n".join(b.text for b in blocks if b.page == page) for page in sorted({b.page for b in blocks})}


SCRIPTS, PROGRAMS = pages_with("sh"), pages_with("c")


@pytest.mark.parametrize("page", SCRIPTS)
def test_a_pages_commands_work_in_a_new_clone(machine, source, page):
    # `make test` imports every file of the Python tests, and running one shows that it has set them up.
    narrowed = "-k test_bags.py"
    machine.run("sh", "-ex", "-c", SCRIPTS[page], cwd=machine.clone(source), PYTEST_ADDOPTS=narrowed)


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_pages_c_code_passes_its_driver(machine, source, prefix, page):
    """The code may include internal headers, in quotes. The driver follows it in the same file, and has `main`."""
    folder = machine.folder()
    (folder / "program.c").write_text(PROGRAMS[page] + (DRIVERS / page).with_suffix(".inc").read_text())
    internal = [f"-I{source}/src"] if '#include "' in PROGRAMS[page] else []
    options = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    link = [prefix / "lib/librowkit.a", "-lm", "-ldl", "-pthread"]
    machine.run("cc", *options, f"-I{prefix}/include", *internal, "program.c", *link, "-o", "program", cwd=folder)
    machine.run(folder / "program")
