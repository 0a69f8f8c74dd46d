"""Operators as functions."""

from typing import TYPE_CHECKING

from ._grad import grad as grad
from ._grad import value_and_grad as value_and_grad
from .array_func import *  # noqa: F403
from .clip_func import *  # noqa: F403
from .layout_func import *  # noqa: F403
from .loss_func import *  # noqa: F403
from .math_func import *  # noqa: F403
from .matrix_func import *  # noqa: F403
from .nn_func import *  # noqa: F403
from .other_func import *  # noqa: F403
from .reduce_func import *  # noqa: F403
from .vmap_func import *  # noqa: F403

# This keeps the submodules from becoming names of ops. It is hidden from mypy, which cannot read a computed __all__.
if not TYPE_CHECKING:
    __all__ = [name for name, value in list(vars().items()) if callable(value)]
