"""The primitives between dense layers that are more than one of rowkit's ops."""

import math

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes, _random
from ...common import Tensor
from ..primitive import Primitive, _variant, _WithoutAttributes
from ._elementwise import _Unary, tensor_operands
from ._matrices import along_channels


def _gelu(x: rk.Tensor) -> rk.Tensor:
    wide = _dtypes.widened(x, rk.float32)
    inner = math.sqrt(2 / math.pi) * (wide + 0.044715 * wide * rk.square(wide))
    return _dtypes.converted(wide * rk.sigmoid(2 * inner), x.dtype)


GeLU = _variant(_Unary, "GeLU", "The Gaussian error linear unit, in its approximation by tanh.", _compute=_gelu)
ReLU6 = _variant(_Unary, "ReLU6", "``min(max(input, 0), 6)``.", _compute=lambda x: rk.minimum(6, rk.relu(x)))


class Elu(Primitive):
    """``x`` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""

    alpha: float

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__("Elu")
        self.add_prim_attr("alpha", _checks.real(self.name, "alpha", alpha, "finite"))

    def __call__(self, input_x: Tensor) -> Tensor:
        (x,) = tensor_operands(self.name, input_x=input_x)
        return wrap(Tensor, rk.where(x > 0, x, self.alpha * (rk.exp(rk.minimum(x, 0)) - 1)))


class PReLU(_WithoutAttributes):
    """``input`` where it is positive, and elsewhere times ``weight``, which has one slope or one for each channel."""

    def __call__(self, input: Tensor, weight: Tensor) -> Tensor:
        x, slopes = tensor_operands(self.name, input=input, weight=weight)
        _checks.rank(self.name, "weight", slopes, 1)
        if slopes.size != 1 and (x.ndim < 2 or x.shape[1] != slopes.size):
            raise ValueError(f"{self.name}: weight has {slopes.size} slopes, but input has shape {x.shape}")
        return wrap(Tensor, rk.where(x > 0, x, x * (along_channels(slopes, x.ndim) if x.ndim else slopes[0])))


class Softmax(Primitive):
    """The softmax along ``axis``, which is an int or a tuple of one."""

    axis: int | tuple[int]

    def __init__(self, axis: int | tuple[int] = -1) -> None:
        super().__init__("Softmax")
        self.add_prim_attr("axis", axis)
        self._axis()

    def _axis(self) -> int:
        is_wrapped = isinstance(self.axis, tuple) and len(self.axis) == 1
        return _checks.integer(self.name, "axis", self.axis[0] if is_wrapped else self.axis)  # type: ignore[index]

    def __call__(self, input: Tensor) -> Tensor:
        return wrap(Tensor, rk.softmax(tensor_operands(self.name, input=input)[0], self._axis()))


class L2Normalize(Primitive):
    """``x / sqrt(max(sum(x * x), epsilon))`` along ``axis``."""

    axis: int
    epsilon: float

    def __init__(self, axis: int = 0, epsilon: float = 1e-4) -> None:
        super().__init__("L2Normalize")
        self.add_prim_attr("axis", _checks.integer(self.name, "axis", axis))
        self.add_prim_attr("epsilon", _checks.number(self.name, "epsilon", epsilon, "at least 0"))

    def __call__(self, x: Tensor) -> Tensor:
        wide = _dtypes.widened(tensor_operands(self.name, x=x)[0], rk.float32)
        squares = rk.sum(rk.square(wide), self.axis, keepdims=True)
        return wrap(Tensor, _dtypes.converted(wide / rk.sqrt(rk.maximum(squares, self.epsilon)), x.dtype))


class Dropout(Primitive):
    """Keeps each element with the chance ``keep_prob`` and divides it by that. Gives the result, and a mask of 0 and 1.

    Every call draws anew, and so does every replay of a graph. It reads the shape, which ties a graph to it.
    """

    keep_prob: float
    Seed0: int
    Seed1: int

    def __init__(self, keep_prob: float = 0.5, Seed0: int = 0, Seed1: int = 0) -> None:
        super().__init__("Dropout")
        if not 0 < _checks.number(self.name, "keep_prob", keep_prob, "finite") <= 1:
            raise ValueError(f"{self.name}: keep_prob must be in (0, 1], but is {keep_prob}")
        self.add_prim_attr("keep_prob", keep_prob)
        self.add_prim_attr("Seed0", _checks.integer(self.name, "Seed0", Seed0))
        self.add_prim_attr("Seed1", _checks.integer(self.name, "Seed1", Seed1))

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        (values,) = tensor_operands(self.name, x=x)
        _checks.dtype(self.name, "x", values, *_dtypes.FLOATS)
        seed = _random.next_seed((self.Seed1 << 31) + self.Seed0)
        mask = (rk.uniform(values.shape, seed=seed, device=values.device) < self.keep_prob).astype(values.dtype)
        return wrap(Tensor, values * mask / self.keep_prob), wrap(Tensor, mask)
