"""Ready-made Cells."""

from typing import TYPE_CHECKING

from .activation import *  # noqa: F403
from .basic import *  # noqa: F403
from .container import *  # noqa: F403
from .dense import *  # noqa: F403
from .embedding import *  # noqa: F403
from .normalization import *  # noqa: F403

# This keeps the submodules from becoming names of nn. It is hidden from mypy, which cannot read a computed __all__.
if not TYPE_CHECKING:
    __all__ = [name for name, value in list(vars().items()) if callable(value)]
