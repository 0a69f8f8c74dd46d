"""Only src/os talks to the operating system, and it depends on nothing else in the library."""

import re
from pathlib import Path

SOURCE = Path(__file__).parents[3] / "src"
SYSTEM_USE = re.compile(
    r"#include <(?:sys/\w+|dlfcn|fcntl|link|pthread|sched|signal|time|unistd)\.h>|\bgetenv\(|\bpthread_\w+"
)


def test_only_the_os_folder_uses_the_system():
    others = [path for path in SOURCE.rglob("*.*") if path.parent != SOURCE / "os"]
    assert others
    assert {path.name: uses for path in others if (uses := SYSTEM_USE.findall(path.read_text()))} == {}


def test_the_os_folder_includes_only_its_own_headers():
    included = {
        name for path in (SOURCE / "os").iterdir() for name in re.findall(r'#include "(\w+)/', path.read_text())
    }
    assert included == {"os"}
