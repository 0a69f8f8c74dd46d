"""Programs that use nothing but MindSpore's interface. Importing a module adds its programs to ALL."""

from . import base, checkpoints, dense, indexing, layers, optimizers  # noqa: F401
from .kit import ALL as ALL
