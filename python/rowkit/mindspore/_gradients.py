"""Differentiates a call with ``rowkit.vjp`` and gives the gradients the forms that MindSpore programs expect."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import rowkit as rk
from rowkit.extend import new_variable, wrap

from . import _devices, _tracing
from ._errors import translating_bad_ids
from ._graphs import Graphs, in_graph_mode
from ._tensor import Tensor
from ._tree import map_leaves
from .common.parameter import Parameter
from .common.sparse_tensor import RowTensorInner
from .experimental.map_parameter import MapGradient, MapParameter, stored

Gradient = Tensor | RowTensorInner
Weights = Parameter | Iterable[Parameter] | None


class Derivatives(NamedTuple):
    """A call's outputs, its inputs' gradients by position, and its weights' gradients."""

    outputs: Any
    inputs: dict[int, Gradient]
    weights: tuple[Gradient, ...]


def as_parameters(owner: str, weights: Weights) -> tuple[Parameter, ...]:
    """Return the ``weights`` argument as a tuple."""
    if weights is None:
        return ()
    parameters = tuple(weights) if isinstance(weights, Iterable) and not isinstance(weights, rk.Tensor) else (weights,)
    checked = tuple(parameter for parameter in parameters if isinstance(parameter, Parameter))
    if len(checked) != len(parameters):
        raise TypeError(f"{owner}: weights must be a Parameter or a sequence of Parameters")
    return checked


def following_the_mode(gradient_fn: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``gradient_fn`` as a function that runs as a graph in graph mode."""
    graphs = Graphs()

    def gradient(*args: Any, **kwargs: Any) -> Any:
        return graphs.run(gradient_fn, args, kwargs) if in_graph_mode() else gradient_fn(*args, **kwargs)

    return gradient


def differentiate(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    positions: Collection[int],
    weights: Sequence[Parameter],
    sens: Any = None,
    fill: float = 1,
    has_aux: bool = False,
) -> Derivatives:
    """Call ``fn`` and differentiate it by ``weights`` and by those ``positions`` that hold a Tensor.

    Keyword arguments are numbered after the positional ones. ``sens`` is the outputs' gradient; by default, ``fill``
    in every element.
    """
    device = _devices.prepare_target()
    arguments = [*args, *kwargs.values()]
    slots = [index for index, value in enumerate(arguments) if index in positions and isinstance(value, rk.Tensor)]
    for slot in slots:
        # A weight's gradient must count every use of it, so it is one variable wherever it is passed.
        if not any(weight is arguments[slot] for weight in weights):
            arguments[slot] = _as_variable(arguments[slot], arguments[:slot] + arguments[slot + 1 :], device)
    trainable = [weight for weight in weights if weight.requires_grad]
    variables = [*(arguments[slot] for slot in slots), *trainable]

    def call() -> Any:
        return fn(*arguments[: len(args)], **dict(zip(kwargs, arguments[len(args) :], strict=True)))

    with _tracing.differentiating() as sparse_tables:
        outputs, pullback = rk.vjp(call, list(map(stored, variables)))
    gradients = translating_bad_ids(pullback, _output_gradients(outputs, sens, fill, has_aux))
    found = {
        id(variable): _present(gradient, variable, any(table is variable for table in sparse_tables))
        for variable, gradient in zip(variables, gradients, strict=True)
    }
    return Derivatives(
        outputs,
        {slot: found[id(arguments[slot])] for slot in slots},
        tuple(found[id(weight)] if weight.requires_grad else _zeros(weight) for weight in weights),
    )


def _zeros(weight: Parameter) -> Gradient:
    return MapGradient.of(weight) if isinstance(weight, MapParameter) else wrap(Tensor, rk.zeros_like(weight))


def _as_variable(tensor: rk.Tensor, others: list[Any], device: str) -> rk.Tensor:
    """Give an input a handle of its own, so that its gradient leaves out other uses of the same tensor."""
    # A Parameter keeps its handle where it can, because it may be written in place.
    if isinstance(tensor, rk.Parameter) and not any(other is tensor for other in others):
        return tensor
    # The copy is made outside the tape, because a table that is copied inside it gets a dense gradient.
    variable = wrap(Tensor, new_variable(_devices.on(device, tensor)))
    if tensor.device != device:
        variable._origin = lambda: tensor
    return variable


def _output_gradients(outputs: Any, sens: Any, fill: float, has_aux: bool) -> Any:
    if not has_aux:
        return map_leaves(lambda output: _filled(output, fill), outputs) if sens is None else _match(outputs, sens)
    if not isinstance(outputs, tuple | list) or len(outputs) < 2:
        raise ValueError("with has_aux, the function must return more than one output")
    return (_output_gradients(outputs[0], sens, fill, False), *map_leaves(lambda _: None, outputs[1:]))


def _filled(output: object, fill: float) -> rk.Tensor | None:
    if isinstance(output, rk.RowTensor):
        output = output.values
    return rk.full_like(output, fill) if isinstance(output, rk.Tensor) else None


def _match(outputs: Any, sens: Any) -> Any:
    """Return ``sens`` in the structure of ``outputs``."""
    if isinstance(outputs, tuple | list):
        if not isinstance(sens, tuple | list) or len(sens) != len(outputs):
            raise ValueError(f"sens must be a tuple with a gradient for each of the {len(outputs)} outputs")
        return tuple(map(_match, outputs, sens))
    if isinstance(outputs, dict):
        if not isinstance(sens, dict) or sens.keys() != outputs.keys():
            raise ValueError(f"sens must be a dict with a gradient for each of the outputs {list(outputs)}")
        return {key: _match(output, sens[key]) for key, output in outputs.items()}
    if not isinstance(outputs, rk.Tensor | rk.RowTensor):
        return None
    if isinstance(sens, rk.Tensor) and isinstance(outputs, rk.Tensor) and (outputs.ndim, sens.ndim) == (0, 1):
        sens = rk.reshape(sens, ())
    return _devices.on(outputs.device, sens.values if isinstance(sens, rk.RowTensor) else sens)


def _present(gradient: rk.Tensor | rk.RowTensor, variable: rk.Tensor, was_looked_up: bool) -> Gradient:
    if not isinstance(gradient, rk.RowTensor):
        return wrap(Tensor, gradient)
    if isinstance(variable, MapParameter):
        return MapGradient.of(variable, gradient)
    if gradient.dtype != variable.dtype:
        gradient = gradient.astype(variable.dtype)
    # rowkit gives an empty RowTensor where MindSpore gives zeros. Its length cannot tell the two cases apart:
    # an empty batch gives one too, and reading a length would stop a graph from replaying.
    if not was_looked_up:
        return wrap(Tensor, gradient.to_dense())
    return wrap(RowTensorInner, gradient)
