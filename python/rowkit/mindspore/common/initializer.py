"""First values for Parameters. The random ones draw their seeds from NumPy's global generator; see ``set_seed``."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import rowkit as rk
from rowkit.extend import break_graph, wrap

from .. import _checks, _devices, _methods, context
from .._imports import defined_in
from .._tensor import Tensor

_Shape = tuple[int, ...]

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}
_MAX_REDRAWS = 1000


def _drawn(sampler: Callable[..., rk.Tensor], shape: _Shape, dtype: rk.DType, *parameters: float) -> rk.Tensor:
    break_graph("it draws the first values of a Parameter")
    seed = int(np.random.randint(2**63, dtype=np.int64))
    return sampler(shape, *parameters, seed=seed, dtype=dtype, device=context._device())


def _fans(owner: object, shape: _Shape) -> tuple[int, int]:
    """Return the numbers of inputs and of outputs of a weight, whose shape starts with (outputs, inputs)."""
    if len(shape) < 2:
        raise ValueError(f"{type(owner).__name__}: the shape must have at least 2 dimensions, but is {shape}")
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


class Initializer:
    """The base class of initializers. A program's subclass defines ``_initialize(arr)``, which fills a NumPy array."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, arr: NDArray[Any]) -> None:
        """Fill a NumPy array."""
        self._initialize(arr)

    def _initialize(self, arr: NDArray[Any]) -> None:
        target = rk.asarray(arr)
        target.copy_from(self._generate(target.shape, target.dtype).to("cpu"))

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _initialize")

    def _tensor(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        if type(self)._initialize is Initializer._initialize:
            return self._generate(shape, dtype)
        values = rk.zeros(shape, dtype, "cpu")
        self._initialize(values.numpy())
        return values.to(context._device())


class Constant(Initializer):
    """A number, or an array that broadcasts to the shape."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        device = context._device()
        if isinstance(self.value, int | float | np.number):
            return rk.full(shape, self.value, dtype, device)
        return rk.empty(shape, dtype, device).copy_from(_devices.on(device, self.value))


class Zero(Constant):
    """Zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class One(Constant):
    """Ones."""

    def __init__(self) -> None:
        super().__init__(1)


class Uniform(Initializer):
    """Uniform between ``-scale`` and ``scale``."""

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        if self.scale == 0:
            return Zero()._generate(shape, dtype)
        return _drawn(rk.uniform, shape, dtype, -abs(self.scale), abs(self.scale))


class Normal(Initializer):
    """Normal, with the standard deviation ``sigma``."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0) -> None:
        self.sigma, self.mean = sigma, mean

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        return _drawn(rk.normal, shape, dtype, self.mean, self.sigma)


class TruncatedNormal(Initializer):
    """Normal, with the values outside ``[a, b]`` drawn again. The limits are values, not multiples of ``sigma``."""

    def __init__(self, sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0) -> None:
        self.sigma, self.mean, self.a, self.b = sigma, mean, a, b

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        normal = Normal(self.sigma, self.mean)
        values = normal._generate(shape, dtype)
        for _ in range(_MAX_REDRAWS):
            outside = (values < self.a) | (values > self.b)
            if not rk.sum(outside).item():
                return values
            values = rk.where(outside, normal._generate(shape, dtype), values)
        raise ValueError(f"TruncatedNormal: too few values fall in [{self.a}, {self.b}]")


class _Xavier(Initializer):
    def __init__(self, gain: float = 1) -> None:
        self.gain = gain

    def _std(self, shape: _Shape) -> float:
        return self.gain * math.sqrt(2 / sum(_fans(self, shape)))


class XavierNormal(_Xavier):
    """Normal, with the standard deviation ``gain * sqrt(2 / (inputs + outputs))``."""

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        return Normal(self._std(shape))._generate(shape, dtype)


class XavierUniform(_Xavier):
    """Uniform, with the standard deviation of :class:`XavierNormal`."""

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        return Uniform(math.sqrt(3) * self._std(shape))._generate(shape, dtype)


class _He(Initializer):
    def __init__(self, negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> None:
        self.negative_slope, self.mode, self.nonlinearity = negative_slope, mode, nonlinearity

    def _std(self, shape: _Shape) -> float:
        owner, modes = type(self).__name__, ("fan_in", "fan_out")
        gains = {**_GAINS, "leaky_relu": math.sqrt(2 / (1 + self.negative_slope**2))}
        fan = _fans(self, shape)[modes.index(_checks.choice(owner, "mode", self.mode.lower(), modes))]
        return gains[_checks.choice(owner, "nonlinearity", self.nonlinearity, tuple(gains))] / math.sqrt(fan)


class HeNormal(_He):
    """Normal, with the nonlinearity's gain over the root of the number of inputs, or outputs, as standard deviation."""

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        return Normal(self._std(shape))._generate(shape, dtype)


class HeUniform(_He):
    """Uniform, with the standard deviation of :class:`HeNormal`."""

    def _generate(self, shape: _Shape, dtype: rk.DType) -> rk.Tensor:
        return Uniform(math.sqrt(3) * self._std(shape))._generate(shape, dtype)


Init = Tensor | Initializer | str | float

_BY_NAME: dict[str, type[Initializer]] = {
    "zeros": Zero,
    "ones": One,
    "xavier_normal": XavierNormal,
    "xavier_uniform": XavierUniform,
    "he_normal": HeNormal,
    "he_uniform": HeUniform,
    **{
        kind.__name__.lower(): kind
        for kind in (Zero, One, Uniform, Normal, TruncatedNormal, XavierNormal, XavierUniform, HeNormal, HeUniform)
    },
}


def initializer(init: Init, shape: int | Sequence[int] | None = None, dtype: rk.DType = rk.float32) -> Tensor:
    """Return a Tensor that a number, an Initializer or the name of one has filled, or a given Tensor of that shape."""
    sizes = tuple(shape) if isinstance(shape, Sequence) else () if shape is None else (shape,)
    if isinstance(init, Tensor):
        if shape is not None and init.shape != sizes:
            raise ValueError(f"initializer: init has shape {init.shape}, but must have {sizes}")
        return init
    if not isinstance(init, Initializer | str | int | float | np.number):
        raise TypeError(
            f"initializer: init must be a Tensor, an Initializer, a number or a string, not {type(init).__name__}"
        )
    for size in sizes:
        _checks.positive_integer("initializer", "each size", size)
    if isinstance(init, str):
        init = _BY_NAME[_checks.choice("initializer", "init", init.lower(), tuple(_BY_NAME))]()
    return wrap(Tensor, (init if isinstance(init, Initializer) else Constant(init))._tensor(sizes, dtype))


_methods.operators["initializer"] = initializer

if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = defined_in(__name__)
