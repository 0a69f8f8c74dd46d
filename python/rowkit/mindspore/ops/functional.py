"""The older path of :mod:`.function`."""

from .function import *  # noqa: F403
