"""Cells."""

from .cell import Cell as Cell
from .dynamic_lr import *  # noqa: F403
from .layer import *  # noqa: F403
from .learning_rate_schedule import *  # noqa: F403
from .loss import *  # noqa: F403
from .metrics import *  # noqa: F403
from .optim import *  # noqa: F403
from .wrap import *  # noqa: F403
