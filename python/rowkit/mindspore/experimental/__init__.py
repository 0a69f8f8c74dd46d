"""What MindSpore calls experimental."""

from .map_parameter import MapParameter

__all__ = ["MapParameter"]
