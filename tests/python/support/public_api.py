"""Lists the public interfaces, a line for each thing that a program can depend on.

`python tests/python/support/public_api.py` rewrites the committed lists. It needs PyTorch.
"""

import argparse
import importlib
import inspect
import re
import types
from pathlib import Path
from typing import Generic

ROOT = Path(__file__).resolve().parents[3]
LISTS = ROOT / "tests/data/public_api"
C_LIST = LISTS / "c.txt"
FRONTS = ("torch", "mindspore")

# ---- C ----


def c_declarations():
    for header in sorted(ROOT.glob("include/rowkit/*.h")):
        yield f"header rowkit/{header.name}"
        yield from declarations_in(header.read_text("utf-8"))


def declarations_in(header):
    text = re.sub(r"/\*.*?\*/|//[^\n]*|#ifdef __cplusplus.*?#endif", " ", header, flags=re.DOTALL).replace("\\\n", "")
    for name, value in re.findall(r"^#define (RK_\w+)(.*)", text, re.MULTILINE):
        yield f"macro {name}{'' if name == 'RK_VERSION' else value.rstrip()}"
    text = " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split()).replace("( ", "(")
    for statement in map(str.strip, re.findall(r"(?:[^;{]|\{[^}]*\})+;", text)):
        if match := re.fullmatch(r"typedef (enum|struct) \w+ \{(.*)\} (\w+);", statement):
            yield from (enum_values if match[1] == "enum" else struct_fields)(match[3], match[2])
        elif statement.startswith("RK_API "):
            yield f"function {statement.removeprefix('RK_API ')}"
        else:
            yield statement


def enum_values(enum, body):
    value = -1
    for item in body.strip(" ,").split(","):
        name, _, given = item.partition("=")
        value = int(given, 0) if given else value + 1
        yield f"enum {enum}: {name.strip()} = {value}"


def struct_fields(struct, body):
    for place, field in enumerate(body.strip(" ;").split(";")):
        yield f"struct {struct}: {place}: {field.strip()}"


# ---- Python ----


def parameters(function):
    """The signature without annotations, whose spelling changes with the versions of Python and NumPy."""
    signature = inspect.signature(function)
    plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty))


def modules_of(package):
    """The package and its public modules, but for the fronts, which have lists of their own."""
    folder = ROOT / "python" / package.replace(".", "/")
    for path in sorted(folder.rglob("*.py"), key=lambda path: (len(path.parts) - (path.stem == "__init__"), path)):
        parts = [part for part in path.relative_to(folder).with_suffix("").parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts) and not (parts and parts[0] in FRONTS):
            yield importlib.import_module(".".join([package, *parts]))


def public_names(module):
    return sorted(vars(module).get("__all__") or (name for name in vars(module) if not name.startswith("_")))


def members(name, cls, public):
    """What rowkit gives the class, less what it inherits from a class that is listed itself."""
    listed = [base for base in cls.__mro__[1:] if base in public or not base.__module__.startswith("rowkit")]
    bases = [base for base in listed if not any(other is not base and issubclass(other, base) for other in listed)]
    # PyTorch moves its classes among modules.
    spelled = [public.get(b, f"{b.__module__.split('.')[0]}:{b.__name__}") for b in bases if b not in (object, Generic)]
    yield f"class {name}({', '.join(spelled)})"
    own = [base for base in reversed(cls.__mro__) if not any(base in other.__mro__ for other in listed)]
    found = {key: None for base in own for key in inspect.get_annotations(base)}
    found |= {key: value for base in own for key, value in vars(base).items()}
    for key, value in sorted(found.items()):
        is_special = key.startswith("__") and key not in ("__annotate__", "__annotate_func__") and callable(value)
        if key.startswith("_") and not is_special:
            continue
        function = getattr(value, "__func__", value)
        if isinstance(function, types.FunctionType):
            yield f"{name}.{key}{parameters(function)}"
        else:
            yield f"{name}.{key}{', writable' if isinstance(value, property) and value.fset else ''}"


def python_names(package, extra=()):
    modules = list(modules_of(package))
    items = [(f"{m.__name__}.{name}", getattr(m, name)) for m in modules for name in public_names(m)] + list(extra)
    first_names = {value: name for name, value in reversed(items) if inspect.isclass(value) or inspect.isroutine(value)}
    core = importlib.import_module("rowkit")
    public = {core.Tensor: "rowkit.Tensor", core.RowTensor: "rowkit.RowTensor"} | first_names
    yield from (f"module {module.__name__}" for module in modules)
    for name, value in items:
        if inspect.ismodule(value):
            yield from [] if value.__name__ == name else [f"{name} = {value.__name__}"]
        elif not (inspect.isclass(value) or inspect.isroutine(value)):
            yield f"{name} = {value!r}" if isinstance(value, int | str | core.DType) and name != repr(value) else name
        elif first_names[value] != name:
            yield f"{name} = {first_names[value]}"
        elif inspect.isclass(value):
            yield from members(name, value, public)
        else:
            yield f"{name}{parameters(value)}"


def core_names():
    import rowkit

    return python_names("rowkit", [("rowkit.jit()", type(rowkit.jit(len)))])


# ---- The command line ----


def arguments_of(parser):
    yield parser.prog
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (line for command in action.choices.values() for line in arguments_of(command))
        elif not isinstance(action, argparse._HelpAction):
            details = [f"{key}={value}" for key in ("nargs", "choices", "default") if (value := getattr(action, key))]
            yield " ".join([parser.prog, *(action.option_strings or [action.metavar]), *details])


def commands():
    from rowkit import _cli
    from rowkit.mindspore import __main__ as runner

    yield from arguments_of(_cli._parser())
    yield from re.findall(r"python -m .*", runner._USAGE)


INTERFACES = {
    "c": c_declarations,
    "rowkit": core_names,
    "torch": lambda: python_names("rowkit.torch"),
    "mindspore": lambda: python_names("rowkit.mindspore"),
    "commands": commands,
}

if __name__ == "__main__":
    for interface, lines in INTERFACES.items():
        (LISTS / f"{interface}.txt").write_text("".join(f"{line}\n" for line in lines()), "utf-8")
