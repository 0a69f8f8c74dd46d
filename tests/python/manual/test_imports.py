"""The package's modules import only downwards, and the fronts use only rowkit's public names."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import rowkit as rk
from rowkit import extend

PACKAGE = Path(rk.__file__).parent
PATHS = {
    ".".join(("rowkit", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FRONTS = ("rowkit.torch", "rowkit.mindspore")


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


def private_uses(module, front):
    classes = rk.Tensor, rk.Parameter, rk.RowTensor, rk.QuantizedTable, rk.DType, extend.TensorJit
    members = {name for owner in (*classes, extend.TensorJit(len)) for name in dir(owner) if re.match("_[a-z]", name)}
    nodes = list(ast.walk(parse(module)))
    for name in imported_names(module, nodes):
        if is_within(name, "rowkit") and not is_within(name, front) and "._" in name:
            yield name
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name in members:
            yield node.name
        elif isinstance(node, ast.Attribute):
            text = ast.unparse(node)
            # PyTorch's sparse tensors have a _values() of their own.
            is_pytorchs = re.search(r"(grad\w*|sparse)\._values$", text)
            if re.match(r"(_?rk|rowkit|extend)(\.\w+)*\._[a-z]", text) or (node.attr in members and not is_pytorchs):
                yield text


@pytest.mark.parametrize("front", FRONTS)
def test_a_front_uses_no_private_name_of_rowkit(front):
    modules = [module for module in PATHS if is_within(module, front)]
    assert modules
    assert [f"{module}: {use}" for module in modules for use in private_uses(module, front)] == []
