"""The methods of Tensor that are operators under another spelling."""

from collections.abc import Callable
from typing import Any

import rowkit as rk

from ._errors import not_provided

# The operators return Tensors, so they lie above this module. Their package fills this registry when it is imported.
operators: dict[str, Callable[..., Any]] = {}


def is_by_dim(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Tell whether a method with two forms was called in the one that starts with ``dim``."""
    return "dim" in kwargs or (len(args) > 0 and isinstance(args[0], int))


def _function(name: str) -> Callable[..., Any]:
    def method(self: object, *args: Any, **kwargs: Any) -> Any:
        return operators[name](self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"Return ``ops.{name}(self, ...)``."
    return method


def _scatter(name: str, operation: str) -> Callable[..., Any]:
    def method(self: object, indices: object, updates: object) -> Any:
        return operators["scatter_tuples"](name, operation, self, indices, updates)

    method.__name__ = name
    method.__doc__ = "Return a copy with ``updates`` applied at the tuples along the last axis of ``indices``."
    return method


def _conversion(dtype: rk.DType) -> Callable[..., Any]:
    def method(self: Any) -> Any:
        return self.astype(dtype)

    method.__doc__ = f"Return the values converted to {dtype}."
    return method


class Conversions:
    """The base class that gives Tensor the methods that are named after types, and would hide those in its body."""

    bool = _conversion(rk.bool)
    int = _conversion(rk.int32)
    long = _conversion(rk.int64)
    half = _conversion(rk.float16)
    float = _conversion(rk.float32)


class OperatorMethods:
    """The base class that gives Tensor these methods."""

    abs = absolute = _function("abs")
    all = _function("all")
    amax = _function("amax")
    amin = _function("amin")
    any = _function("any")
    argmin = _function("argmin")
    bmm = _function("bmm")
    broadcast_to = _function("broadcast_to")
    chunk = _function("chunk")
    clamp = _function("clamp")
    cos = _function("cos")
    cumsum = _function("cumsum")
    div = _function("div")
    equal = eq = _function("equal")
    exp = _function("exp")
    expand_dims = _function("expand_dims")
    gather_elements = _function("gather_elements")
    gather_nd = _function("gather_nd")
    greater = gt = _function("greater")
    greater_equal = ge = _function("greater_equal")
    isfinite = _function("isfinite")
    isnan = _function("isnan")
    less = lt = _function("less")
    less_equal = le = _function("less_equal")
    log = _function("log")
    logical_and = _function("logical_and")
    logical_not = _function("logical_not")
    logical_or = _function("logical_or")
    masked_fill = _function("masked_fill")
    matmul = _function("matmul")
    maximum = _function("maximum")
    minimum = _function("minimum")
    mm = _function("mm")
    mul = _function("mul")
    neg = _function("neg")
    norm = _function("norm")
    not_equal = ne = _function("not_equal")
    pow = _function("pow")
    reciprocal = _function("reciprocal")
    rsqrt = _function("rsqrt")
    sigmoid = _function("sigmoid")
    sign = _function("sign")
    sin = _function("sin")
    softmax = _function("softmax")
    sort = _function("sort")
    sqrt = _function("sqrt")
    square = _function("square")
    squeeze = _function("squeeze")
    swapaxes = _function("swapaxes")
    tanh = _function("tanh")
    tile = _function("tile")
    topk = _function("topk")
    unsorted_segment_max = _function("unsorted_segment_max")
    unsorted_segment_min = _function("unsorted_segment_min")
    unsqueeze = _function("unsqueeze")

    _add_at_tuples = _scatter("scatter_add", "sum")
    scatter_sub = _scatter("scatter_sub", "sub")
    scatter_mul = _scatter("scatter_mul", "prod")
    scatter_div = _scatter("scatter_div", "div")
    scatter_min = _scatter("scatter_min", "min")
    scatter_max = _scatter("scatter_max", "max")

    def scatter_add(self, *args: Any, **kwargs: Any) -> Any:
        """Return a copy with values added: ``(indices, updates)`` at tuples, or ``(dim, index, src)`` by element."""
        if is_by_dim(args, kwargs):
            return operators["add_elements"](self, *args, **kwargs)
        return self._add_at_tuples(*args, **kwargs)

    def add(self, other: Any, *, alpha: float = 1) -> Any:
        """Return ``self + alpha * other``."""
        return operators["add"](self, other if alpha == 1 else other * alpha)

    def sub(self, other: Any, *, alpha: float = 1) -> Any:
        """Return ``self - alpha * other``."""
        return operators["sub"](self, other if alpha == 1 else other * alpha)

    def clip(self, min: Any = None, max: Any = None, *, xmin: Any = None, xmax: Any = None) -> Any:
        """Return ``ops.clamp(self, min, max)``. The limits were once called ``xmin`` and ``xmax``."""
        return operators["clamp"](self, xmin if min is None else min, xmax if max is None else max)

    def where(self, condition: Any, y: Any) -> Any:
        """Return this tensor's values where ``condition`` holds, and those of ``y`` elsewhere."""
        return operators["select"](condition, self, y)

    def split(self, split_size: Any = None, dim: int = 0, *, split_size_or_sections: Any = None, axis: int = 0) -> Any:
        """Return ``ops.split(self, split_size, dim)``. The function's own keywords work too."""
        return operators["split"](self, split_size_or_sections if split_size is None else split_size, dim or axis)

    def transpose(self: Any, *axes: Any) -> Any:
        """Swap two axes, put all of them in the given order or, given none, reverse them."""
        order = list(range(self.ndim))
        if len(axes) == 2:
            first, second = axes
            if not all(-self.ndim <= axis < self.ndim for axis in axes):
                raise ValueError(f"transpose: the axes {axes} must lie in [{-self.ndim}, {self.ndim})")
            order[first], order[second] = order[second], order[first]
            return operators["transpose"](self, order)
        return operators["transpose"](self, (axes[0] if len(axes) == 1 and axes != (0,) else axes) or order[::-1])

    def permute(self, *axis: Any) -> Any:
        """Put the axes in an order that is given as a tuple or one by one."""
        return operators["transpose"](self, axis[0] if len(axis) == 1 and axis != (0,) else axis)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Any:
        """Merge the axes from ``start_dim`` to ``end_dim``, by default all of them."""
        return operators["flatten"](self, start_dim=start_dim, end_dim=end_dim)

    def expand_as(self, x: Any) -> Any:
        """Broadcast to the shape of ``x``."""
        return operators["broadcast_to"](self, x.shape)

    def dim(self) -> Any:
        """Return the number of axes."""
        return operators["rank"](self)

    def numel(self) -> Any:
        """Return the number of elements."""
        return operators["size"](self)

    @property
    def T(self) -> Any:
        """The values with the axes reversed."""
        return self.transpose()

    def unique(
        self: Any, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: None = None
    ) -> Any:
        """Return the distinct values and, if asked, each element's position among them and how often each occurs."""
        if dim is not None:
            raise NotImplementedError(not_provided("Tensor.unique along a dim"))
        found = rk.unique(self, return_inverse=return_inverse, return_counts=return_counts, sorted=sorted)
        return tuple(map(self._view, found)) if isinstance(found, tuple) else self._view(found)
