"""Operators as functions."""

from ._grad import grad as grad
from ._grad import value_and_grad as value_and_grad
from .array_func import *  # noqa: F403
from .clip_func import *  # noqa: F403
from .math_func import *  # noqa: F403
from .nn_func import *  # noqa: F403
from .other_func import *  # noqa: F403
from .vmap_func import *  # noqa: F403
