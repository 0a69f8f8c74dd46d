"""`Checkpoints`, and the two functions that save and load a folder once."""

import contextlib
import errno
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypeAlias

import torch
from torch.optim import Optimizer

from rowkit.extend import CheckpointFolder

from .._sharded._ranks import Ranks
from ._decoding import plan
from ._encoding import encode
from ._model import Model

Optimizers: TypeAlias = Optimizer | Sequence[Optimizer] | None


class _Job:
    """A module and its optimizers with their folder. Each call looks at them anew, since a program may change them."""

    def __init__(
        self, folder: str | os.PathLike[str], module: torch.nn.Module, optimizer: Optimizers, ranks: Ranks | None
    ) -> None:
        self._module, self._ranks, self.folder = module, ranks, CheckpointFolder(folder, ranks)
        self._optimizers = [] if optimizer is None else [*optimizer] if isinstance(optimizer, Iterable) else [optimizer]
        for each in self._optimizers:
            if not isinstance(each, Optimizer):
                raise TypeError(f"a checkpoint needs a torch.optim.Optimizer, not {type(each).__name__}")

    def save(self, metadata: Mapping[str, str] | None, *, replace: bool = False) -> None:
        model = Model(self._module)
        with model.in_order():
            with contextlib.nullcontext() if self._ranks is None else self._ranks.together():
                tables, description = encode(model, self._optimizers)
            self.folder.save(tables, description, metadata, replace=replace)

    def load(self, *, only_new: bool = False, track: bool = False) -> dict[str, str] | None:
        model = Model(self._module)
        with model.in_order():
            return self.folder.load(functools.partial(plan, model, self._optimizers), only_new=only_new, track=track)


class Checkpoints:
    """`rowkit.Checkpoints` for a module, and an optimizer or a list of them, rowkit's or PyTorch's.

    If the module has sharded layers, every rank makes each call, and any number of ranks can restore the folder.
    Otherwise no call is collective, and only one process may save.

    >>> import tempfile
    >>> layer, served = torch.nn.Embedding(1000, 8), torch.nn.Embedding(1000, 8)
    >>> with tempfile.TemporaryDirectory() as folder, Checkpoints(folder, layer) as checkpoints:
    ...     checkpoints.save({"step": "0"})
    ...     Checkpoints(folder, served).refresh(), torch.equal(served.weight, layer.weight)
    ({'step': '0'}, True)
    """

    def __init__(self, folder: str | os.PathLike[str], module: torch.nn.Module, optimizer: Optimizers = None) -> None:
        self._job = _Job(folder, module, optimizer, Model(module).ranks)

    def save(self, metadata: Mapping[str, str] | None = None) -> None:
        """Write the rows that have changed since the last save or restore, and the keys that went."""
        self._job.save(metadata)

    def restore(self) -> dict[str, str] | None:
        """Load the newest save in place, and return its metadata, or None if nothing has been saved."""
        return self._job.load(track=True)

    def refresh(self) -> dict[str, str] | None:
        """As `restore`, for a reader: it loads only the saves that are new to it, while the writer may go on."""
        return self._job.load(only_new=True)

    def compact(self) -> None:
        """Rewrite the folder as its newest save alone."""
        self._job.folder.compact()

    def close(self) -> None:
        """Let another writer have the folder. The end of a `with` block does this too."""
        self._job.folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def save_sharded(folder: str | os.PathLike[str], module: torch.nn.Module, optimizer: Optimizers = None) -> None:
    """Writes `module`, and an optimizer or a list of them, to a `folder` that all ranks share. Every rank must call it.

    Each rank writes its own rows, and rank 0 everything else. A checkpoint that is already there stays loadable until
    the new one is complete. An error on any rank is raised on all.
    """
    job = _Job(folder, module, optimizer, Model(module).ranks or Ranks())
    with contextlib.closing(job.folder):
        job.save(None, replace=True)


def load_sharded(folder: str | os.PathLike[str], module: torch.nn.Module, optimizer: Optimizers = None) -> None:
    """Loads, in place, what `save_sharded` or `Checkpoints` wrote on any number of ranks. Every rank must call it.

    A checkpoint that is damaged or does not fit is a `ValueError` on every rank, and nothing has then been changed.
    """
    if _Job(folder, module, optimizer, Model(module).ranks or Ranks()).load() is None:
        raise FileNotFoundError(errno.ENOENT, "nothing has been saved", os.path.join(folder, "manifest.json"))
