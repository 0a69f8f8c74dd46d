"""The class form of differentiation."""

from collections.abc import Callable
from typing import Any

import rowkit as rk

from ... import _checks, _tracing
from ..._gradients import Weights, as_parameters, differentiate, following_the_mode
from ...common import Parameter

__all__ = ["GradOperation"]


class GradOperation:
    """Makes gradient functions: ``GradOperation(...)(fn, weights)(*inputs)``.

    The result is the first Tensor input's gradient; with ``get_all``, a tuple with one for each Tensor input; with
    ``get_by_list``, a tuple with one for each weight; with both, the pair of those tuples. With ``sens_param`` the last
    argument is the gradient of ``fn``'s outputs, which otherwise is ones.
    """

    def __init__(self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False) -> None:
        self.get_all = _checks.flag("GradOperation", "get_all", get_all)
        self.get_by_list = _checks.flag("GradOperation", "get_by_list", get_by_list)
        self.sens_param = _checks.flag("GradOperation", "sens_param", sens_param)
        self._latest: tuple[object, Callable[..., Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.get_all, self.get_by_list, self.sens_param)

    def __call__(self, fn: Callable[..., Any], weights: Weights = None) -> Callable[..., Any]:
        """Return the gradient function of ``fn``. A Cell's ``weights`` default to its trainable Parameters."""
        if self.get_by_list and weights is None and hasattr(fn, "trainable_params"):
            weights = fn.trainable_params()
        parameters = as_parameters("GradOperation", weights) if self.get_by_list else ()
        bare_weight = self.get_by_list and isinstance(weights, Parameter)
        if _tracing.is_active():
            return self._make(fn, parameters, bare_weight)
        # Programs write op(net, weights)(x) inside their loops, and a new function would record a new graph.
        key = (fn, [id(parameter) for parameter in parameters], bare_weight)
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._make(fn, parameters, bare_weight)
        return latest[1]

    def _make(self, fn: Callable[..., Any], weights: tuple[Parameter, ...], bare_weight: bool) -> Callable[..., Any]:
        def gradient(*args: Any, **kwargs: Any) -> Any:
            args, kwargs, sens = _split_sens(args, kwargs) if self.sens_param else (args, kwargs, None)
            positions = [at for at, value in enumerate([*args, *kwargs.values()]) if isinstance(value, rk.Tensor)]
            if not self.get_all:
                positions = [] if self.get_by_list else positions[:1]
            result = differentiate(fn, args, kwargs, positions=positions, weights=weights, sens=sens)
            by_input = tuple(result.inputs.values())
            if self.get_by_list:
                by_weight = result.weights[0] if bare_weight else result.weights
                return (by_input, by_weight) if self.get_all else by_weight
            return by_input[0] if by_input and not self.get_all else by_input

        return following_the_mode(gradient)


def _split_sens(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    if "sens" in kwargs:
        return args, {name: value for name, value in kwargs.items() if name != "sens"}, kwargs["sens"]
    if not args:
        raise TypeError("with sens_param, the last argument must be the gradient of the outputs")
    return args[:-1], kwargs, args[-1]
