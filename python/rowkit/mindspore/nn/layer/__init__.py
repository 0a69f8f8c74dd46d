"""Ready-made Cells."""

from .basic import OneHot

__all__ = ["OneHot"]
