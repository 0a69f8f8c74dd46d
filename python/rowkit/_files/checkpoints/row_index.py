"""The places of a plain table's changed rows, as a file stores them: as gaps, or as numbers if those are no longer.

Each byte of the gaps passes over that many unchanged rows. A changed row follows, unless the byte is 255.
"""

from typing import Any

import numpy as np

from .tables import Integers

_NO_ROW_FOLLOWS = 255


def encode(places: Integers, num_rows: int) -> np.ndarray[Any, Any]:
    """Return the vector to store for ascending places among ``num_rows`` rows."""
    number_dtype = np.dtype(np.uint32 if num_rows <= 2**32 else np.int64)
    gaps = np.diff(places, prepend=-1)
    gaps -= 1
    long = np.flatnonzero(gaps >= _NO_ROW_FOLLOWS)
    extra_bytes, gaps[long] = np.divmod(gaps[long], _NO_ROW_FOLLOWS)
    if len(places) + extra_bytes.sum() >= len(places) * number_dtype.itemsize:
        return places.astype(number_dtype)
    return np.insert(gaps.astype(np.uint8), np.repeat(long, extra_bytes), _NO_ROW_FOLLOWS)


def decode_gaps(gaps: np.ndarray[Any, np.dtype[np.uint8]]) -> Integers | None:
    """Return the places, or None if the last gap is cut short."""
    if len(gaps) > 0 and gaps[-1] == _NO_ROW_FOLLOWS:
        return None
    has_row = gaps != _NO_ROW_FOLLOWS
    places: Integers = np.cumsum(gaps + has_row, dtype=np.int64)[has_row]
    places -= 1
    return places
