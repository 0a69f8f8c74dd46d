"""The package's modules import only downwards, and the fronts use only rowkit's public names."""

import ast
import graphlib
import re
from pathlib import Path

import rowkit as rk

PACKAGE = Path(rk.__file__).parent
PATHS = {
    ".".join(("rowkit", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def is_within(name, package):
    return f"{name}.".startswith(f"{package}.")


def nodes_that_run(node):
    """Like ast.walk, but without the blocks that only a type checker reads."""
    yield node
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from nodes_that_run(child)


def imported_names(module, nodes):
    """The full dotted name of everything that those nodes of a module import."""
    package = module if PATHS[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)


def parse(module):
    return ast.parse(PATHS[module].read_text("utf-8"))


def dependencies(module):
    """The modules that it imports, also inside functions, and the other packages that Python runs on the way."""
    for name in imported_names(module, nodes_that_run(parse(module))):
        source = name if name in PATHS or name == "rowkit._core" else name.rpartition(".")[0]
        yield from (other for other in PATHS if is_within(source, other) and not is_within(module, other))
        yield source


def test_the_import_graph_has_no_cycle():
    graph = {module: set(dependencies(module)) for module in PATHS}
    assert "rowkit.mindspore.common" in graph["rowkit.mindspore.nn.cell"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_module_of_the_package_is_imported_by_a_string():
    by_string = re.compile(r"""(import_module|__import__)\(f?["'](rowkit|\.)""")
    assert [module for module, path in PATHS.items() if by_string.search(path.read_text("utf-8"))] == []
