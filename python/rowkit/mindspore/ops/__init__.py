"""Operators, as primitives (``Gather``) and as functions (``gather``), and gradients."""

from .. import _methods
from . import function as function
from . import functional as functional
from . import operations as P  # noqa: F401
from .composite import *  # noqa: F403
from .functional import *  # noqa: F403
from .operations import _scatters
from .operations.array_ops import *  # noqa: F403
from .operations.math_ops import *  # noqa: F403
from .operations.nn_ops import *  # noqa: F403
from .operations.other_ops import *  # noqa: F403
from .primitive import Primitive as Primitive
from .primitive import constexpr as constexpr

_methods.operators.update(vars(function), scatter_tuples=_scatters.scatter_tuples, add_elements=_scatters.add_elements)
