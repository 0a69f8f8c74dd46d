"""Cells that add a loss or a training step to a network."""

from collections.abc import Callable
from typing import Any, TypeVar

import rowkit as rk

from ... import _checks, _precision, ops
from ..._gradients import differentiate
from ..cell import Cell
from ..optim import Optimizer

__all__ = ["TrainOneStepCell", "WithEvalCell", "WithLossCell"]

_T = TypeVar("_T")


class WithLossCell(Cell):
    """Gives ``loss_fn(backbone(data), label)``."""

    def __init__(self, backbone: Cell, loss_fn: Callable[[Any, Any], Any]) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone
        self._loss_fn = loss_fn

    @property
    def backbone_network(self) -> Cell:
        """The network without its loss."""
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        """Return the loss."""
        return self._loss_fn(self._backbone(data), label)


class WithEvalCell(Cell):
    """Gives the loss, the network's outputs and the label. ``add_cast_fp32`` makes the last two float32 if floats."""

    def __init__(self, network: Cell, loss_fn: Callable[[Any, Any], Any], add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network = network
        self._loss_fn = loss_fn
        self.add_cast_fp32 = _checks.flag("WithEvalCell", "add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any) -> tuple[Any, Any, Any]:
        """Return ``(loss, outputs, label)``."""
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = ops.cast(outputs, rk.float32), _precision.as_float(label, rk.float32)
        return self._loss_fn(outputs, label), outputs, label


class TrainOneStepCell(Cell):
    """Runs ``network`` once, and has ``optimizer`` apply the gradients of its result, scaled by ``sens``.

    ``grad``, ``grad_no_sens`` and ``grad_reducer`` are for subclasses that write their own ``construct``.
    """

    def __init__(
        self, network: Cell, optimizer: Optimizer, sens: float | None = None, return_grad: bool = False
    ) -> None:
        super().__init__(auto_prefix=False)
        if sens == 0:
            raise ValueError("TrainOneStepCell: sens must not be 0")
        self.network = network.set_grad()
        self.optimizer = optimizer
        self.weights = optimizer.parameters
        self.sens = 1.0 if sens is None else sens
        self.return_grad = return_grad
        self.grad = ops.GradOperation(get_by_list=True, sens_param=True)
        self.grad_no_sens = ops.GradOperation(get_by_list=True)

    def grad_reducer(self, gradients: _T) -> _T:
        """Return the gradients as they are: there is one process, and so nothing to average."""
        return gradients

    def construct(self, *inputs: Any) -> Any:
        """Return the loss before the step and, with ``return_grad``, a dict of the gradients by name."""
        loss, _, gradients = differentiate(self.network, inputs, {}, positions=(), weights=self.weights, fill=self.sens)
        gradients = self.grad_reducer(gradients)
        self.optimizer(gradients)
        if self.return_grad:
            return loss, {weight.name: gradient for weight, gradient in zip(self.weights, gradients, strict=True)}
        return loss
