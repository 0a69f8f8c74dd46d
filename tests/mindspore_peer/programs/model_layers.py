"""The layers, containers and initializers that whole models use beside the embedding layers."""

from collections import OrderedDict

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
from mindspore.common import initializer as init
from mindspore.mindrecord import FileWriter

from .kit import EAGER, add, both, f32, floats, ints, like, made, program, refused, value

X, CUBE = floats(3, 4), floats(2, 3, 4)


def layer(name, make, *args, **options):
    """Register a layer's result, its gradients and its Parameters, which start from random values."""

    def run(rng):
        net, inputs = make(), made(args, rng)
        for weight in net.trainable_params():
            weight.set_data(made(floats(*weight.shape), rng))
        result = net(*inputs)
        after = [(weight.name, weight.asnumpy().copy()) for weight in net.get_parameters()]
        differentiate = ops.GradOperation(get_all=True, get_by_list=True, sens_param=True)
        return result, after, differentiate(net, net.trainable_params())(*inputs, like(result, rng))

    add(name, run, **options)


layer("Dense", lambda: nn.Dense(4, 2), X)
layer("Dense 3-D", lambda: nn.Dense(4, 2, activation="leakyrelu"), CUBE)
layer("Dense without bias", lambda: nn.Dense(4, 2, has_bias=False, activation=ops.ReLU()), floats(4))
layer("Dense wrong shape", lambda: nn.Dense(3, 2), X, fails=True)
layer("PReLU layer", lambda: nn.PReLU(4), X)
layer("LayerNorm", lambda: nn.LayerNorm((4,)), CUBE)
layer("LayerNorm two axes", lambda: nn.LayerNorm((3, 4), 1, 1), CUBE)
layer("BatchNorm1d", lambda: nn.BatchNorm1d(4, moving_mean_init=0.5, moving_var_init=2), X)
layer("BatchNorm1d training", lambda: nn.BatchNorm1d(4).set_train(), floats(8, 4))
layer("BatchNorm2d training", lambda: nn.BatchNorm2d(3, momentum=0.5).set_train(), floats(2, 3, 4, 2))
layer("BatchNorm1d wrong rank", lambda: nn.BatchNorm1d(4), floats(4), fails=True)
for name in (
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "LogSigmoid",
    "SiLU",
    "Tanh",
    "Softmax",
    "LogSoftmax",
    "ELU",
    "GELU",
    "LeakyReLU",
):
    both(f"nn.{name}", getattr(nn, name), X)
    value(f"get_activation {name}", lambda name=name: nn.get_activation(name.lower()), X, modes=[EAGER])
value("nn.LogSigmoid far", nn.LogSigmoid, f32(-200), differs="log-sigmoid")
for name in ("Flatten", "Identity", "Norm", "Dropout"):
    both(f"nn.{name}", getattr(nn, name), CUBE)
both("nn.Norm axis", lambda: nn.Norm(-1, True), CUBE)
both("nn.MatMul", lambda: nn.MatMul(False, True), CUBE, X)


class Scaling(nn.Cell):
    def __init__(self):
        super().__init__()
        self.factor = Parameter(Tensor(f32(1, 2, 3, 4)))

    def construct(self, x):
        return x * self.factor


class Towers(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first = nn.SequentialCell(nn.Dense(4, 4), nn.ReLU())
        self.first.append(nn.Dense(4, 4))
        self.rest = nn.CellList([nn.Dense(4, 2), nn.SequentialCell(OrderedDict(scale=Scaling(), out=nn.Dense(4, 2)))])
        self.rest.insert(1, nn.Dense(4, 2))
        self.rest.extend([nn.Dense(4, 2, has_bias=False)])

    def construct(self, x):
        hidden = self.first(x)
        return self.rest[-1](hidden) * len(self.first) + ops.addn([tower(hidden) for tower in self.rest])


layer("SequentialCell and CellList", Towers, X)
value("to_float Dense", lambda: nn.Dense(4, 2, 0.3, 0.1).to_float(ms.float16), X)
value("to_float nested", lambda: nn.SequentialCell([Scaling(), nn.Tanh()]).to_float(ms.float16), X)
value("to_float Embedding", lambda: nn.Embedding(5, 2, False, 0.3).to_float(ms.float16), ints(3, high=5))
value("add_flags fp16", lambda: Scaling().add_flags(fp16=True), X)
layer("to_float gradient", lambda: Scaling().to_float(ms.float16), f32(1, 2, 4, -0.5))
for cast in (False, True):
    value(f"WithEvalCell {cast}", lambda cast=cast: nn.WithEvalCell(Scaling(), nn.MSELoss(), cast), X, X)


@program(modes=[EAGER])
def members_and_flags(rng):
    net, visited = nn.Cell().add_flags(defer_inline=True), []
    net.insert_child_to_cell("child", Scaling())
    net.insert_param_to_cell("extra", Parameter(Tensor(f32(1))))
    net.apply(lambda cell: visited.append(cell.cls_name)).add_flags_recursive(marked=3)
    net.init_parameters_data()
    return list(net.parameters_dict()), visited, net.defer_inline, net.child.marked, sorted(net.get_flags())


@program(modes=[EAGER])
def replaced_and_added_members(rng):
    cells = nn.CellList([nn.ReLU(), Scaling()])
    cells[0] = nn.Dense(1, 1)
    cells += [Scaling()]
    return list(cells.parameters_dict()), [cell.cls_name for cell in cells[1:]]


class Dropping(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer, self.older, self.primitive = nn.Dropout(p=0.2), nn.Dropout(0.8), ops.Dropout(0.8)

    def construct(self, x):
        return self.layer(x), self.older(x), self.primitive(x)[0], ops.dropout(x, 0.2)


@program()
def dropout_statistics(rng):
    net, x = Dropping().set_train(), Tensor(np.ones(20_000, np.float32))
    first, second, third = ([each.asnumpy() for each in net(x)] for _ in range(3))
    return [
        (np.unique(a), round(float((a > 0).mean()), 1), round(float((a != b).mean()), 1), bool((b != c).any()))
        for a, b, c in zip(first, second, third, strict=True)
    ]


def distribution(name, make, std):
    """Register an initializer's mean, spread and median size, in units of about its standard deviation."""

    def run(rng):
        ms.set_seed(1)
        values = init.initializer(make(), (200, 500), ms.float32).asnumpy()
        return [round(abs(float(each)) / std, 1) for each in (values.mean(), values.std(), np.median(abs(values)))]

    add(f"initializer {name}", run, modes=[EAGER])


distribution("Uniform", lambda: init.Uniform(3), 3**0.5)
distribution("Normal", lambda: init.Normal(2, 4), 2)
distribution("TruncatedNormal", lambda: init.TruncatedNormal(0.5), 0.5)
distribution("TruncatedNormal narrow", lambda: init.TruncatedNormal(2, 0, -1, 1), 0.55)
distribution("XavierNormal", lambda: init.XavierNormal(2), 2 * (2 / 700) ** 0.5)
distribution("XavierUniform", init.XavierUniform, (2 / 700) ** 0.5)
distribution("HeNormal", lambda: init.HeNormal(mode="fan_out", nonlinearity="relu"), 0.1)
distribution("HeUniform", lambda: init.HeUniform(1), 500**-0.5)
distribution("by name", lambda: "xavier_uniform", (2 / 700) ** 0.5)
distribution("of Dense", lambda: nn.Dense(500, 200).weight.value(), 1500**-0.5)


class Counting(init.Initializer):
    def _initialize(self, arr):
        arr[...] = np.arange(arr.size).reshape(arr.shape)


@program(modes=[EAGER])
def constant_initializers(rng):
    kinds = (init.Zero(), init.One(), init.Constant(2.5), init.Uniform(0), "Zeros", Counting())
    made_by_tensor = Tensor(shape=(2,), dtype=ms.int32, init=init.One())
    return [init.initializer(kind, (2, 3), ms.float16).init_data() for kind in kinds], made_by_tensor.init_data()


add(
    "Constant array", lambda rng: init.initializer(init.Constant(f32(1, 2)), (2,)), modes=[EAGER], differs="fails-there"
)
refused("FileWriter", lambda: FileWriter("rows.mindrecord"), differs="not-provided")
for name, attempt in {
    "XavierUniform of a vector": lambda: init.initializer(init.XavierUniform(), (3,)).asnumpy(),
    "unknown activation": lambda: nn.get_activation("plaid"),
    "Dense no outputs": lambda: nn.Dense(3, 0),
    "Dense function as activation": lambda: nn.Dense(3, 2, activation=abs),
    "Dropout of everything": lambda: nn.Dropout(p=1.0),
    "Dropout keeping nothing": lambda: nn.Dropout(0.0),
    "to_float of ints": lambda: nn.Cell().to_float(ms.int32),
    "CellList of numbers": lambda: nn.CellList([1]),
    "CellList bad index": lambda: nn.CellList([nn.ReLU()])[1],
}.items():
    refused(name, attempt)
