"""What lets PyTorch train a keyed table: its parameter, its gradient, its optimizer state and its state dict."""

from ._gradient import KeyedGradient
from ._owners import owners_of
from ._state import KeyedState, check_saved_state, export_state, import_state
from ._stored import read_stored_keys
from ._weight import ENTRIES, KeyedWeight, keyed_weights

__all__ = [
    "ENTRIES", "KeyedGradient", "KeyedState", "KeyedWeight", "check_saved_state", "export_state", "import_state",
    "keyed_weights", "owners_of", "read_stored_keys",
]  # fmt: skip
