"""The newest save of a folder, as the chains of parts that lead to it."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from ..._dtypes import DType
from . import manifest as manifests
from .manifest import Kind, Manifest, number_of
from .parts import Part, SavedFile, parsing
from .tables import ROWS

# One rank's parts of one table, oldest first.
Chain: TypeAlias = list[Part]

# A mapped file holds two descriptors. Changes beyond so many files are read into memory.
_MOST_MAPPED_CHANGES = 100


class SavedCheckpoint:
    """What a save holds. ``description`` is what the front gave, and ``path`` is for its error messages."""

    description: Any
    metadata: dict[str, str]

    def __init__(self, stack: contextlib.ExitStack, folder: str, manifest: Manifest, since: str | None = None) -> None:
        self.path = os.path.join(folder, manifests.NAME)
        self._stack, self._folder, self._manifest = stack, folder, manifest
        self._files: dict[str, SavedFile] = {}
        with parsing(self.path):
            # The reader's own save, if the folder still has all the changes after it.
            self._since = since if self._follows(since) else None
            self._read_notes()

    def form(self, name: str, state: str = ROWS) -> tuple[DType, tuple[Any, ...]]:
        """Return the dtype and the whole shape of a table or a state of it. A keyed one's first length is None."""
        return self._head(name).summary.layout.forms[state]

    def is_sharded(self, name: str) -> bool:
        """Return whether each rank saved a part of a table."""
        return self._head(name).summary.layout.is_sharded

    def check_names(self, owner: str, saved: Iterable[str], wanted: Iterable[str]) -> None:
        """Raise a ValueError unless the save and ``owner`` have the same names."""
        saved, wanted = set(saved), set(wanted)
        if missing := sorted(wanted - saved):
            raise ValueError(f"{self.path}: {owner} has {', '.join(missing)}, which the checkpoint lacks")
        if extra := sorted(saved - wanted):
            raise ValueError(f"{self.path}: the checkpoint has {', '.join(extra)}, which {owner} lacks")

    def _read_notes(self) -> None:
        record = self._newest(0).record
        self.description, self.metadata = record["description"], dict(record["metadata"].items())

    def _open(self, rank: int, save: str | None, kind: Kind) -> SavedFile:
        name = self._manifest.file_name(rank, save, kind)
        if name not in self._files:
            may_map = kind == "full" or len(self._files) < _MOST_MAPPED_CHANGES
            self._files[name] = SavedFile(self._stack, os.path.join(self._folder, name), may_map=may_map)
        return self._files[name]

    def _history(self, rank: int, since: str | None) -> Iterator[SavedFile]:
        """Yield a rank's files, newest first: those after the save ``since``, or for None down to the full save."""
        save, end = self._manifest.last, since or self._manifest.full
        while number_of(save) > number_of(end):
            file = self._open(rank, save, "changes")
            yield file
            save = file.parent(save)
        if save != end:
            raise ValueError(f"{self.path}: the saves do not lead back to {end}")
        if since is None:
            yield self._open(rank, save, "full")

    def _newest(self, rank: int) -> SavedFile:
        return next(self._history(rank, None if self._since == self._manifest.last else self._since))

    def _head(self, name: str) -> Part:
        return self._newest(0).part(name)

    def _follows(self, since: str | None) -> bool:
        manifest = self._manifest
        if since is None or manifest.version_1 is not None or number_of(since) < manifest.first - 1:
            return False
        save = manifest.last
        while number_of(save) > number_of(since):
            save = self._open(0, save, "changes").parent(save)
        return save == since

    def _chain(self, name: str, rank: int, since: str | None) -> Chain:
        """Return the parts after ``since``, from the last whole one if there is one. For None there must be."""
        chain: Chain = []
        # A rank without rows may have saved no optimizer state.
        if rank > 0 and name not in self._newest(rank).names:
            return chain
        for file in self._history(rank, since):
            part = file.part(name)
            if chain:
                newer = chain[-1].summary
                part.require((part.summary.layout, part.summary.block) == (newer.layout, newer.block), "form changes")
            chain.append(part)
            if part.summary.is_whole:
                break
        if since is None:
            chain[-1].require(chain[-1].summary.is_whole, "changes follow no whole table")
        return chain[::-1]

    def _check_everything(self) -> None:
        files = [file for rank in range(self._manifest.ranks) for file in self._history(rank, self._since)]
        for file in files:
            file.check_all()
