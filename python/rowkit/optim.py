"""Optimizers that update tables in place, at a cost that follows the rows in the gradient and not the table.

``params`` is a float Tensor or a KeyedTable, or a sequence or dict of them. 16-bit parameters keep float32 state, and
are rounded stochastically: by ``seed``, the step, the parameter's place and the element, so a run can be repeated.

``weight_decay * w`` is added to the gradient or, with ``decoupled_weight_decay``, ``w`` is first scaled by
``1 - lr * weight_decay``. Like the rest of a step, that reaches only the rows in the gradient.

Every option is an attribute. A number may be set, also to a 0-d tensor, and compiled steps follow. Setting ``rowwise``,
``amsgrad``, ``decoupled_weight_decay``, ``initial_accumulator`` or a name that is no option is an ``AttributeError``.
"""

from collections.abc import Mapping as _Mapping
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from . import _core, _optimizer, _tensors, _update
from ._groups import Tensors as _Tensors
from ._groups import Variable as _Variable
from ._types import Bounds as _Bounds
from ._types import Scalar as _Scalar

__all__ = ["FTRL", "SGD", "Adagrad", "Adam", "ProximalAdagrad", "clip_by_global_norm", "update"]


class SGD(_optimizer.WithWeightDecay):
    """Gradient descent: ``b = momentum * b + g; w -= lr * b``.

    >>> w = rk.Parameter([1.0, 1.0])
    >>> rk.optim.SGD([w], lr=0.25).step([rk.RowTensor([1], [2.0], (2,))])
    >>> w.tolist()
    [1.0, 0.5]
    """

    def __init__(
        self,
        params: _Tensors,
        lr: _Scalar,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        seed: int = 0,
    ) -> None:
        numbers = {"weight_decay": weight_decay} | ({"momentum": momentum} if momentum else {})
        states = {"momentum": 0.0} if momentum else {}
        super().__init__("sgd", params, lr, seed, numbers, states, decoupled_weight_decay=decoupled_weight_decay)

    @property
    def momentum(self) -> float:
        """The momentum. It can leave 0 only if the optimizer was made with another, and so has the buffers."""
        return float(self._scalars.get("momentum", 0.0))

    @momentum.setter
    def momentum(self, value: _Scalar) -> None:
        if self._states:
            self._set_numbers({"momentum": value})
        elif float(value) != 0:
            raise ValueError("SGD: it was made with momentum=0, and has no buffers; make it with another momentum")


class Adagrad(_optimizer.WithWeightDecay, _optimizer.WithAccumulator):
    """``s += g * g; w -= lr * g / (sqrt(s) + eps)``, with ``s`` starting at ``initial_accumulator``.

    With ``rowwise``, each row has one ``s``, which gains the row's mean of ``g * g``.

    >>> w = rk.Parameter([1.0, 1.0])
    >>> rk.optim.Adagrad([w], lr=0.25).step([rk.RowTensor([1], [2.0], (2,))])
    >>> w.tolist()
    [1.0, 0.75]
    """

    def __init__(
        self,
        params: _Tensors,
        lr: _Scalar,
        *,
        eps: float = 1e-10,
        initial_accumulator: float = 0.0,
        rowwise: bool = False,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        seed: int = 0,
    ) -> None:
        numbers = {"eps": eps, "weight_decay": weight_decay}
        states = {"row_accumulator" if rowwise else "accumulator": initial_accumulator}
        options = {"decoupled_weight_decay": decoupled_weight_decay, "rowwise": rowwise}
        super().__init__("adagrad", params, lr, seed, numbers, states, **options)

    eps = _optimizer.number_option("eps")

    @property
    def rowwise(self) -> bool:
        """Whether each row has one accumulator. It cannot be set."""
        return bool(self._options["rowwise"])


def _named_betas(betas: tuple[_Any, _Any]) -> dict[str, _Any]:
    if not isinstance(betas, _Sequence) or len(betas) != 2:
        raise ValueError(f"Adam: betas must be a pair of numbers, not {betas!r}")
    return {"beta1": betas[0], "beta2": betas[1]}


class Adam(_optimizer.WithWeightDecay):
    """Adam, with PyTorch's formula. A row that is absent from a gradient keeps its moments and does not move.

    With ``amsgrad``, a step divides by the largest second moment so far, and not by the latest.

    >>> w = rk.Parameter([1.0, 1.0])
    >>> rk.optim.Adam([w], lr=0.25, betas=(0.5, 0.75)).step([rk.RowTensor([1], [2.0], (2,))])
    >>> w.tolist()
    [1.0, 0.75]
    """

    def __init__(
        self,
        params: _Tensors,
        lr: _Scalar = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        amsgrad: bool = False,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        seed: int = 0,
    ) -> None:
        numbers = _named_betas(betas) | {"eps": eps, "weight_decay": weight_decay}
        states = {"first_moment": 0.0, "second_moment": 0.0} | ({"max_second_moment": 0.0} if amsgrad else {})
        rule = "amsgrad" if amsgrad else "adam"
        super().__init__(rule, params, lr, seed, numbers, states, decoupled_weight_decay=decoupled_weight_decay)

    eps = _optimizer.number_option("eps")

    @property
    def amsgrad(self) -> bool:
        """Whether the rule is AMSGrad. It cannot be set."""
        return self._rule == "amsgrad"

    @property
    def betas(self) -> tuple[float, float]:
        """The decay rates of the two moments."""
        return float(self._scalars["beta1"]), float(self._scalars["beta2"])

    @betas.setter
    def betas(self, value: tuple[_Scalar, _Scalar]) -> None:
        self._set_numbers(_named_betas(value))


class FTRL(_optimizer.WithAccumulator):
    """Follow the regularised leader. ``l1`` holds a weight at exactly 0 until its gradients add up to more than that.

    >>> w = rk.Parameter([0.0, 0.0])
    >>> rk.optim.FTRL(w, lr=1.0, l1=1.0, initial_accumulator=0.0).step([0.5, -2.0])
    >>> w.tolist()
    [0.0, 0.5]
    """

    def __init__(
        self,
        params: _Tensors,
        lr: _Scalar,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        initial_accumulator: float = 0.1,
        seed: int = 0,
    ) -> None:
        numbers = {"l1": l1, "l2": l2, "lr_power": lr_power}
        super().__init__("ftrl", params, lr, seed, numbers, {"accumulator": initial_accumulator, "linear": 0.0})

    l1 = _optimizer.number_option("l1")
    l2 = _optimizer.number_option("l2")
    lr_power = _optimizer.number_option("lr_power")


class ProximalAdagrad(_optimizer.WithAccumulator):
    """Adagrad, after which ``l1`` moves each weight towards 0 and ``l2`` scales it, both by the step's own rate.

    >>> w = rk.Parameter([1.0, 0.25])
    >>> rk.optim.ProximalAdagrad(w, lr=0.25, l1=1.0, initial_accumulator=0.0).step([1.0, 1.0])
    >>> w.tolist()
    [0.5, 0.0]
    """

    def __init__(
        self,
        params: _Tensors,
        lr: _Scalar,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        initial_accumulator: float = 0.1,
        seed: int = 0,
    ) -> None:
        numbers = {"l1": l1, "l2": l2}
        super().__init__("proximal_adagrad", params, lr, seed, numbers, {"accumulator": initial_accumulator})

    l1 = _optimizer.number_option("l1")
    l2 = _optimizer.number_option("l2")


def update(
    rule: str,
    params: _Sequence[_Variable],
    grads: _Sequence[_Any],
    states: _Sequence[_Sequence[_Variable]] = (),
    *,
    lr: _Scalar,
    decoupled_weight_decay: bool = False,
    nesterov: bool = False,
    rowwise: bool = False,
    keep_accumulator: bool = False,
    bounds: _Bounds = "raise",
    coalesced: bool | _Sequence[bool] = False,
    **scalars: _Scalar,
) -> None:
    """Take one step in place, on states that the caller owns: ``states[k][i]`` is state ``k`` of ``params[i]``.

    ``rule`` is "sgd", "adagrad", "adam", "amsgrad", "ftrl" or "proximal_adagrad". ``scalars`` are the rule's
    other numbers. Among them, ``step`` is a 0-d int64 Tensor that counts the steps so far, and gains 1.
    ``coalesced`` promises that no RowTensor has an index twice, so that a GPU need not sort them. A sequence
    makes or withholds that promise for each gradient. A KeyedTable's states come from its ``new_state``.

    >>> w, squares = rk.ones(2), rk.zeros(2)
    >>> rk.optim.update("adagrad", [w], [rk.RowTensor([1], [2.0], (2,))], [[squares]], lr=0.25)
    >>> w.tolist(), squares.tolist()
    ([1.0, 0.75], [0.0, 4.0])
    """
    described = _update.describe(
        rule,
        params,
        grads,
        states,
        lr=lr,
        decoupled_weight_decay=decoupled_weight_decay,
        nesterov=nesterov,
        rowwise=rowwise,
        keep_accumulator=keep_accumulator,
        bounds=bounds,
        coalesced=coalesced,
        **scalars,
    )
    _core.update((described,))


def clip_by_global_norm(grads: _Any, max_norm: _Scalar) -> tuple[_Any, _tensors.Tensor]:
    """Return the gradients scaled so that their joint L2 norm is at most ``max_norm``, and that norm before scaling.

    ``grads`` is a tensor or a RowTensor, or a sequence or dict of them and of None, and comes back in the same form.
    A row that is listed twice counts as its sum.

    >>> clipped, norm = rk.optim.clip_by_global_norm(rk.RowTensor([0, 0], [3.0, 5.0], (2,)), 2)
    >>> clipped.to_dense().tolist(), norm.item()
    ([2.0, 0.0], 8.0)
    """
    is_many = isinstance(grads, _Mapping | _Sequence)
    given = tuple(grads.values() if isinstance(grads, _Mapping) else grads if is_many else [grads])
    *clipped, norm = _core.clip_by_global_norm(given, max_norm)
    if isinstance(grads, _Mapping):
        return dict(zip(grads, clipped, strict=True)), norm
    return tuple(clipped) if is_many else clipped[0], norm
