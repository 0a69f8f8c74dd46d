"""Primitives. The private modules define them, a kind to each, and the public ones are MindSpore's paths to them."""

from typing import TYPE_CHECKING

from . import _inner_ops as _inner_ops
from . import array_ops, math_ops, nn_ops, other_ops
from .array_ops import *  # noqa: F403
from .math_ops import *  # noqa: F403
from .nn_ops import *  # noqa: F403
from .other_ops import *  # noqa: F403

# Without it, the submodules would be passed on as names of ops. mypy reads only an __all__ that is spelled out.
if not TYPE_CHECKING:
    __all__ = [*array_ops.__all__, *math_ops.__all__, *nn_ops.__all__, *other_ops.__all__]
