"""Operators as functions."""

from typing import TYPE_CHECKING

from . import array_func, clip_func, math_func, nn_func, other_func, vmap_func
from ._grad import grad as grad
from ._grad import value_and_grad as value_and_grad
from .array_func import *  # noqa: F403
from .clip_func import *  # noqa: F403
from .math_func import *  # noqa: F403
from .nn_func import *  # noqa: F403
from .other_func import *  # noqa: F403
from .vmap_func import *  # noqa: F403

# Without it, the submodules would be passed on as names of ops. mypy reads only an __all__ that is spelled out.
if not TYPE_CHECKING:
    __all__ = [
        "grad",
        "value_and_grad",
        *array_func.__all__,
        *clip_func.__all__,
        *math_func.__all__,
        *nn_func.__all__,
        *other_func.__all__,
        *vmap_func.__all__,
    ]
