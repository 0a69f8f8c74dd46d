"""The decorator that programs put on the constructors of their own optimizers."""

from typing import TypeVar

_Constructor = TypeVar("_Constructor")


def opt_init_args_register(fn: _Constructor) -> _Constructor:
    """Return ``fn``. MindSpore keeps its arguments for ``LARS`` and for boosting, which rowkit does not provide."""
    return fn
