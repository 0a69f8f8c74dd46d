"""Telling an optimizer's state from a model's tables, by the names that rowkit, PyTorch and MindSpore give it."""

import re
from collections.abc import Mapping

from .header import Entry

# A name with one of these between its separators is state.
_STATE_WORDS = re.compile(
    r"(?:^|[./:_])(?:"
    r"first_moment|second_moment|row_accumulator"  # rowkit
    r"|exp_avg|exp_inf|momentum_buffer|square_avg|grad_avg|acc_delta"  # PyTorch
    r"|moment1|moment2|vhat|mean_square|mean_grad|accum_update|(?:adam|lamb)_[mv]"  # MindSpore
    r"|optimizer|optim|opt_state"  # what programs put in front
    r")(?:$|[./:_])"
)
# These are also names of layers, so they need more evidence.
_LAST_PARTS = {"momentum", "accumulator", "linear", "sum", "ax", "prev", "step_size", "row_var", "col_var", "variance"}
_FIRST_PARTS = {"moments", "moment", "accum", "accumulator", "linear", "stat", "velocity"}
_SEPARATOR = re.compile(r"[./:]")


def find_optimizer_state(entries: Mapping[str, Entry]) -> set[str]:
    """Return the names of the tensors that are an optimizer's state."""
    parts = {name: tuple(_SEPARATOR.split(name)) for name in entries}
    shapes = {parts[name]: entry.shape for name, entry in entries.items()}
    # rowkit's state dict has a 0-d "step", and so have most of PyTorch's.
    has_step = any(name.endswith("step") and entry.shape == () for name, entry in entries.items())

    def is_state(name: str) -> bool:
        own, shape = parts[name], entries[name].shape
        if _STATE_WORDS.search(name):
            return True
        if own[-1] in _LAST_PARTS and len(own) > 1 and (has_step or "state" in own or shapes.get(own[:-1]) == shape):
            return True
        # MindSpore puts the state's name before the parameter's.
        return any(
            part in _FIRST_PARTS and shape in (shapes.get(own[:at] + own[at + 1 :]), shapes.get(own[at + 1 :]))
            for at, part in enumerate(own[:-1])
        )

    return set(filter(is_state, entries))
