"""Operators, as primitives (``Gather``) and as functions (``gather``), and gradients."""

from . import function as function
from . import functional as functional
from .composite import *  # noqa: F403
from .functional import *  # noqa: F403
from .operations import *  # noqa: F403
from .primitive import Primitive as Primitive
