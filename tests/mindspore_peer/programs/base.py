"""Tensors, Parameters, Cells, the context and gradients."""

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops
from mindspore.common.initializer import initializer
from mindspore.common.sparse_tensor import RowTensorInner
from mindspore.ops.operations import _inner_ops

from .kit import EAGER, GRAPH, add, f32, floats, i32, made, program, refused, value

DTYPES = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 half single double".split()  # noqa: SIM905


@program(modes=[EAGER])
def tensor_construction(rng):
    array = rng.normal(size=(2, 3))
    given = [Tensor(data) for data in (1, 1.5, True, [1, 2], [[1.0], [2.0]], array, np.int8(3))]
    return given, [Tensor([0, 1], getattr(ms, name)) for name in DTYPES], Tensor(0, ms.int32).shape


@program(modes=[EAGER])
def tensor_indexing_and_operators(rng):
    x = made(floats(4, 3), rng)
    return x[1], x[1:3, ::2], x[Tensor(i32(3, -1))], x.T, -x, 1 - x, 2 / x, x**2, x > 0, len(x), x.ndim, x.size


@program(modes=[EAGER])
def placeholder(rng):
    return Tensor(shape=[None, 3], dtype=ms.float32).shape, ops.DType()(Tensor(1)) == ms.int64


@program(modes=[EAGER], differs="dtype-names")
def dtype_name(rng):
    return str(ms.float32)


@program(modes=[EAGER])
def parameters(rng):
    weight = Parameter(made(floats(2, 3), rng), name="weight", requires_grad=False)
    before = weight.data.asnumpy().copy()
    weight.set_data(made(floats(2, 3), rng))
    clones = ParameterTuple([weight]).clone("copy", "ones")
    return before, weight, weight.name, weight.requires_grad, Parameter(1), Parameter(1.0), clones, clones[0].name


@program(modes=[EAGER], differs="snapshots")
def array_of_a_parameter_after_an_update(rng):
    weight = Parameter(Tensor(f32(1, 2)), name="weight")
    array = weight.asnumpy()
    ops.ScatterAdd()(weight, Tensor(i32(0)), Tensor(f32(5))).asnumpy()
    return array


@program(modes=[EAGER], fails=True, differs="set-data")
def set_data_of_another_shape(rng):
    return Parameter(Tensor(f32(1, 2)), name="weight").set_data(Tensor(f32(1, 2, 3)))


@program(modes=[EAGER])
def initializers(rng):
    return [Parameter(initializer(init, (2, 1), ms.float16), name="p") for init in ("zeros", "ones", 3)]


refused("Tensor of a string list", lambda: Tensor({"a": 1}))
refused("Tensor of ragged lists", lambda: Tensor([[1], [1, 2]]))
refused("Tensor of nothing", lambda: Tensor())
refused("Parameter with a number for a name", lambda: Parameter(Tensor(1.0), name=3))
refused("Parameter with a number for requires_grad", lambda: Parameter(Tensor(1.0), requires_grad=1))
refused("ParameterTuple of Tensors", lambda: ParameterTuple([Tensor(1.0)]))
refused("ParameterTuple with one name twice", lambda: ParameterTuple([Parameter(1.0, "a"), Parameter(2.0, "a")]))
refused("set_context bad mode", lambda: ms.set_context(mode=2))
refused("set_context bad target", lambda: ms.set_context(device_target="TPU"))
refused("set_context bad key", lambda: ms.set_context(colour=1))
refused("get_context bad key", lambda: ms.get_context("colour"))
refused("GradOperation int option", lambda: ops.GradOperation(get_all=1))
refused("value_and_grad of nothing", lambda: ms.value_and_grad(product, None, None)(Tensor(1.0), Tensor(1.0)))
refused("RowTensorInner in both forms", lambda: RowTensorInner(Tensor(i32(0)), row_tensor=rows()))


@program()
def context(rng):
    return [ms.get_context(key) for key in ("mode", "device_target", "device_id")], ms.GRAPH_MODE, ms.PYNATIVE_MODE


@program(modes=[EAGER])
def primitive_attributes(rng):
    op = ops.Gather()
    return op.set_device("CPU") is op, op.add_prim_attr("note", 1) is op, op.name


def rows():
    return RowTensorInner(Tensor(i32(0, 2)), Tensor(f32([1, 2], [3, 4])), (3, 2))


@program(modes=[EAGER])
def row_tensors(rng):
    public = ms.RowTensor(Tensor(i32(1)), Tensor(f32([1, 2])), (3, 2))
    return [
        (each.indices, each.values, each.dense_shape) for each in (rows(), RowTensorInner(row_tensor=rows()), public)
    ]


class Rebuilding(nn.Cell):
    def construct(self, a, indices, values):
        first = RowTensorInner(indices, values, (3, 2))
        second = RowTensorInner(first.indices, first.values * 2 if a > 0 else first.values + 2, first.dense_shape)
        return second.indices, second.values, second.dense_shape


@program()
def row_tensors_in_a_branching_cell(rng):
    net = Rebuilding()
    return [net(Tensor(a), Tensor(i32(0, 2)), made(floats(2, 2), rng)) for a in (1, 0)]


class Scaling(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale = Parameter(Tensor(f32(2, 3)))
        self.shift = Parameter(Tensor(f32(1, 1)), requires_grad=False)

    def construct(self, x, y):
        return x * self.scale * y + self.shift if self.training else x * self.scale * y


class Outer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.inner = Scaling()
        self.bias = Parameter(Tensor(f32(5, 7)), name="named")

    def construct(self, x, y):
        return self.inner(x, y) + self.bias


def pair(rng):
    return made((floats(2), floats(2)), rng)


@program()
def cells(rng):
    net, inputs = Outer(), pair(rng)
    names = [[weight.name for weight in weights] for weights in (net.get_parameters(), net.trainable_params())]
    return names, Outer()(*inputs), net.set_train()(*inputs), net.inner.training


@program(differs={GRAPH: "set-train"})
def set_train_after_a_call(rng):
    net, inputs = Outer(), pair(rng)
    return net(*inputs), net.set_train()(*inputs)


@program()
def declared_inputs(rng):
    net = Outer()
    net.set_inputs(Tensor(shape=[None, 2], dtype=ms.float32), Tensor(f32(1, 1)))
    return [net(*made((floats(length, 2), floats(2)), rng)) for length in (1, 4)]


@program(modes=[GRAPH], fails=True)
def declared_inputs_of_another_dtype(rng):
    net = Outer()
    net.set_inputs(Tensor(shape=[None], dtype=ms.float32), Tensor(f32(1, 1)))
    return net(Tensor(i32(1, 1)), Tensor(f32(1, 1)))


def product(a, b):
    return a * b


def product_and_sum(a, b):
    return a * b, a + b


@program()
def jit(rng):
    return ms.jit(product)(*pair(rng))


@program(differs="removed-names", modes=[EAGER])
def ms_function(rng):
    return ms.ms_function(product)(*pair(rng))


@program(modes=[EAGER])
def vmap(rng):
    return ms.vmap(product)(*pair(rng))


value("GpuConvertToDynamicShape", lambda: _inner_ops.GpuConvertToDynamicShape(), floats(2), differs="no-kernel")


def grad_operation(get_all, get_by_list, sens_param):
    def run(rng):
        net, op = Outer(), ops.GradOperation(get_all, get_by_list, sens_param)
        gradient = op(net, ParameterTuple(net.trainable_params())) if get_by_list else op(net)
        return gradient(*pair(rng), *pair(rng)[:sens_param])

    return run


for flags in np.ndindex(2, 2, 2):
    add(f"GradOperation{flags}", grad_operation(*map(bool, flags)))


def differentiating(function, position, with_weights):
    def run(rng):
        net = Outer()
        return getattr(ms, function)(net, position, net.trainable_params() if with_weights else None)(*pair(rng))

    return run


for function in ("grad", "value_and_grad"):
    for position, with_weights in [(0, False), ((1,), False), ((0, 1), False), (None, True), (1, True), ((0, 1), True)]:
        add(f"{function} {position} {with_weights}", differentiating(function, position, with_weights))
    add(f"{function} has_aux", lambda rng, f=function: getattr(ms, f)(product_and_sum, 0, None, True)(*pair(rng)))


@program()
def gradient_with_a_python_number(rng):
    return ops.GradOperation(get_all=True)(product)(pair(rng)[0], 3.0)


@program(differs={GRAPH: "frozen-weights"})
def gradient_of_a_frozen_weight(rng):
    net = Scaling().set_train()
    return ms.grad(net, None, [net.scale, net.shift])(*pair(rng))


@program(differs={EAGER: "shared-inputs"})
def one_tensor_in_two_places(rng):
    x = Tensor(3.0)
    return ms.grad(product, (0, 1))(x, x)


@program(differs={GRAPH: "shared-inputs"})
def one_weight_in_two_places(rng):
    p = Parameter(Tensor(3.0), name="p")
    return ms.grad(product, (0, 1), [p])(p, p)


class Custom(nn.Cell):
    def construct(self, x):
        return x * 2

    def bprop(self, x, out, dout):
        return (dout * 5,)


@program(fails=True, differs="not-provided")
def custom_gradient(rng):
    return ms.grad(Custom())(Tensor(1.0))
