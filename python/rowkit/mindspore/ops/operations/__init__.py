"""Primitives. Each private module defines one kind, and the public modules are MindSpore's paths to them."""

from . import _inner_ops as _inner_ops
from .array_ops import *  # noqa: F403
from .math_ops import *  # noqa: F403
from .nn_ops import *  # noqa: F403
from .other_ops import *  # noqa: F403
