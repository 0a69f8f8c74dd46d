"""Reading just the keys that a table stores, while other threads may erase some."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

import rowkit as rk

from .._bridge import on_stream, to_rowkit, to_torch

Result = TypeVar("Result")


def read_stored_keys(table: rk.KeyedTable, keys: Tensor, read: Callable[[Tensor], Result]) -> Result:
    """Call `read` with whether each key is stored. It must read those keys with `missing="raise"`.

    If one has gone meanwhile, it is called again without that key, so it never gets an initial row.
    """

    def find_stored() -> Tensor:
        with on_stream(keys.device):
            return to_torch(table.contains(to_rowkit(keys))).to(keys.device)

    are_stored = find_stored()
    while True:
        try:
            return read(are_stored)
        except KeyError:
            # Keys are only ever taken away, so steady evictions cannot keep this going.
            are_stored = are_stored & find_stored()
