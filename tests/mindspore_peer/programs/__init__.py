"""Programs that use nothing but MindSpore's interface. Importing a module adds its programs to ALL."""

from . import (  # noqa: F401
    base,
    checkpoints,
    datasets,
    dense,
    indexing,
    layers,
    loops,
    losses,
    maps,
    model_layers,
    model_ops,
    optimizers,
    schedules,
)
from .kit import ALL as ALL
