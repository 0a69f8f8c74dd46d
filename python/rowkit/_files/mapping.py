"""A mapped load that checks some tensors, for a caller that goes on to copy those."""

from collections.abc import Callable
from typing import Any

from .._atomic import PathLike
from . import keyed
from .loading import _load_from, open_each
from .reading import naming


def load_mapped(path: PathLike, is_checked: Callable[[str], bool]) -> dict[str, Any]:
    """Return ``load(path, mmap=True)``, after checking the tensors for whose names ``is_checked`` is true.

    The file that is checked is the one that is mapped, even if a save replaces it meanwhile.
    """
    loaded: dict[str, Any] = {}
    for reader, names in open_each(path):
        visible = set(keyed.without_vectors(reader.entries))
        wanted = [name for name in names if name in visible]
        with naming(reader.path):
            for name in filter(is_checked, wanted):
                reader.verify(name)
            loaded |= _load_from(reader, wanted, True, "cpu")
    return loaded
