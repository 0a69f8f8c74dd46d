"""Registers programs, and makes their inputs.

A program takes a seeded generator and returns what is to be compared. Its options are:

differs  the label of its difference in docs/mindspore.md, or a dict of labels by mode
fails    the front must raise an error, or a tuple of the modes in which it must
exact    floats must have the same bits
modes    the modes that it runs in, by default both
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mindspore import GRAPH_MODE, Parameter, Tensor, get_context, nn, ops

EAGER, GRAPH = "PYNATIVE_MODE", "GRAPH_MODE"


class Program(NamedTuple):
    name: str
    run: Callable
    mode: str
    differs: str | None
    fails: bool
    exact: bool


ALL = {}


def add(name, run, *, differs=None, fails=False, exact=False, modes=(EAGER, GRAPH)):
    for mode in modes:
        full_name = f"{name} [{'graph' if mode == GRAPH else 'pynative'}]"
        if full_name in ALL:
            raise ValueError(f"two programs are called {full_name}")
        label = differs.get(mode) if isinstance(differs, dict) else differs
        ALL[full_name] = Program(
            full_name, run, mode, label, fails if isinstance(fails, bool) else mode in fails, exact
        )


def program(**options):
    """Register the decorated function under its own name."""
    return lambda run: add(run.__name__, run, **options)


def refused(name, attempt, **options):
    """Register a call of no arguments that must fail whatever the mode."""
    add(name, lambda rng: attempt(), fails=True, modes=[EAGER], **options)


class Random(NamedTuple):
    """Stands for a Tensor of values drawn from [low, high)."""

    shape: tuple
    dtype: str
    low: float
    high: float

    def draw(self, rng):
        sample = rng.uniform if "float" in self.dtype else rng.integers
        return np.asarray(sample(self.low, self.high, self.shape)).astype(self.dtype)


def floats(*shape, dtype="float32", low=-2.0, high=2.0):
    return Random(shape, dtype, low, high)


def positives(*shape, dtype="float32"):
    return Random(shape, dtype, 0.5, 2.0)


def ints(*shape, high, low=0, dtype="int32"):
    return Random(shape, dtype, low, high)


def i32(*values):
    return np.array(values, np.int32)


def f32(*values):
    return np.array(values, np.float32)


def made(value, rng):
    """Return an argument with its arrays, and what stands for one, as Tensors."""
    if isinstance(value, Random):
        return Tensor(value.draw(rng))
    if isinstance(value, np.ndarray):
        return Tensor(value)
    return tuple(made(item, rng) for item in value) if type(value) is tuple else value


class Calling(nn.Cell):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def construct(self, *args):
        return self.op(*args)


class CallingMethod(nn.Cell):
    def __init__(self, name):
        super().__init__()
        self.method = name

    def construct(self, x, *args):
        return getattr(x, self.method)(*args)


class Updating(nn.Cell):
    """Calls an operator with a Parameter before its other arguments."""

    def __init__(self, op, first):
        super().__init__()
        self.op = op
        self.x = Parameter(first, name="x")

    def construct(self, *args):
        return self.op(self.x, *args)


def _network(op, args, in_place):
    """`op` is a name in `ops`, a Tensor method after a dot, or a function that makes an operator."""
    if isinstance(op, str) and op.startswith("."):
        return CallingMethod(op[1:]), args
    operator = op() if callable(op) else getattr(ops, op)() if op[0].isupper() else getattr(ops, op)
    return (Updating(operator, args[0]), args[1:]) if in_place else (Calling(operator), args)


def like(outputs, rng):
    """Return a random gradient for a network's outputs."""
    if isinstance(outputs, tuple):
        return tuple(like(output, rng) for output in outputs)
    array = outputs.asnumpy()
    return Tensor(np.asarray(rng.uniform(-3, 3, array.shape)).astype(array.dtype))


def stored_rows(gradient):
    """Return what MindSpore keeps of a lookup's gradient: three fields in graph mode, and else the values alone."""
    if not hasattr(gradient, "dense_shape"):
        return gradient
    if get_context("mode") != GRAPH_MODE:
        return gradient.values
    # These programs' ids are int32. MindSpore keeps that dtype, and rowkit's gradients have int64 indices.
    return gradient.indices.asnumpy().astype(np.int32), gradient.values, gradient.dense_shape


def value(name, op, *args, in_place=False, **options):
    """Register one call of an operator in a Cell. With `in_place`, its first argument is a Parameter."""

    def run(rng):
        net, inputs = _network(op, made(args, rng), in_place)
        return (net(*inputs).asnumpy().copy(), net.x) if in_place else net(*inputs)

    add(name, run, **options)


def gradient(name, op, *args, in_place=False, **options):
    """Register the gradients of one call of an operator."""

    def run(rng):
        tensors = made(args, rng)
        probe, inputs = _network(op, (tensors[0].copy(), *tensors[1:]) if in_place else tensors, in_place)
        net, sens = _network(op, tensors, in_place)[0], like(probe(*inputs), rng)
        differentiate = ops.GradOperation(get_all=True, get_by_list=in_place, sens_param=True)
        if in_place:
            return differentiate(net, net.trainable_params())(*inputs, sens)
        return [stored_rows(each) for each in differentiate(net)(*inputs, sens)]

    add(f"{name} gradient", run, **options)


def both(name, op, *args, exact=False, **options):
    value(name, op, *args, exact=exact, **options)
    gradient(name, op, *args, **options)
