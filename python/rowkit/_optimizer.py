"""What the optimizers share: their state, its snapshots, and the call of the update op."""

import math
import operator
from collections.abc import Mapping
from typing import Any

from . import _core, _dtypes
from ._constructors import full, full_like, zeros, zeros_like
from ._groups import Group, Tensors
from ._interchange import asarray
from ._tensors import Tensor
from ._types import Scalar, TensorLike

FORMAT_VERSION = 1


def _scalar(name: str, value: Scalar) -> Tensor:
    """Return a number as a float64 on the host. A compiled step captures that, and follows changes to it."""
    tensor = Tensor(value, _dtypes.float64, "cpu")
    if tensor.ndim:
        raise ValueError(f"{name} must be a number or a 0-d tensor, but has shape {tensor.shape}")
    return tensor


def _new_state(param: Tensor, start: float, is_rowwise: bool) -> Tensor:
    if not (math.isfinite(start) and start >= 0):
        raise ValueError(f"initial_accumulator is {start}, but must be finite and not negative")
    dtype = _dtypes.float64 if param.dtype is _dtypes.float64 else _dtypes.float32
    if is_rowwise:
        return full(param.shape[:1], start, dtype, param.device)
    return full_like(param, start, dtype) if start else zeros_like(param, dtype)


def _check_version(state: Mapping[str, TensorLike]) -> None:
    if "version" not in state:
        raise ValueError("load_state_dict: the state has no 'version', so it is not from an optimizer's state_dict()")
    version = asarray(state["version"]).tolist()
    if version != FORMAT_VERSION:
        advice = "; a newer rowkit wrote it" if isinstance(version, int) and version > FORMAT_VERSION else ""
        raise ValueError(
            f"load_state_dict: the state's version is {version}, and this rowkit reads {FORMAT_VERSION}{advice}"
        )


class Optimizer:
    """``numbers`` are the update op's scalars, and ``states`` gives each state's name and first value."""

    def __init__(
        self,
        rule: str,
        params: Tensors,
        lr: Scalar,
        seed: int,
        numbers: Mapping[str, float],
        states: Mapping[str, float],
        decoupled: bool = False,
        rowwise: bool = False,
    ) -> None:
        name = type(self).__name__
        self._params = Group(params, f"{name}: params")
        for param in self._params.tensors:
            if "float" not in param.dtype.name:
                raise TypeError(f"{name}: params must be floats, not {param.dtype}")
        if len(set(map(id, self._params.tensors))) < len(self._params.tensors):
            raise ValueError(f"{name}: params lists a tensor twice, which would update it twice")
        self._rule = rule
        self._options: dict[str, Any] = {"decoupled": decoupled, "rowwise": rowwise}
        self._scalars = {key: _scalar(key, value) for key, value in {"lr": lr, **numbers}.items()}
        self._check(self._scalars)
        self._scalars["step"] = zeros((), _dtypes.int64)
        self._scalars["seed"] = Tensor((operator.index(seed) + 2**63) % 2**64 - 2**63)
        self._states = {
            key: tuple(_new_state(param, start, rowwise) for param in self._params.tensors)
            for key, start in states.items()
        }

    def _check(self, scalars: dict[str, Tensor]) -> None:
        """Have the update op refuse bad values, in a step on no parameters."""
        _core.update(self._rule, (), (), scalars)

    @property
    def lr(self) -> float:
        """The learning rate. It may be set to a number or a 0-d tensor, and compiled steps follow."""
        return float(self._scalars["lr"])

    @lr.setter
    def lr(self, value: Scalar) -> None:
        lr = _scalar("lr", value)
        self._check({"lr": lr})
        self._scalars["lr"].copy_from(lr)

    def step(self, grads: Any) -> None:
        """Update the parameters. ``grads`` has their form, with a tensor, a RowTensor or None for each.

        All are checked before any is written. Duplicate rows are summed first, and absent rows are not touched.
        """
        matched = self._params.match(grads, "step: grads")
        _core.update(self._rule, self._params.tensors, matched, self._scalars, *self._states.values(), **self._options)

    def _live_state(self) -> dict[str, Tensor]:
        names = self._params.names()
        if len(set(names)) < len(names):
            raise ValueError(f"two parameters have keys that read the same, among {names}")
        own = {
            f"{name}.{key}": state
            for key, states in self._states.items()
            for name, state in zip(names, states, strict=True)
        }
        return {key: self._scalars[key] for key in ("step", "seed", "lr")} | own

    def state_dict(self) -> dict[str, Tensor]:
        """Return a snapshot from which an optimizer made with the same options goes on with the same bits.

        It holds ``version``, ``step``, ``seed``, ``lr``, and ``NAME.STATE`` for each parameter's key or place. It does
        not hold the parameters.
        """
        return {"version": Tensor(FORMAT_VERSION)} | {key: state.copy() for key, state in self._live_state().items()}

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Write a snapshot into the present state, which compiled steps follow. A misfit changes nothing."""
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: the state must be a dict, not {type(state).__name__}")
        _check_version(state)
        live, given = self._live_state(), {key: asarray(value) for key, value in state.items() if key != "version"}
        if given.keys() != live.keys():
            missing, extra = sorted(live.keys() - given.keys()), sorted(given.keys() - live.keys())
            raise ValueError(f"load_state_dict: the state is another optimizer's; it lacks {missing} and adds {extra}")
        for key, tensor in live.items():
            if given[key].dtype is not tensor.dtype:
                raise TypeError(f"load_state_dict: {key!r} is {given[key].dtype}, but must be {tensor.dtype}")
            if given[key].shape != tensor.shape:
                raise ValueError(f"load_state_dict: {key!r} has shape {given[key].shape}, but needs {tensor.shape}")
        self._check({"lr": given["lr"], "step": Tensor(given["step"], device="cpu")})
        for key, tensor in live.items():
            tensor.copy_from(given[key])
