"""Losses as Cells."""

from typing import TYPE_CHECKING

from . import loss as loss
from .loss import *  # noqa: F403

if not TYPE_CHECKING:  # mypy cannot read a computed __all__.
    __all__ = list(loss.__all__)
