"""``vmap``, for the programs that import it beside the names they use."""

from collections.abc import Callable
from typing import Any, NoReturn

from ..._errors import not_provided

__all__ = ["vmap"]


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> NoReturn:
    """Raise ``NotImplementedError``: rowkit has no batching rules."""
    raise NotImplementedError(not_provided("mindspore.vmap"))
