"""Folders of incremental checkpoints. docs/formats.md has what is stored, and docs/architecture.md the design."""

from .folder import CheckpointFolder
from .loading import CheckpointPlan
from .native import Checkpoints
from .saved import SavedCheckpoint
from .tables import CheckpointTable

__all__ = ["CheckpointFolder", "CheckpointPlan", "CheckpointTable", "Checkpoints", "SavedCheckpoint"]
