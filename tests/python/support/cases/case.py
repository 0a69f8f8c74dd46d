"""What a case is, and how to run one."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import rowkit as rk
from support import arrays


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable  # rng -> the input arrays; their shapes and dtypes do not depend on the rng
    run: Callable  # inputs -> rowkit's result
    expect: Callable | None  # input arrays -> the right result; None where only reproducibility is promised
    slack: float = 0  # as in `support.assert_same`: 0 is bit for bit
    wrt: tuple[int, ...] = ()  # the inputs that have a gradient
    expect_grads: Callable | None = None  # (dout, input arrays) -> their gradients; None leaves it to differences
    grad_slack: tuple[float, ...] = (0, 0)  # for each of `wrt`
    smooth: bool = False  # whether finite differences of `expect` in float64 give the gradient
    takes_out: bool = False
    layout: str | None = None

    def __str__(self):
        return f"{self.name}-{self.layout}" if self.layout else self.name

    def rng(self, *keys):
        return np.random.default_rng([zlib.crc32(str(self).encode()), *keys])

    def arrange(self, array):
        return arrays.lay_out(array, self.layout) if self.layout else array

    def inputs(self, variant=0):
        return [self.arrange(np.asarray(array)) for array in self.make(self.rng(variant))]

    def tensors(self, variant=0):
        return [rk.asarray(array) for array in self.inputs(variant)]

    def expected(self, inputs):
        with np.errstate(all="ignore"):
            return self.expect(*inputs)

    def dout(self, result, variant=0):
        return self.arrange(arrays.values(self.rng(variant, 1), result.shape, str(result.dtype)))

    def arguments(self, variant=0):
        """The arguments of `outcome`."""
        tensors = self.tensors(variant)
        return tensors, rk.asarray(self.dout(self.run(*tensors), variant)) if self.wrt else None

    def outcome(self, tensors, dout):
        """The result, and the gradients if there are any."""
        if not self.wrt:
            return self.run(*tensors)
        result, pullback = rk.vjp(self.run, [tensors[i] for i in self.wrt], *tensors)
        return result, pullback(dout)


def label(*parts, **options):
    """A test id, such as `gather-float32-9x5-axis=1`."""

    def text(value):
        return ("x".join(map(str, value)) or "0d") if isinstance(value, tuple) else str(value)

    named = [f"{name}={text(value)}" for name, value in options.items()]
    return "-".join([text(part) for part in parts if part not in (None, "normal")] + named)
