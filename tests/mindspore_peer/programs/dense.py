"""The dense helpers."""

import mindspore as ms
import numpy as np
from mindspore import ops

from .kit import EAGER, GRAPH, both, f32, floats, gradient, i32, ints, positives, value

X, ROW, CUBE = floats(3, 4), positives(4), floats(2, 3, 4)
WHOLE = ints(3, 4, low=-9, high=9)
MASK = np.arange(12).reshape(3, 4) % 3 == 0

for name in ("Neg", "Abs", "Square", "Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Softplus", "ReLU"):
    x = positives(3, 4) if name in ("Sqrt", "Log") else X
    both(name, name, x)
    value(name.lower(), name.lower(), x)
    value(f"{name} float16", name, x._replace(dtype="float16"))
    if name not in ("Softplus", "ReLU"):
        value(f".{name.lower()}", f".{name.lower()}", x)
value("Exp int32", "Exp", i32(1), differs="more-dtypes")
value("Abs list", "Abs", [1.0], fails=True)
both("softplus options", "softplus", X, 2, 1)

for name in ("Add", "Sub", "Mul", "Div", "RealDiv", "Maximum", "Minimum"):
    both(name, name, X, ROW)
    value(f"{name} number", name, X, 0.5)
    value(f"{name} int32", name, WHOLE, ints(4, low=1, high=5))
    value(f"{name} wrong shape", name, X, floats(3), fails=True)
    if name != "RealDiv":
        value(name.lower(), name.lower(), X, ROW)
        value(f".{name.lower()}", f".{name.lower()}", X, ROW)
for name in ("add", "sub", "mul", "truediv"):
    both(f".__{name}__", f".__{name}__", X, ROW)
value("Add two dtypes", "Add", X, WHOLE)
value("Add two floats", "Add", X, floats(4, dtype="float16"))
value("Add a float to ints", "Add", WHOLE, 0.5)
value("Add numbers", "Add", 1, 2, modes=[EAGER])
value("Add list", "Add", [1.0], X, fails=True)
gradient("Maximum tie", "Maximum", f32(1), f32(1), differs="ties")
for op in ("Pow", "pow", ".pow"):
    both(op, op, positives(3, 4), 1.5)
value("Pow int32", "Pow", WHOLE, 2)
value("Pow many exponents", "Pow", ROW, ROW, fails=True, differs="not-provided")

for name, functions in {
    "Equal": ("equal", "eq"),
    "NotEqual": ("not_equal", "ne"),
    "Less": ("less", "lt"),
    "LessEqual": ("less_equal", "le"),
    "Greater": ("greater", "gt"),
    "GreaterEqual": ("greater_equal", "ge"),
}.items():
    for op in (name, *functions, *(f".{function}" for function in functions)):
        value(op, op, i32([0], [1], [2]), i32(1, 2))

for op in ("Select", "select", "where"):
    both(op, op, MASK, X, X, exact=True)
value(".where", ".where", X, MASK, X)
value("Select int condition", "Select", WHOLE, X, X, fails=True)
for op in ("clip_by_value", "clamp", "clip", ".clamp", ".clip"):
    both(op, op, X, -0.5, 1.0, exact=True)
value("clamp above", "clamp", X, None, 0.5)
value("clip_by_value no limits", "clip_by_value", X, fails=True)

for name in ("ReduceSum", "ReduceMean", "ReduceMax"):
    both(name, name, CUBE)
    both(f"{name} axes", name, CUBE, (0, -1))
    value(f"{name} keep_dims", lambda name=name: getattr(ops, name)(True), CUBE, 1)
    value(f"{name} int32", name, WHOLE, 1)
    value(f"{name} bad axis", name, X, 2, fails=True)
    value(f"{name} int keep_dims", lambda name=name: getattr(ops, name)(1), X, 0, fails=True)
for op in ("sum", "mean", "amax", "reduce_sum", "reduce_mean", "reduce_max", ".sum", ".mean", ".amax"):
    both(op, op, CUBE, 1)
for op in ("sum", ".sum"):
    value(f"{op} int32", op, WHOLE)
    value(f"{op} bool", op, MASK)
for op in ("max", ".max", "argmax", ".argmax", "Argmax"):
    value(op, op, CUBE, differs={GRAPH: "overloads"} if op == ".argmax" else None)
for op in ("max", "argmax", ".argmax"):
    value(f"{op} axis", op, CUBE, 1, True)
value(".max axis", ".max", CUBE, 1, differs={EAGER: "overloads"})
value("Argmax int64", lambda: ops.Argmax(0, ms.int64), X)
gradient("ReduceMax tie", "ReduceMax", f32(1, 2, 2), differs="ties")
both("LogSoftmax", "LogSoftmax", X)
value("LogSoftmax bits", "LogSoftmax", X, exact=True, differs="rounding")
both("log_softmax", "log_softmax", X, 0)

for op in ("Reshape", "reshape", ".reshape"):
    both(op, op, CUBE, (-1, 6), exact=True)
value("Reshape wrong size", "Reshape", X, (5,), fails=True)
for op in ("Transpose", "transpose", ".transpose"):
    both(op, op, CUBE, (2, 0, 1), exact=True)
value(".transpose two axes", ".transpose", CUBE, 0, 2, differs={GRAPH: "overloads"})
value(".transpose no axes", ".transpose", CUBE)
value("Transpose repeated axis", "Transpose", X, (0, 0), fails=True)
for op in ("ExpandDims", "expand_dims", ".expand_dims"):
    both(op, op, X, -1, exact=True)
value("ExpandDims bad axis", "ExpandDims", X, 3, fails=True)
for op in ("Concat", "concat", "cat"):
    value(op, op, (X, floats(1, 4)), exact=True)
value("Concat axis 1", lambda: ops.Concat(1), (X, floats(3, 1)))
value("Concat wrong shape", "Concat", (X, floats(1, 3)), fails=True)
both("Split", lambda: ops.Split(1, 2), X, exact=True)
value("Split uneven", lambda: ops.Split(0, 2), X, fails=True)
value("Split no pieces", lambda: ops.Split(0, 0), X, fails=True)
for op in ("split", ".split"):
    value(f"{op} size", op, X, 2)
    value(f"{op} sizes", op, X, (1, 3), 1)
value("split wrong sizes", "split", X, (1, 1), fails=True)

for op in ("Cast", "cast", ".astype"):
    value(f"{op} to int32", op, floats(6, low=-9, high=9), ms.int32, modes=[EAGER])
both("Cast to float16", "Cast", X, ms.float16, exact=True, modes=[EAGER])
for op in ("ZerosLike", "zeros_like", "OnesLike", "ones_like", "Shape", "shape"):
    value(op, op, WHOLE)
for op in ("StopGradient", "stop_gradient"):
    both(op, op, X)
for op in ("Depend", "depend"):
    value(op, op, X, ROW)
for op in ("Assign", "assign"):
    value(op, op, X, X, in_place=True)
value("Assign wrong shape", "Assign", X, ROW, in_place=True, fails=True)


# Python's operators. MindSpore's compiler cannot read a lambda that is an argument.
def floors(a, b):
    return a // b, a % b


def floors_with_numbers(a):
    return a // 3, a % -3, 20 // a, 20 % a


def floors_in_place(a, b):
    quotient = rest = a
    quotient //= b
    rest %= b
    return quotient, rest, a


def sum_in_place(a, b):
    result = a
    result += b
    return result, a


def product_in_place(a, b):
    result = a
    result @= b
    return result, a


def bits_in_place(a, b):
    common = either = a
    common &= b
    either |= b
    return common, either, a


def bits_reflected(a):
    return 6 & a, 6 | a


def power(a, b):
    return a**b


def with_numpy_floats(x):
    return x / np.sqrt(2), ops.maximum(x, np.float64(0.5)), x == np.float64(0.1)


DIVISORS = i32(2, -3, 4, -5)
value("// and % of ints", lambda: floors, WHOLE, DIVISORS)
both("// and % of floats", lambda: floors, X, f32(0.5, -0.25, 2, -1))
value("// and % with numbers", lambda: floors_with_numbers, DIVISORS)
value("// and % of large ints", lambda: floors, np.array([2**62 + 1]), np.array([10]), differs="floors")
value("// and % by zero", lambda: floors, i32(7), i32(0), differs="floors")
value("//= and %=", lambda: floors_in_place, WHOLE, DIVISORS, differs={GRAPH: "augmented"})
value("+=", lambda: sum_in_place, X, ROW, differs={GRAPH: "augmented"})
value("@=", lambda: product_in_place, X, floats(4, 4))
value("@ reflected", ".__rmatmul__", X, floats(2, 3), modes=[EAGER])
value("&= and |=", lambda: bits_in_place, WHOLE, DIVISORS)
value("& and | reflected", lambda: bits_reflected, WHOLE, differs="more-dtypes", modes=[EAGER])
both("** of a Tensor", lambda: power, positives(3), f32([1.5]))
value("NumPy floats as operands", lambda: with_numpy_floats, f32(0.1, 2), modes=[EAGER])
value("Mul by a wider scalar", "Mul", floats(3, dtype="float16"), floats(), differs="promotion")
value(".mean int32", ".mean", WHOLE)
for op in (".sum", ".mean", ".max", ".min"):
    value(f"{op} over an empty tuple", op, X, ())
