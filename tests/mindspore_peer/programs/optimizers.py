"""The optimizer primitives, the optimizer Cells, and whole training runs."""

import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from .kit import EAGER, GRAPH, add, f32, floats, i32, ints, made, positives, program, refused

# Primitives

ADAM = (0.81, 0.998, 0.05, 0.9, 0.999, 1e-8)
FTRL = (0.1, 0.3, 0.2, -0.5)
DISTINCT = i32(3, 0, 4)


class Stepping(nn.Cell):
    def __init__(self, op, tensors, scalars):
        super().__init__()
        self.op = op
        self.tensors = ParameterTuple(Parameter(tensor, name=f"p{at}") for at, tensor in enumerate(tensors))
        self.scalars = scalars

    def construct(self, grad, indices):
        return self.op(*self.tensors, *self.scalars, grad, indices)


def primitive(name, make, count, scalars=(), ids=DISTINCT, dtype="float32", width=4, returned=False, **options):
    """Register two steps on `count` Parameters, comparing those or, with `returned`, the primitive's results."""

    def run(rng):
        net = Stepping(
            make(), made((floats(5, 4, dtype=dtype), *[positives(5, 4, dtype=dtype)] * (count - 1)), rng), scalars
        )
        for _ in range(2):
            results = [result.asnumpy() for result in net(made(floats(len(ids), width, dtype=dtype), rng), Tensor(ids))]
        return results if returned else tuple(net.tensors)

    add(name, run, **options)


PRIMITIVES = {
    "FusedSparseAdam": (lambda: ops.FusedSparseAdam(), 3, ADAM),
    "FusedSparseLazyAdam": (lambda: ops.FusedSparseLazyAdam(), 3, ADAM),
    "FusedSparseFtrl": (lambda: ops.FusedSparseFtrl(*FTRL), 3),
    "FusedSparseProximalAdagrad": (lambda: ops.FusedSparseProximalAdagrad(), 2, (0.1, 0.3, 0.2)),
    "SparseApplyFtrl": (lambda: ops.SparseApplyFtrl(*FTRL), 3),
    "SparseApplyAdagrad": (lambda: ops.SparseApplyAdagrad(0.1), 2),
}
for name, arguments in PRIMITIVES.items():
    in_order = "duplicate-rows" if name == "SparseApplyFtrl" else None
    primitive(name, *arguments, exact=True)
    primitive(f"{name} duplicates", *arguments, ids=i32(1, 3, 1), exact=True, differs=in_order)
    if name != "SparseApplyFtrl":  # MindSpore's does not check its ids, and sometimes crashes.
        primitive(f"{name} bad ids", *arguments, ids=i32(1, 5, -1), exact=True)
    primitive(f"{name} results", *arguments, returned=True, differs="fused-results" if "Fused" in name else None)
    primitive(f"{name} wrong width", *arguments, width=3, fails=True)
    primitive(f"{name} 2-D ids", *arguments, ids=i32([0], [1]), fails=True)
    primitive(f"{name} float ids", *arguments, ids=f32(0), fails=True)
    if "Apply" in name:
        primitive(f"{name} float16", *arguments, dtype="float16", differs="adagrad" if "Adagrad" in name else None)
        primitive(f"{name} float64", *arguments, dtype="float64", fails=True)
for name, ids, label in [("every row", i32(3, 0, 4, 1, 2), None), ("some rows", DISTINCT, "nesterov")]:
    primitive(
        f"nesterov {name}", lambda: ops.FusedSparseAdam(use_nesterov=True), 3, ADAM, ids, exact=True, differs=label
    )
primitive("FusedSparseLazyAdam nesterov", lambda: ops.FusedSparseLazyAdam(use_nesterov=True), 3, ADAM, exact=True)
primitive("FusedSparseFtrl power", lambda: ops.FusedSparseFtrl(0.1, 0.0, 0.0, -0.3), 3)
primitive("SparseApplyAdagrad fixed slots", lambda: ops.SparseApplyAdagrad(0.1, False), 2, exact=True)
primitive(
    "SparseApplyProximalAdagrad", lambda: ops.SparseApplyProximalAdagrad(), 2, (0.1, 0.3, 0.2), differs="no-kernel"
)
refused("FusedSparseFtrl zero lr", lambda: ops.FusedSparseFtrl(0.0, 0.0, 0.0, -0.5))
refused("FusedSparseFtrl positive power", lambda: ops.FusedSparseFtrl(0.1, 0.0, 0.0, 0.5))
refused("SparseApplyFtrl int l1", lambda: ops.SparseApplyFtrl(0.1, 0, 0.0, -0.5))
refused("SparseApplyAdagrad int lr", lambda: ops.SparseApplyAdagrad(1))
refused("FusedSparseAdam int use_nesterov", lambda: ops.FusedSparseAdam(False, 1))

# Cells


def weights(rng):
    return [Parameter(made(floats(4, 3), rng), name="table"), Parameter(made(floats(3), rng), name="gamma")]


def stepping(kind, grouped=lambda params: params, **settings):
    """Return a program of three steps on dense gradients, which gives the Parameters and the optimizer's state."""

    def run(rng):
        optimizer = getattr(nn, kind)(grouped(weights(rng)), **settings)
        for _ in range(3):
            optimizer(made(tuple(floats(*weight.shape) for weight in optimizer.parameters), rng))
        ignored = ("stat.",) if kind != "SGD" or settings.get("momentum") else ("stat.", "accum.")
        return sorted((each.name, each) for each in optimizer.get_parameters() if not each.name.startswith(ignored))

    return run


def in_groups(params):
    return [{"params": params[1:], "lr": 0.3}, {"params": params[:1], "weight_decay": 0.2}, {"order_params": params}]


SETTINGS = {
    "SGD": [
        {"momentum": 0.9},
        {"momentum": 0.9, "dampening": 0.3},
        {"momentum": 0.5, "nesterov": True},
        {"dampening": 0.3},
    ],
    "Adagrad": [{"accum": 0.5}],
    "Adam": [
        {"beta1": 0.5, "beta2": 0.9, "eps": 0.1},
        {"use_nesterov": True},
        {"use_lazy": True},
        {"use_offload": True},
    ],
    "LazyAdam": [{"beta1": 0.5, "eps": 0.1, "use_nesterov": True}],
    "FTRL": [{"l2": 0.2, "initial_accum": 0.4}, {"lr_power": -0.3}],
    "ProximalAdagrad": [{"l1": 0.5, "l2": 0.2}],
}
for kind, variants in SETTINGS.items():
    add(kind, stepping(kind))
    for settings in [*variants, {"weight_decay": 0.1, "loss_scale": 8.0}]:
        add(f"{kind} {settings}", stepping(kind, learning_rate=0.1, **settings), modes=[EAGER])
    add(f"{kind} schedule", stepping(kind, learning_rate=[0.3, 0.2, 0.1]), modes=[EAGER], fails=kind == "FTRL")
    add(f"{kind} groups", stepping(kind, in_groups), modes=[EAGER], fails=kind == "FTRL")
    for settings in ({"learning_rate": -1.0}, {"weight_decay": -1.0}, {"loss_scale": 0.0}, {"weight_decay": "0"}):
        add(f"{kind} {settings}", stepping(kind, **settings), modes=[EAGER], fails=True)
    refused(f"{kind} of nothing", lambda kind=kind: getattr(nn, kind)([]))
    refused(f"{kind} of a Tensor", lambda kind=kind: getattr(nn, kind)([Tensor(1.0)]))
for kind, settings in [
    ("SGD", {"nesterov": True}),
    ("SGD", {"momentum": -1.0}),
    ("Adagrad", {"accum": 1}),
    ("Adam", {"beta1": 1.0}),
    ("Adam", {"eps": 0.0}),
    ("Adam", {"lazy": True}),
    ("LazyAdam", {"weight_decay": 0}),
    ("FTRL", {"lr_power": 0.5}),
    ("ProximalAdagrad", {"l1": -1.0}),
]:
    add(f"{kind} {settings}", stepping(kind, **settings), modes=[EAGER], fails=True)
add("Adagrad fixed slots", stepping("Adagrad", update_slots=False), modes=[EAGER], differs="adagrad")
add("FTRL l1", stepping("FTRL", learning_rate=0.1, l1=0.5), modes=[EAGER], differs="dense-ftrl")
add("Adam amsgrad", stepping("Adam", learning_rate=0.1, beta2=0.5, use_amsgrad=True, use_nesterov=True), modes=[EAGER])


def targeting(kind, target):
    def run(rng):
        optimizer = getattr(nn, kind)(weights(rng))
        before, optimizer.target = optimizer.target, target
        return before, optimizer.target

    return run


for kind in ("Adam", "LazyAdam", "FTRL", "ProximalAdagrad"):
    for target in ("CPU", "GPU", "TPU", 1):
        fails = target in ("TPU", 1) or (target == "GPU" and "Adam" in kind)
        add(f"{kind} target {target}", targeting(kind, target), modes=[EAGER], fails=fails)


@program(modes=[EAGER], differs="sgd-state")
def state_of_sgd(rng):
    return [each.name for each in nn.SGD(weights(rng)).get_parameters()]


@program(modes=[EAGER], fails=True)
def gradient_of_another_shape(rng):
    optimizer = nn.Adam(weights(rng))
    optimizer(made((floats(4, 3), floats(4)), rng))
    return optimizer.parameters


# Training


class Model(nn.Cell):
    def __init__(self, lookup):
        super().__init__()
        self.lookup = lookup
        self.bias = Parameter(Tensor(f32(0, 0, 0)), name="bias")

    def construct(self, ids):
        return ops.ReduceMean()(self.lookup(ids), 1) + self.bias


class SquaredError(nn.Cell):
    def construct(self, scores, labels):
        return ops.square(scores - ops.one_hot(labels, 3, 1.0, 0.0)).mean()


def training(kind, sparse=False, repeats=True, target=None, step=None, **settings):
    """Return a program of four steps, each on some of the rows. With `repeats`, each batch has an id twice."""

    def run(rng):
        table = made(floats(6, 3), rng)
        net = Model(nn.EmbeddingLookup(6, 3, table) if sparse else nn.Embedding(6, 3, False, table))
        optimizer = getattr(nn, kind)(net.trainable_params(), learning_rate=0.1, **settings)
        if target:
            optimizer.target = target
        train = nn.TrainOneStepCell(nn.WithLossCell(net, SquaredError()), optimizer, **step or {}).set_train()
        losses = []
        for _ in range(4):
            ids = rng.permutation(6)[[[0, 1], [2, 0 if repeats else 3]]]
            result = train(Tensor(ids.astype(np.int32)), made(ints(2, high=3), rng))
            losses.append((result[0], sorted(result[1].items())) if isinstance(result, tuple) else result)
        return losses, [(weight.name, weight) for weight in net.trainable_params()]

    return run


for kind in SETTINGS:
    add(f"training {kind}", training(kind, weight_decay=0.1))
    in_a_graph = {"SGD": "sparse-training", "Adagrad": "sparse-training", "ProximalAdagrad": "no-kernel"}.get(kind)
    labels = {EAGER: "sparse-training", GRAPH: in_a_graph}
    add(f"training {kind} sparse", training(kind, True, repeats=False, weight_decay=0.1), differs=labels)
for kind in ("Adam", "LazyAdam", "FTRL"):
    add(f"training {kind} sparse duplicates", training(kind, True), modes=[GRAPH], differs="duplicate-rows")
for kind in ("Adam", "LazyAdam", "FTRL", "ProximalAdagrad"):
    add(f"training {kind} sparse on the host", training(kind, True, target="CPU"), modes=[GRAPH])
add("training with a loss scale", training("Adagrad", step={"sens": 64.0}, loss_scale=64.0))
add("training with return_grad", training("SGD", step={"return_grad": True}))
add("training with no sens", training("SGD", step={"sens": 0}), fails=True)
