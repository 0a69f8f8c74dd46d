"""Primitives. The private modules define them, a kind to each, and the public ones are MindSpore's paths to them."""

from . import _inner_ops as _inner_ops
from .array_ops import *  # noqa: F403
from .math_ops import *  # noqa: F403
from .nn_ops import *  # noqa: F403
from .other_ops import *  # noqa: F403
