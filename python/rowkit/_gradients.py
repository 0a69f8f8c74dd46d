"""Gradients. The tape and the backward pass are in C; this file gives them Python's structures."""

from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from . import _core
from ._groups import Group, Tensors
from ._tensors import RowTensor, Tensor

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Outputs = tuple[Tensor | RowTensor, ...]


def _record(
    wrt: Group, run: Callable[[], _T], outputs_of: Callable[[_T], _Outputs], *, backward_follows: bool = False
) -> tuple[_T, _core.Tape]:
    tape = _core.begin_tape(wrt.tensors)
    try:
        result = run()
        tape.end(outputs_of(result), backward_follows)
    except BaseException:
        tape.abandon()
        raise
    return result, tape


def value_and_grad(fn: Callable[_P, _T], wrt: Tensors, *, has_aux: bool = False) -> Callable[_P, tuple[_T, Any]]:
    """Return a function that calls ``fn`` and gives its one-element result and the gradients of that for ``wrt``.

    ``wrt`` is a Tensor, or a sequence or dict of Tensors, that ``fn`` uses as arguments or from a closure. The
    gradients have the same form. A table that is only looked up gets a RowTensor. With ``has_aux``, ``fn`` returns
    ``(value, aux)``, and that pair comes back in place of the value.

    >>> w = rk.Parameter([1.0, 2.0])
    >>> value, grad = rk.value_and_grad(lambda scale: rk.sum(w * w) * scale, w)(10)
    >>> value.item(), grad.tolist()
    (50.0, [20.0, 40.0])
    """
    group = Group(wrt, "value_and_grad: wrt")

    def loss_in(result: Any) -> _Outputs:
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("value_and_grad: with has_aux, the function must return a pair (value, aux)")
        loss = result[0] if has_aux else result
        if not isinstance(loss, Tensor):
            raise TypeError(f"value_and_grad: the function's value must be a Tensor, not {type(loss).__name__}")
        return (loss,)

    def differentiate(*args: _P.args, **kwargs: _P.kwargs) -> tuple[_T, Any]:
        result, tape = _record(group, lambda: fn(*args, **kwargs), loss_in, backward_follows=True)
        return result, group.mirror(tape.backward())

    return differentiate


def _pairs(out: Any, dout: Any) -> Iterator[tuple[Tensor | RowTensor, Any]]:
    """Yield each tensor in a nested result with its part of ``dout``."""
    if isinstance(out, Tensor | RowTensor):
        yield out, dout
    elif isinstance(out, tuple | list):
        if dout is not None and not (isinstance(dout, tuple | list) and len(dout) == len(out)):
            raise ValueError(f"pullback: dout must be a sequence of {len(out)} gradients, like the result")
        for index, item in enumerate(out):
            yield from _pairs(item, None if dout is None else dout[index])
    elif isinstance(out, dict):
        if dout is not None and not (isinstance(dout, dict) and dout.keys() == out.keys()):
            raise ValueError(f"pullback: dout must be a dict with the result's keys, {list(out)}")
        for key, item in out.items():
            yield from _pairs(item, None if dout is None else dout[key])


def vjp(fn: Callable[..., _T], wrt: Tensors, *args: Any) -> tuple[_T, Callable[[Any], Any]]:
    """Call ``fn(*args)``, and return its result and a function from that result's gradient to those of ``wrt``.

    The result may be tensors nested in tuples, lists and dicts. Its gradient then has the same structure, with None
    for any part that has none. A RowTensor's has the shape of its values.

    >>> x = rk.Tensor([1.0, 2.0])
    >>> out, pullback = rk.vjp(rk.square, x, x)
    >>> pullback([1.0, 10.0]).tolist()
    [2.0, 40.0]
    """
    group = Group(wrt, "vjp: wrt")
    out, tape = _record(group, lambda: fn(*args), lambda result: tuple(tensor for tensor, _ in _pairs(result, None)))

    def pullback(dout: Any) -> Any:
        pairs = list(_pairs(out, dout))
        return group.mirror(tape.backward(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)))

    return out, pullback
