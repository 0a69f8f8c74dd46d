"""Adam on the rows that a gradient lists."""

from ... import _checks
from ._groups import LearningRate, Params
from .adam import Adam

__all__ = ["LazyAdam"]


class LazyAdam(Adam):
    """:class:`Adam` with ``use_lazy=True``: rows that a RowTensor lacks, and their moments, are left alone."""

    _power_shape = (1,)

    def __init__(
        self,
        params: Params,
        learning_rate: LearningRate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        use_locking: bool = False,
        use_nesterov: bool = False,
        weight_decay: float = 0.0,
        loss_scale: float = 1.0,
    ) -> None:
        _checks.real("LazyAdam", "weight_decay", weight_decay, "at least 0")
        super().__init__(
            params, learning_rate, beta1, beta2, eps, use_locking, use_nesterov, weight_decay, loss_scale, use_lazy=True
        )
