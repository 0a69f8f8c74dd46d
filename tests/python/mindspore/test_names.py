import importlib
import inspect

import numpy as np
import pytest

import rowkit as rk
from rowkit import mindspore as ms

PATHS = {
    "Tensor": ["", ".common", ".common.tensor"],
    "Parameter": ["", ".common", ".common.parameter"],
    "ParameterTuple": ["", ".common", ".common.parameter"],
    "RowTensor": ["", ".common", ".common.sparse_tensor"],
    "RowTensorInner": [".common", ".common.sparse_tensor"],
    "float32": ["", ".common", ".common.dtype"],
    "dtype": ["", ".common"],
    "jit": ["", ".common", ".common.api"],
    "ms_function": ["", ".common", ".common.api"],
    "set_context": ["", ".context"],
    "get_context": ["", ".context"],
    "GRAPH_MODE": ["", ".context"],
    "Cell": [".nn", ".nn.cell"],
    "GradOperation": [".ops", ".ops.composite", ".ops.composite.base"],
    "OneHot": [".ops", ".ops.operations", ".ops.operations.nn_ops"],
    "IndexAdd": [".ops", ".ops.operations", ".ops.operations.math_ops"],
    **dict.fromkeys(
        ["Gather", "GatherV2", "SparseGatherV2", "EmbeddingLookup"],
        (".ops", ".ops.operations", ".ops.operations.array_ops"),
    ),
    **dict.fromkeys(["gather", "one_hot", "index_add"], (".ops", ".ops.functional", ".ops.function")),
    **dict.fromkeys(["grad", "value_and_grad", "vmap"], ("", ".ops", ".ops.functional", ".ops.function")),
    **dict.fromkeys(
        ["save_checkpoint", "load_checkpoint", "load_param_into_net"], ("", ".train", ".train.serialization")
    ),
}


@pytest.mark.parametrize("name", PATHS)
def test_every_path_gives_the_same_object(name):
    first, *others = (getattr(importlib.import_module("rowkit.mindspore" + path), name) for path in PATHS[name])
    assert all(other is first for other in others)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("", "export"),
        (".train", "SummaryCollector"),
        (".nn", "Conv2d"),
        (".nn.optim", "Lamb"),
        (".ops", "Conv2D"),
        (".ops.operations", "LSTM"),
        (".ops.functional", "conv2d"),
        (".context", "set_ps_context"),
        (".common.dtype", "complex64"),
    ],
)
def test_a_missing_name_says_that_rowkit_does_not_provide_it(path, name):
    module = importlib.import_module("rowkit.mindspore" + path)
    message = f"rowkit does not provide mindspore{path}.{name}"
    with pytest.raises(AttributeError, match=message):
        getattr(module, name)
    with pytest.raises(ImportError, match=message):
        exec(f"from {module.__name__} import {name}")


@pytest.mark.parametrize("module", [ms.ops, ms.ops.functional])
def test_the_modules_that_define_ops_are_not_passed_on_as_names(module):
    modules = {name for name, value in vars(module).items() if inspect.ismodule(value) and not name.startswith("_")}
    assert modules <= {"P", "composite", "function", "functional", "operations", "primitive"}


def test_a_missing_module_or_method_says_so_too():
    with pytest.raises(ModuleNotFoundError, match=r"rowkit does not provide mindspore\.dataset"):
        importlib.import_module("rowkit.mindspore.dataset.vision")
    with pytest.raises(AttributeError, match=r"rowkit does not provide mindspore\.Tensor\.cholesky"):
        ms.Tensor(1).cholesky()
    with pytest.raises(AttributeError, match=r"rowkit does not provide mindspore\.nn\.Cell\.register_forward_hook"):
        ms.nn.Cell().register_forward_hook(print)


def test_a_mindrecord_writer_can_be_imported_but_not_made():
    with pytest.raises(NotImplementedError, match="does not provide MindRecord files"):
        importlib.import_module("rowkit.mindspore.mindrecord").FileWriter("rows.mindrecord")


def test_an_optimizer_can_register_its_arguments():
    register = importlib.import_module("rowkit.mindspore.nn.optim.optimizer").opt_init_args_register

    class Own(ms.nn.Optimizer):
        @register
        def __init__(self, params, rate):
            super().__init__(rate, params)

    assert Own([ms.Parameter([1.0])], rate=0.5).get_lr().item() == 0.5


def test_dtypes_are_rowkits():
    assert (ms.bool_, ms.half, ms.intc, ms.bfloat16) == (rk.bool, rk.float16, rk.int32, rk.bfloat16)
    assert ms.dtype_to_nptype(ms.uint16) is np.uint16
    assert ms.dtype_to_nptype(ms.bfloat16).__name__ == "bfloat16"
    assert [ms.pytype_to_dtype(t) for t in (float, int, np.int8, ms.half)] == [ms.double, ms.int64, ms.int8, ms.half]
