"""What lets PyTorch train a keyed table: its parameter, its gradient, its optimizer state and its state dict."""

from ._gradient import KeyedGradient
from ._owners import RankPart, keys_entry_for, owners_of
from ._state import KeyedState, check_saved_state, export_state, import_state
from ._weight import ENTRIES, KeyedWeight, keyed_weights

__all__ = [
    "ENTRIES", "KeyedGradient", "KeyedState", "KeyedWeight", "RankPart", "check_saved_state", "export_state",
    "import_state", "keyed_weights", "keys_entry_for", "owners_of",
]  # fmt: skip
