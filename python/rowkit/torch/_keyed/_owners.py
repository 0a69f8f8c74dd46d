"""Which rank stores a key of a sharded keyed table, and how a rank's part appears in a state dict."""

import re
from typing import Any, NoReturn

import torch
from torch import Tensor

# The multipliers of SplitMix64's last steps, as int64.
_FIRST, _SECOND = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64


def owners_of(keys: Tensor, num_ranks: int) -> Tensor:
    """The rank of each int64 key. Keys with a pattern spread as random ones do. Saved files rely on it."""
    mixed = (keys ^ (keys >> 30)) * _FIRST
    mixed = (mixed ^ (mixed >> 27)) * _SECOND
    return (mixed >> 32) % num_ranks


def keys_entry_for(entry: str) -> str:
    """The name of the entry, beside this one in a layer's or an optimizer's state dict, that has its rows' keys."""
    return re.sub(r"[^./]+$", lambda last: "waiting_keys" if last[0].startswith("waiting_") else "keys", entry)


class RankPart(Tensor):  # type: ignore[misc]
    """One rank's keys, or a row for each. It refuses to be written as if it were whole, and so do its copies."""

    def plain(self) -> Tensor:
        return self.as_subclass(Tensor)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "this process holds only its own keys of a sharded keyed table, and the other ranks' would be lost; call "
            "rowkit.torch.save_sharded on every rank"
        )

    # The ways by which pickle, rowkit, NumPy, safetensors and torch.distributed.checkpoint reach a tensor's values.
    __reduce_ex__ = __dlpack__ = __array__ = numpy = storage = __create_write_items__ = _refuse
    # Tells rowkit.save that this is not a whole tensor.
    _rowkit_group = None

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        return torch.clone(self)
