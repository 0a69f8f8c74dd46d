"""The training loop, its callbacks and metrics, and checkpoints."""

from . import callback as _callback
from . import metrics as _metrics
from .callback import *  # noqa: F403
from .loss_scale_manager import FixedLossScaleManager
from .metrics import *  # noqa: F403
from .model import Model
from .serialization import load_checkpoint, load_param_into_net, save_checkpoint

__all__ = ["FixedLossScaleManager", "Model", "load_checkpoint", "load_param_into_net", "save_checkpoint"]
__all__ += _callback.__all__
__all__ += _metrics.__all__
