"""A function's signature is written once, in python/binding. The stub and the function's body agree with it."""

import ast
import inspect
import re
import runpy
from pathlib import Path

import pytest

import rowkit as rk
from rowkit import _core

PYTHON = Path(__file__).resolve().parents[3] / "python"
make_stub = runpy.run_path(PYTHON / "binding/write_stub.py")["make_stub"]
STUB = ast.parse(make_stub(Path(_core.__file__).read_bytes()))
CLASSES = ("Tape", "Graph")


def defined_functions():
    functions = {name: value for name, value in vars(_core).items() if inspect.isbuiltin(value)}
    for owner in CLASSES:
        members = vars(getattr(_core, owner)).items()
        functions |= {f"{owner}.{name}": value for name, value in members if inspect.ismethoddescriptor(value)}
    return functions


def stubs(body=STUB.body, prefix=""):
    """Maps each name to its stub, or to the last and most general of its overloads."""
    found = {prefix + node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    for node in body:
        if isinstance(node, ast.ClassDef) and node.name in CLASSES:
            found |= stubs(node.body, f"{node.name}.")
    return found


def parameters_of(stub):
    """Maps each name to whether it is keyword-only and to its default, in order."""
    arguments = stub.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    return {
        item.arg: (item in arguments.kwonlyargs, ast.literal_eval(default) if default else inspect.Parameter.empty)
        for item, default in zip(arguments.args + arguments.kwonlyargs, defaults, strict=True)
        if item.arg != "self"
    }


def test_the_stub_has_every_function_and_no_other():
    assert stubs().keys() == defined_functions().keys()


def test_the_stub_and_the_package_export_the_public_functions():
    (listed,) = (node.value for node in STUB.body if isinstance(node, ast.Assign) and node.targets[0].id == "__all__")
    assert sorted(ast.literal_eval(listed)) == sorted(_core.__all__)
    assert set(_core.__all__) <= set(rk.__all__)


@pytest.mark.parametrize(("name", "function"), sorted(defined_functions().items()))
def test_a_stub_has_the_parameters_of_its_function(name, function):
    stated = parameters_of(stubs()[name])
    actual = inspect.signature(function).parameters
    assert list(stated) == list(actual)
    for key, (is_keyword_only, default) in stated.items():
        assert is_keyword_only == (actual[key].kind == inspect.Parameter.KEYWORD_ONLY), key
        assert default == actual[key].default, key


def test_a_parameter_with_no_type_is_a_tensor():
    stub = make_stub(b"\0RKPY public take(x, axis: Int = 0, *, out=None) -> Tensor\0")
    assert "def take(x: TensorLike, axis: Int=0, *, out: TensorLike | None=None) -> Tensor:" in stub


@pytest.mark.parametrize("signature", [b"(x)", b"(x, axis=0) -> Tensor"])
def test_a_signature_that_lacks_a_type_fails_the_build(signature):
    with pytest.raises(ValueError, match="take needs a type"):
        make_stub(b"\0RKPY public take" + signature + b"\0")


def test_help_shows_a_signature_and_a_docstring():
    assert str(inspect.signature(rk.log_softmax)) == "(x, axis=-1)"
    assert rk.log_softmax.__doc__.startswith("Return x - log")


def test_the_binding_reads_no_misspelt_argument():
    readers = "arg|optional|int|int_list|float|flag|choice|operand_named|tensor|ids|tensor_tuple"
    known = {name for function in defined_functions().values() for name in inspect.signature(function).parameters}
    sources = "".join(path.read_text("utf-8") for path in PYTHON.glob("binding/*.[ch]"))
    read = set(re.findall(rf'rkpy_(?:{readers})\(\s*call,\s*"(\w+)"', sources))
    assert "batch_dims" in read
    assert read <= known


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (([1], [0], 0, 0), {}, "gather: takes at most 3 positional arguments, but was given 4"),
        (([1],), {"axis": 0}, "gather: needs the argument 'ids'"),
        (([1], [0]), {"ids": [0]}, "gather: was given 'ids' twice"),
        (([1], [0]), {"axi": 0}, "gather: has no argument named 'axi'"),
    ],
)
def test_arguments_that_do_not_match_the_signature_are_refused(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        rk.gather(*args, **kwargs)


def test_a_call_holds_any_number_of_temporaries():
    assert rk.concat([[i] for i in range(100)]).tolist() == list(range(100))
