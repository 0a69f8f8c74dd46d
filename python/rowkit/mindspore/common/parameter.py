"""Tensors that are updated in place."""

from collections.abc import Iterable
from typing import Any, Self

from numpy.typing import NDArray

import rowkit as rk
from rowkit.extend import guarded, wrap

from .. import _checks, _devices, context
from .._tensor import Tensor, copy_of
from .initializer import Init, initializer

__all__ = ["Parameter", "ParameterTuple"]

_UNNAMED = "Parameter"


class Parameter(Tensor, rk.Parameter):
    """A named copy of ``default_input`` that operators update in place. A Cell names it if ``name`` is not given.

    What is read from it (``asnumpy()``, a slice, a reshape) is a snapshot that later updates leave alone. It
    follows the context's target from device to device.
    """

    name: str
    _requires_grad: bool
    _follows_target = True
    # An optimizer sets this on its global_step to its options as JSON, which a checkpoint keeps beside the step.
    _optimizer_options: str | None = None

    def __new__(
        cls,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
    ) -> Self:
        if name is not None and not isinstance(name, str):
            raise ValueError(f"Parameter: name must be a string or None, not {type(name).__name__}")
        # Unlike in a Tensor, a bare int is int32 here.
        values = copy_of(default_input, rk.int32 if type(default_input) is int else None)
        return cls._holding(values, name, requires_grad)

    @classmethod
    def _holding(cls, values: rk.Tensor, name: str | None, requires_grad: bool = True) -> Self:
        """Return a Parameter that takes over a tensor's memory, if that is on the target's device."""
        parameter = wrap(cls, _devices.on(context._device() if cls._follows_target else "cpu", values))
        parameter.name = name or _UNNAMED
        parameter.requires_grad = requires_grad
        if cls._follows_target:
            _devices.parameters.add(parameter)
        return parameter

    @property
    def requires_grad(self) -> bool:
        """Whether the Parameter is trained. If not, its gradient as a weight is zeros."""
        return bool(guarded(vars(self), "_requires_grad"))

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self._requires_grad = _checks.flag("Parameter", "requires_grad", value)

    @property
    def data(self) -> Self:
        """The Parameter itself."""
        return self

    def set_data(self, data: Tensor | float, slice_shape: bool = False) -> Self:
        """Overwrite the values with a number or with a Tensor of the same shape, converted to this dtype.

        Graphs that were recorded earlier see the new values.
        """
        if isinstance(data, int | float):
            data = Tensor(data, self.dtype)
        else:
            _checks.tensors("set_data", data=data)
            if data.shape != self.shape:
                raise ValueError(f"set_data: {self.name} has shape {self.shape}, but data has shape {data.shape}")
        self[...] = data if data.dtype == self.dtype else data.astype(self.dtype)
        return self

    def value(self) -> Tensor:
        """Return a snapshot of the values."""
        return Tensor.copy(self)

    def copy(self) -> "Parameter":
        """Return a Parameter with the same name and a copy of the values."""
        return Parameter(self, self.name, self.requires_grad)

    def clone(self, init: Init = "same") -> "Parameter":
        """Return a Parameter with the same name, shape and dtype, holding the same values or an ``initializer``'s."""
        if isinstance(init, str) and init == "same":
            return self.copy()
        return Parameter(initializer(init, self.shape, self.dtype), self.name, self.requires_grad)

    def asnumpy(self) -> NDArray[Any]:
        """Return a snapshot of the values as a NumPy array."""
        return self.value().asnumpy()

    def _view(self, result: rk.Tensor) -> Tensor:
        return wrap(Tensor, rk.Tensor.copy(result))

    def __repr__(self) -> str:
        details = f"name={self.name}, shape={self.shape}, dtype={self.dtype}, requires_grad={self.requires_grad}"
        return f"Parameter ({details})"

    __str__ = __repr__


class _HostParameter(Parameter):
    """An optimizer's scalar, which stays on the CPU: an update reads it there, and would wait for it on a GPU."""

    _follows_target = False


class ParameterTuple(tuple[Parameter, ...]):
    """A tuple of Parameters, no two of which have been given the same name."""

    def __new__(cls, iterable: Iterable[Parameter]) -> Self:
        parameters = super().__new__(cls, iterable)
        by_name: dict[str, Parameter] = {}
        for parameter in parameters:
            if not isinstance(parameter, Parameter):
                raise TypeError(f"ParameterTuple: items must be Parameters, not {type(parameter).__name__}")
            if parameter.name != _UNNAMED and by_name.setdefault(parameter.name, parameter) is not parameter:
                raise ValueError(f"ParameterTuple: two Parameters are named {parameter.name!r}")
        return parameters

    def clone(self, prefix: str, init: Init = "same") -> "ParameterTuple":
        """Return a clone of each Parameter, named ``prefix.name``."""
        clones = [parameter.clone(init) for parameter in self]
        for clone in clones:
            clone.name = f"{prefix}.{clone.name}"
        return ParameterTuple(clones)
