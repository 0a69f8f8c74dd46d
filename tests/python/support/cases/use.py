"""What a use of ids is, and how to list an op's uses.

A use takes a table `x` of shape (rows, width), 1-D `ids` of its rows, and `y` with a row for each id.
It may write to `x`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import rowkit as rk
from support import reference

DIFFERENTIABLE = ("x", "table", "y", "weights")


@dataclass(frozen=True)
class Use:
    run: Callable  # tensors -> rowkit's result
    expect: Callable  # arrays -> the right result
    bounds: tuple[str, ...] = ()  # the values that `bounds=` may have, if there is such an option
    vjp: Callable | None = None  # for a backward pass: tensors -> the forward result and the pullback

    def options(self, bounds):
        """`bounds=`, where the use has it."""
        return {"bounds": bounds} if bounds in self.bounds else {}


def signs(rng, *shape, dtype="float32"):
    """Data whose sums and products are exact, however many terms they have."""
    return (rng.integers(0, 2, shape, "int8") * 2 - 1).astype(dtype)


def inputs(ids, rows=10, width=3, dtype="float32"):
    rng = np.random.default_rng(len(ids))
    return (
        signs(rng, rows, width, dtype=dtype) * rng.integers(1, 9, (rows, 1)).astype(dtype),
        ids,
        signs(rng, len(ids), width, dtype=dtype),
    )


def tensors(arrays, device="cpu"):
    return [rk.Tensor(array, device=device) for array in arrays]


def op_uses(label, op, arguments, is_quantized=False, *, op_reference=None, grads_reference=None, **fixed):
    """Yields an op's forward call, its call in place if it has one, and its backward pass with its result as `dout`.

    `op` is its name in rowkit, and `arguments(x, ids, y)` gives its arguments by name. The references default to `op`
    and `op_grads` in `support.reference`.
    """
    op_reference = op_reference or getattr(reference, op)
    grads_reference = grads_reference or getattr(reference, f"{op}_grads", None)

    def given(*inputs):
        named = arguments(*inputs)
        if is_quantized and not isinstance(named["table"], rk.QuantizedTable):
            named["table"] = rk.quantize(named["table"])
        return named

    def given_to_reference(*inputs):
        named = arguments(*inputs)
        return named | {"table": rk.quantize(named["table"]).dequantize().numpy()} if is_quantized else named

    def run(*inputs, **options):
        return getattr(rk, op)(**given(*inputs), **fixed, **options)

    def run_in_place(*inputs, **options):
        named = given(*inputs)
        return getattr(rk, op)(**named, **fixed, **options, out=named["x"])

    def expect(*inputs, **options):
        return op_reference(**given_to_reference(*inputs), **fixed, **options)

    def vjp(*inputs, **options):
        named = given(*inputs)
        wrt = [named[key] for key in DIFFERENTIABLE if isinstance(named.get(key), rk.Tensor)]
        return rk.vjp(lambda: getattr(rk, op)(**named, **fixed, **options), wrt)

    def expect_grads(*inputs, **options):
        named, dout = given_to_reference(*inputs), expect(*inputs, **options)
        return grads_reference(dout, **named, **fixed, **options)[is_quantized:]

    bounds, keys = ("raise", "signed", "skip", "clip"), arguments(*inputs(np.arange(2))).keys()
    yield label, Use(run, expect, bounds)
    if {"x", "y"} <= keys:
        yield f"{label} in place", Use(run_in_place, expect, bounds)
    if any(key in keys for key in DIFFERENTIABLE if not (is_quantized and key == "table")):
        yield f"{label} backward", backward(vjp, expect_grads, bounds)


def backward(vjp, expect, bounds=()):
    def run(*inputs, **options):
        out, pullback = vjp(*inputs, **options)
        return pullback(out)

    return Use(run, expect, bounds, vjp)
