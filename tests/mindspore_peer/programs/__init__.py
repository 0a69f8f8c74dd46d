"""Programs that use nothing but MindSpore's interface. Importing a module adds its programs to ALL."""

from . import base, checkpoints, dense, indexing, layers, losses, model_layers, model_ops, optimizers  # noqa: F401
from .kit import ALL as ALL
