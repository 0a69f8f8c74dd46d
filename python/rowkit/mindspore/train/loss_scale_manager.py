"""The scale of a loss's gradients."""

from .. import _checks

__all__ = ["FixedLossScaleManager"]


class FixedLossScaleManager:
    """Multiplies the gradients by ``loss_scale``. The optimizer needs the same ``loss_scale``, to divide by it.

    ``Model`` takes it only with ``drop_overflow_update=False``, as MindSpore's does on the CPU.
    """

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self._loss_scale = _checks.number("FixedLossScaleManager", "loss_scale", loss_scale, "finite")
        if loss_scale < 1:
            raise ValueError(f"FixedLossScaleManager: loss_scale must be at least 1, but is {loss_scale}")
        self._drops = _checks.flag("FixedLossScaleManager", "drop_overflow_update", drop_overflow_update)

    def get_loss_scale(self) -> float:
        """Return the scale."""
        return self._loss_scale

    def get_drop_overflow_update(self) -> bool:
        """Tell whether a step whose gradients overflow is to be skipped."""
        return self._drops
