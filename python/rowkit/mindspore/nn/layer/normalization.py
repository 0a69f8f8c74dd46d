"""Layers that standardise their input, and then scale it by ``gamma`` and shift it by ``beta``."""

import math
from collections.abc import Sequence

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _dtypes
from ...common import Parameter, Tensor
from ...common.initializer import Init, initializer
from ...ops.operations._elementwise import tensor_operands
from ...ops.operations._matrices import along_channels, check_channels
from ..cell import Cell

__all__ = ["BatchNorm1d", "BatchNorm2d", "LayerNorm"]


def _moments(x: rk.Tensor, axes: tuple[int, ...]) -> tuple[rk.Tensor, rk.Tensor]:
    mean = rk.mean(x, axes, keepdims=True)
    return mean, rk.mean(rk.square(x - mean), axes, keepdims=True)


class _BatchNorm(Cell):
    _converts_parameters = False
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Init = "ones",
        beta_init: Init = "zeros",
        moving_mean_init: Init = "zeros",
        moving_var_init: Init = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: rk.DType = rk.float32,
    ) -> None:
        super().__init__()
        owner = type(self).__name__
        self.num_features = _checks.positive_integer(owner, "num_features", num_features)
        _checks.choice(owner, "data_format", data_format, ("NCHW",))
        if not 0 <= momentum <= 1:
            raise ValueError(f"{owner}: momentum must be in [0, 1], but is {momentum}")
        self.eps = eps
        # As in MindSpore, the attribute is the share of the new statistics, and the argument that of the old.
        self.momentum = 1.0 - momentum
        self.use_batch_statistics = use_batch_statistics
        self.moving_mean = Parameter(initializer(moving_mean_init, num_features, dtype), "mean", False)
        self.moving_variance = Parameter(initializer(moving_var_init, num_features, dtype), "variance", False)
        self.gamma = Parameter(initializer(gamma_init, num_features, dtype), "gamma", affine)
        self.beta = Parameter(initializer(beta_init, num_features, dtype), "beta", affine)

    def construct(self, x: Tensor) -> Tensor:
        """Return the result by the batch's statistics in training, which also moves the kept ones, or else by those."""
        owner = type(self).__name__
        values, gamma, beta = tensor_operands(owner, x=x, gamma=self.gamma, beta=self.beta)
        if x.ndim not in self._ranks:
            raise ValueError(f"{owner}: x must have {' or '.join(map(str, self._ranks))} dimensions, not {x.ndim}")
        check_channels(owner, "gamma", values, gamma)
        values = _dtypes.widened(values, rk.float32)
        if self.training if self.use_batch_statistics is None else self.use_batch_statistics:
            mean, variance = _moments(values, (0, *range(2, x.ndim)))
            count = math.prod((x.shape[0], *x.shape[2:]))
            self._move(self.moving_mean, mean)
            self._move(self.moving_variance, variance * (count / max(count - 1, 1)))
        else:
            mean, variance = (
                along_channels(rk.asarray(kept), x.ndim) for kept in (self.moving_mean, self.moving_variance)
            )
        scale = along_channels(gamma, x.ndim) / rk.sqrt(variance + self.eps)
        return wrap(Tensor, _dtypes.converted((values - mean) * scale + along_channels(beta, x.ndim), x.dtype))

    def _move(self, kept: Parameter, new: rk.Tensor) -> None:
        moved = (1 - self.momentum) * rk.asarray(kept) + self.momentum * rk.reshape(new, -1)
        kept.copy_from(rk.stop_gradient(moved))


class BatchNorm1d(_BatchNorm):
    """Standardises each feature of (batch, features) or (batch, features, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each feature of (batch, features, height, width)."""

    _ranks = (4,)


class LayerNorm(Cell):
    """Standardises over the axes from ``begin_norm_axis``. The Parameters span those from ``begin_params_axis``."""

    _converts_parameters = False

    def __init__(
        self,
        normalized_shape: Sequence[int],
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Init = "ones",
        beta_init: Init = "zeros",
        epsilon: float = 1e-7,
        dtype: rk.DType = rk.float32,
    ) -> None:
        super().__init__()
        self.normalized_shape = _checks.integers("LayerNorm", "normalized_shape", normalized_shape)
        self.begin_norm_axis, self.begin_params_axis, self.epsilon = begin_norm_axis, begin_params_axis, epsilon
        self.gamma = Parameter(initializer(gamma_init, self.normalized_shape, dtype), "gamma")
        self.beta = Parameter(initializer(beta_init, self.normalized_shape, dtype), "beta")

    def construct(self, input_x: Tensor) -> Tensor:
        """Return the result, in the input's dtype."""
        x, gamma, beta = tensor_operands("LayerNorm", input_x=input_x, gamma=self.gamma, beta=self.beta)
        leading = _checks.axis("LayerNorm", self.begin_params_axis, x.ndim)
        problem = f"LayerNorm: from axis {leading} on, the input must have the shape {self.normalized_shape}"
        _checks.same_shape(problem, *(each[(slice(0),) * leading] for each in (x, gamma[(None,) * leading])))
        wide = _dtypes.widened(x, rk.float32)
        mean, variance = _moments(wide, tuple(range(_checks.axis("LayerNorm", self.begin_norm_axis, x.ndim), x.ndim)))
        return wrap(Tensor, _dtypes.converted((wide - mean) / rk.sqrt(variance + self.epsilon) * gamma + beta, x.dtype))
