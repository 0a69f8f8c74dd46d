"""Cells."""

from .cell import Cell as Cell
from .layer import *  # noqa: F403
from .loss import *  # noqa: F403
from .optim import *  # noqa: F403
from .wrap import *  # noqa: F403
