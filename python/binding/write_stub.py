"""Writes rowkit/_core.pyi from stub.pyi and the signatures of the RKPY_* blocks: `write_stub.py MODULE STUB`.

It finds the signatures in the built module's bytes, where macros are expanded. It cannot import the module, which may
have been built for another processor or with a sanitizer.
"""

import ast
import re
import sys
from pathlib import Path


def parse(declaration: str) -> ast.FunctionDef:
    """Return a function's stub, in which a parameter that had no type is a TensorLike."""
    (function,) = ast.parse(f"def {declaration.replace('=None', ': TensorLike | None = None')}: ...").body
    assert isinstance(function, ast.FunctionDef)
    if not function.returns or re.search(r"\w=(?!None)", declaration):
        raise ValueError(f"{function.name} needs a type for its result, and for each parameter with a default but None")
    for parameter in function.args.args + function.args.kwonlyargs:
        parameter.annotation = parameter.annotation or ast.Name("TensorLike")
    return function


def make_stub(module: bytes) -> str:
    stub = ast.parse(Path(__file__).with_name("stub.pyi").read_text("utf-8"), type_comments=True)
    classes = {node.name.lower(): node for node in stub.body if isinstance(node, ast.ClassDef)}
    public = []
    for scope, declaration in sorted(set(re.findall(r"RKPY (\w+) (\w+\([^\0]+)", module.decode("latin-1")))):
        function, body = parse(declaration), stub.body
        if scope == "public":
            public.append(function.name)
        elif scope != "helper":
            function.args.args.insert(0, ast.arg("self"))
            body = classes[scope.replace("_", "")].body
        overloads = [place for place, node in enumerate(body) if getattr(node, "name", None) == function.name]
        function.decorator_list = [ast.Name("overload")] if overloads else []
        body.insert(overloads[-1] + 1 if overloads else len(body), function)
    return f"# Written by the build, from python/binding.\n{ast.unparse(stub)}\n__all__ = {public}\n"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(make_stub(Path(sys.argv[1]).read_bytes()), "utf-8")
