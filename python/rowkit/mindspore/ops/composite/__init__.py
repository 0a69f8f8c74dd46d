"""Operators on functions."""

from .base import GradOperation

__all__ = ["GradOperation"]
