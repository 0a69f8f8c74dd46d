"""The function forms of differentiation."""

from collections.abc import Callable
from typing import Any

from ... import _checks
from ..._gradients import Weights, as_parameters, differentiate, following_the_mode
from ...common import Parameter

_Positions = int | tuple[int, ...] | None


def value_and_grad(
    fn: Callable[..., Any],
    grad_position: _Positions = 0,
    weights: Weights = None,
    has_aux: bool = False,
    return_ids: bool = False,
) -> Callable[..., Any]:
    """Return a function that gives ``(outputs, gradients)`` of ``fn``.

    The gradients are those of the inputs at ``grad_position`` (bare for one position, else a tuple), those of
    ``weights`` (bare for a bare Parameter, else a tuple), or the pair of the two if both are given. With ``has_aux``,
    only the first output is differentiated. With ``return_ids``, each gradient is paired with its position or name.
    """
    return following_the_mode(_make("value_and_grad", fn, grad_position, weights, has_aux, return_ids))


def grad(
    fn: Callable[..., Any],
    grad_position: _Positions = 0,
    weights: Weights = None,
    has_aux: bool = False,
    return_ids: bool = False,
) -> Callable[..., Any]:
    """Return a function that gives the gradients of ``fn``, in the forms of :func:`value_and_grad`.

    With ``has_aux`` it gives ``(gradients, aux)``, where ``aux`` is the tuple of the outputs after the first.
    """
    both = _make("grad", fn, grad_position, weights, has_aux, return_ids)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        outputs, gradients = both(*args, **kwargs)
        return (gradients, tuple(outputs[1:])) if has_aux else gradients

    return following_the_mode(gradient)


def _make(
    owner: str, fn: Callable[..., Any], grad_position: _Positions, weights: Weights, has_aux: bool, return_ids: bool
) -> Callable[..., tuple[Any, Any]]:
    if grad_position is None and weights is None:
        raise ValueError(f"{owner}: grad_position and weights cannot both be None")
    _checks.flag(owner, "has_aux", has_aux)
    _checks.flag(owner, "return_ids", return_ids)
    positions = _as_positions(owner, grad_position)
    parameters = as_parameters(owner, weights)

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        count = len(args) + len(kwargs)
        if positions and max(positions) >= count:
            raise ValueError(f"{owner}: grad_position has {max(positions)}, but the call has {count} arguments")
        result = differentiate(fn, args, kwargs, positions=positions, weights=parameters, has_aux=has_aux)
        by_input: list[Any] = [(at, result.inputs[at]) for at in positions if at in result.inputs]
        by_weight: list[Any] = list(zip((weight.name for weight in parameters), result.weights, strict=True))
        if not return_ids:
            by_input, by_weight = ([gradient for _, gradient in pairs] for pairs in (by_input, by_weight))
        parts = []
        if grad_position is not None:
            parts.append(by_input[0] if len(by_input) == 1 else tuple(by_input))
        if weights is not None:
            parts.append(by_weight[0] if isinstance(weights, Parameter) else tuple(by_weight))
        return result.outputs, parts[0] if len(parts) == 1 else tuple(parts)

    return value_and_gradient


def _as_positions(owner: str, grad_position: _Positions) -> tuple[int, ...]:
    if grad_position is None:
        return ()
    given = grad_position if isinstance(grad_position, tuple) else (grad_position,)
    positions = tuple(_checks.integer(owner, "grad_position", position) for position in given)
    if not positions or min(positions) < 0 or len(set(positions)) != len(positions):
        raise ValueError(f"{owner}: grad_position must be one or more distinct positions from 0, not {grad_position}")
    return positions
