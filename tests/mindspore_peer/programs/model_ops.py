"""The operators that whole models use beside the lookups."""

import mindspore as ms
import mindspore.numpy as mnp
import numpy as np
from mindspore import Tensor, nn, ops

from .kit import EAGER, add, both, f32, floats, gradient, i32, ints, made, positives, value

X, ROW, CUBE = floats(3, 4), floats(4), floats(2, 3, 4)
WHOLE = ints(3, 4, low=-9, high=9)
MASK = np.arange(12).reshape(3, 4) % 3 == 0
ODD = f32(0, -2, 3, np.inf, -np.inf, np.nan)


def given(fn):
    """Return what makes `fn` an operator for `value` and `both`."""
    return lambda: fn


# MindSpore's compiler cannot read a lambda that is an argument.
def logic(a, b):
    return (a & b, a | b, ~a)


def best_two(x):
    return ops.topk(x, 2)[0]


def stacked_last(a, b):
    return ops.stack([a, b], -1)


def ids_on_axis_1(x, ids):
    return x[:, ids]


def list_on_axis_1(x):
    return x[:, [0, 0, 2], :]


def ids_on_last_axis(x, ids):
    return x[..., None, ids]


def neighbouring_ids(x, a, b):
    return x[:, a, b]


def separated_ids(x, a, b):
    return x[b, 1:, a]


for op in ("MatMul", "matmul", "mm", ".matmul", ".mm", ".__matmul__", "dot"):
    both(op, op, X, floats(4, 2))
both("MatMul transposed", lambda: ops.MatMul(True, True), X, floats(5, 3))
value("MatMul float16", "MatMul", floats(3, 4, dtype="float16"), floats(4, 2, dtype="float16"))
value("MatMul two dtypes", "MatMul", X, floats(4, 2, dtype="float16"), fails=True)
value("MatMul wrong shape", "MatMul", X, X, fails=True)
value("MatMul of a batch", "MatMul", CUBE, floats(4, 2), fails=True)
for op in ("BatchMatMul", "bmm", ".bmm"):
    both(op, op, CUBE, floats(2, 4, 5))
both("BatchMatMul transposed", lambda: ops.BatchMatMul(transpose_b=True), CUBE, CUBE)
both("matmul broadcast", "matmul", CUBE, floats(4, 2))
both("matmul vector", "matmul", CUBE, ROW)
both("dot of batches", "dot", CUBE, floats(5, 4, 2))
value(
    "dot older keywords",
    given(lambda a, b: ops.dot(x1=a, x2=b)),
    X,
    floats(4, 2),
    modes=[EAGER],
    differs="removed-names",
)
both("dense", "dense", CUBE, floats(5, 4), floats(5))
for name, axes in [("count", 1), ("pair", (2, 0)), ("tuples", ((0, 2), (1, 0)))]:
    both(f"tensor_dot {name}", "tensor_dot", CUBE, floats(4, 2), axes)
value("tensor_dot wrong shape", "tensor_dot", floats(2, 6), floats(3, 4), 2, fails=True)
for op in ("BiasAdd", "bias_add"):
    both(op, op, X, ROW)
both("BiasAdd 3-D", "BiasAdd", CUBE, floats(3))
value("BiasAdd would broadcast", "BiasAdd", floats(3, 1), ROW, fails=True)
value("BiasAdd two dtypes", "BiasAdd", X, floats(4, dtype="float16"), fails=True)

for name in ("Sin", "Cos", "Rsqrt", "Reciprocal"):
    both(name, name, positives(3, 4))
    for op in (name.lower(), f".{name.lower()}"):
        value(op, op, positives(3, 4))
for op in ("absolute", ".absolute", "Identity", "identity", "Rank", "rank", "Size", "size", ".dim", ".numel"):
    value(op, op, X)
for op in ("Sign", "sign", ".sign"):
    value(op, op, ODD[:-1])
gradient("Sign", "Sign", X)
for op in ("IsFinite", "isfinite", ".isfinite", "IsNan", "isnan", ".isnan"):
    value(op, op, ODD)
value("FloatStatus odd", "FloatStatus", ODD, differs="no-kernel")
value(".clip older keywords", given(lambda x: x.clip(xmax=1)), X, modes=[EAGER], differs="removed-names")
for op in ("LogicalAnd", "logical_and", ".logical_and", "LogicalOr", "logical_or", ".logical_or"):
    value(op, op, MASK, MASK[0])
value("&, | and ~", given(logic), MASK, MASK[::-1].copy())
for op in ("LogicalNot", "logical_not", ".logical_not"):
    value(op, op, MASK)
value("TensorAdd", "TensorAdd", X, ROW)
for op in ("AddN", "addn"):
    value(op, op, (X, X, X))
value("AddN would broadcast", "AddN", (X, ROW), fails=True)
for op in ("MaskedFill", "masked_fill", ".masked_fill"):
    value(op, op, X, MASK, np.array(-7, np.float32))
both("masked_fill number", "masked_fill", X, MASK, 0.5)
for op in ("AssignAdd", "assign_add", "AssignSub", "assign_sub"):
    value(op, op, X, X, in_place=True)
for op in (".float", ".half", ".int", ".long", ".bool"):
    value(op, op, WHOLE)

for op in ("Softmax", "softmax", "ReLU6", "relu6", "Elu", "elu", "GeLU", "logsigmoid", "silu", "leaky_relu"):
    both(op, op, floats(3, 4, low=-8, high=8) if "6" in op else X)
both(".softmax", ".softmax", X, 0)
value("Softmax axis", lambda: ops.Softmax((0,)), X)
value("gelu by tanh", "gelu", X, "tanh")
value("gelu exact", "gelu", X, fails=True, differs="not-provided")
for op in ("PReLU", "prelu"):
    both(op, op, CUBE, floats(3))
value("PReLU wrong shape", "PReLU", X, floats(3), fails=True)
both("L2Normalize", lambda: ops.L2Normalize(-1), X)
value("L2Normalize short", lambda: ops.L2Normalize(1), floats(2, 3, low=1e-4, high=1e-3))
for op in ("norm", ".norm"):
    both(op, op, CUBE)
for order in (None, 1, 2, 3, float("inf")):
    both(f"norm {order}", "norm", CUBE, order, 1, True)
value("norm of a matrix", "norm", X, "fro")
value("norm spectral", "norm", X, 1, fails=True, differs="not-provided")
both("cosine_similarity", "cosine_similarity", X, X)

for op in ("ReduceMin", "amin", ".amin"):
    both(op, op, CUBE, 1)
for op in ("min", "argmin", ".argmin"):
    value(op, op, CUBE, 1, True)
value(".min", ".min", CUBE)
for op in ("Argmin", "ArgMaxWithValue", "ArgMinWithValue"):
    value(op, op, X)
value("Argmin int32", "Argmin", i32([3, -(2**31), 0]))
for op in ("ReduceAll", "all", ".all", "ReduceAny", "any", ".any"):
    value(op, op, np.array([[True, True], [True, False], [False, False]]), 1)
for op in ("CumSum", "cumsum", ".cumsum"):
    both(op, op, floats(2, 7), 1)
both("CumSum options", lambda: ops.CumSum(True, True), floats(5, 2), 0)
for op in ("TopK", "topk", ".topk"):
    value(op, op, CUBE, 2)
both("TopK values", given(best_two), X)
value("topk smallest", "topk", CUBE, 2, 1, False)
value("TopK too many", "TopK", X, 5, fails=True)
for op in ("Sort", "sort", ".sort"):
    value(op, op, CUBE)
for descending in (False, True):
    value(f"Sort ties {descending}", lambda flag=descending: ops.Sort(0, flag), f32(1, 0, 1, 0, 2))

for op in ("Squeeze", "squeeze", ".squeeze"):
    both(op, op, floats(1, 3, 1))
value("Squeeze axis", lambda: ops.Squeeze(-1), floats(1, 3, 1))
value("Squeeze a long axis", lambda: ops.Squeeze(1), floats(1, 3, 1), modes=[EAGER])
value("Squeeze bad axis", lambda: ops.Squeeze(2), X, fails=True)
for op in ("Flatten", "flatten", ".flatten"):
    both(op, op, CUBE)
    value(f"{op} vector", op, ROW)
for op in ("unsqueeze", ".unsqueeze"):
    value(op, op, X, 1)
for op in ("permute", ".permute"):
    value(op, op, CUBE, (2, 0, 1))
for op in ("swapaxes", ".swapaxes"):
    value(op, op, CUBE, 0, -1)
both(".view", ".view", CUBE, -1, 6)
for op in ("Tile", "tile", ".tile"):
    both(op, op, X, (2, 1, 3))
value("Tile few counts", "Tile", WHOLE, (2,))
both("BroadcastTo", lambda: ops.BroadcastTo((2, -1, 4)), floats(3, 1))
for op in ("broadcast_to", ".broadcast_to"):
    value(op, op, ROW, (3, 4))
value("broadcast_to smaller", "broadcast_to", X, (1, 4), fails=True)
value(".expand_as", ".expand_as", ROW, X)
both("repeat_elements", "repeat_elements", X, 2, 1)
for op in ("Stack", "stack"):
    value(op, op, (X, X))
both("Stack last", given(stacked_last), X, X)
value("Unstack num", lambda: ops.Unstack(1, 4), X)
value("Stack wrong shape", "Stack", (X, floats(1, 4)), fails=True)
for op in ("Unstack", "unstack"):
    both(op, op, X)
for op in ("chunk", ".chunk"):
    value(op, op, floats(5, 2), 3)
for op in ("Slice", "slice"):
    both(op, op, X, (1, 1), (2, 2))
value("Slice to the end", "Slice", X, (1, 1), (2, -1))
value("Slice too long", "Slice", X, (2, 0), (2, 1), fails=True)
both("StridedSlice", "StridedSlice", CUBE, (0, 1, 0), (2, 3, 4), (1, 1, 2))
value("StridedSlice backwards", "StridedSlice", CUBE, (0, 2, 0), (2, 0, 4), (1, -1, 2))
value("StridedSlice masks", lambda: ops.StridedSlice(1, 4, 0, 0, 2), CUBE, (1, 1, 1), (2, 2, 2), (1, 1, 1))
both("Pad", lambda: ops.Pad(((0, 1), (2, 0))), X)

IDS, OTHER_IDS = i32(2, 0, 2), i32(1, 1, 0)
both("x[:, ids]", given(ids_on_axis_1), CUBE, IDS)
both("x[:, list, :]", given(list_on_axis_1), CUBE)
value("x[..., ids]", given(ids_on_last_axis), CUBE, IDS)
both("x[:, ids, ids]", given(neighbouring_ids), CUBE, IDS, i32(1, 3, 0))
value("x[ids, :, ids]", given(separated_ids), CUBE, IDS[:, None].copy(), OTHER_IDS)

for name, make in {
    "Fill": lambda: ops.Fill()(ms.float16, (2, 3), 1.5),
    "fill": lambda: ops.fill(ms.int32, (), 3),
    "FillV2": lambda: ops.FillV2()((2,), Tensor(1.5)),
    "full": lambda: (ops.full((2,), 2), ops.full((2,), 1.5), ops.full((1,), 1.5, dtype=ms.float16)),
    "Zeros": lambda: (ops.Zeros()((2, 1), ms.int32), ops.zeros(3)),
    "Ones": lambda: (ops.Ones()((2, 1), ms.int32), ops.ones(3)),
    "TupleToArray": lambda: (ops.TupleToArray()((1, 2)), ops.tuple_to_array((0.5,))),
    "ScalarToTensor": lambda: (ops.ScalarToTensor()(2), ops.scalar_to_tensor(2, ms.int32)),
    "numpy constants": lambda: (mnp.zeros(2), mnp.ones((1, 2), mnp.int32), mnp.array([[1]]), mnp.array([0.5])),
    "arange": lambda: (ops.arange(3), ops.arange(5, 0, -2, dtype=ms.int32), ops.arange(0.5, 2, 0.5)),
    "eye": lambda: (ops.eye(2), ops.eye(3, 2, ms.int32)),
    "ops.P": lambda: ops.P.Neg()(Tensor(1)),
    "Print": lambda: ops.Print()("printed") and None,
}.items():
    add(name, lambda rng, make=make: make(), modes=[EAGER])
value("numpy.tile", given(mnp.tile), X, [2, 1])
value("numpy.where", given(mnp.where), MASK.astype(np.int32), X, ROW)
value("numpy.sum", given(mnp.sum), X, 1)
value("numpy.norm", given(mnp.norm), X, None, -1)

for limit in (1.0, 100.0):
    value(f"clip_by_global_norm {limit}", "clip_by_global_norm", (X, ROW), limit)
    value(f"clip_by_norm {limit}", "clip_by_norm", (X, ROW), limit)
    value(f"ClipByNorm {limit}", nn.ClipByNorm, X, f32(limit))
value("ClipByNorm float16", nn.ClipByNorm, floats(4, dtype="float16"), f32(1))
value("ClipByNorm axis", lambda: nn.ClipByNorm(1), X, f32(0.5), differs="max-norm")

scaled = ops.MultitypeFuncGraph("scaled")


@scaled.register("Number", "Tensor")
def scaled_by_number(factor, x):
    return x * factor


@scaled.register("Tensor", "Tensor")
def scaled_by_tensor(factor, x):
    return x / factor


@ops.constexpr
def counting(length):
    return Tensor(np.arange(length, dtype=np.float32))


class Mapping(nn.Cell):
    def __init__(self):
        super().__init__()
        self.nested, self.flat = ops.HyperMap(), ops.Map(scaled)

    def construct(self, a, b):
        by_number = self.nested(ops.partial(scaled, 3.0), (a, (b, a)))
        return by_number, self.flat((b, 2), (a, b)), b + counting(b.shape[0])


add("HyperMap, MultitypeFuncGraph and constexpr", lambda rng: Mapping()(*made((X, positives(4)), rng)))
add("MultitypeFuncGraph other types", lambda rng: scaled(1, 2), fails=True, modes=[EAGER])
add(
    "sens of shape (1,)",
    lambda rng: ops.GradOperation(sens_param=True)(nn.MSELoss())(*made((X, X, f32(3)), rng)),
)
