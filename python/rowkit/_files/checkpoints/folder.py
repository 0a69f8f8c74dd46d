"""A folder of checkpoints, as one job sees it: what it last saved or loaded, and the order of writes that is safe."""

import contextlib
import errno
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from ..._atomic import PathLike, sync_folder
from ..._interrupts import deferring_interrupts
from ..._jit.guards import break_graph
from . import keyed, plain, saving
from . import manifest as manifests
from .loading import CheckpointPlan, Load
from .lock import FolderLock
from .manifest import Kind, Manifest, Sizes
from .parts import NewFile
from .ranks import Alone, MissingFileError, Ranks, gather_reading
from .saved import SavedCheckpoint
from .tables import CheckpointTable


class CheckpointFolder:
    """The folder behind a front's checkpoints. With ``ranks``, every method is collective.

    ``ranks`` has ``rank``, ``size``, ``all_gather(value)``, and ``together()``, a block that fails on all or on none.
    """

    def __init__(self, folder: PathLike, ranks: Ranks | None = None) -> None:
        self._path = os.path.abspath(os.fsdecode(folder))
        self._ranks: Ranks = ranks or Alone()
        self._lock: FolderLock | None = None
        self._turn, self._is_busy = threading.RLock(), False
        # The saves that this job may add to. There are two after a failure, which may have come after the commit.
        self._known: set[str | None] = set()
        # A save, and for each table what tells its changes since.
        self._tracked: tuple[str | None, dict[str, object]] = None, {}
        # The save that the tables were given, its metadata, and each table's name, version, and way to read that anew.
        self._loaded: str | None = None
        self._metadata: dict[str, str] = {}
        self._versions: list[tuple[str, Hashable, Callable[[], Hashable]]] = []

    @contextlib.contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        break_graph("it uses a checkpoint")
        with self._turn:
            if self._is_busy:
                raise RuntimeError("a checkpoint was used in the middle of its own call, as by a signal handler")
            try:
                self._is_busy = True
                yield
            finally:
                self._is_busy = False

    def _on_first_rank(self, read: Callable[[], Any]) -> Any:
        return gather_reading(self._ranks, read if self._ranks.rank == 0 else lambda: None)[0]

    def close(self) -> None:
        """Stop being the folder's writer, and free what finds the changes. This is not collective."""
        with self._one_at_a_time():
            self._unlock()
            self._tracked = None, {}

    # ---- Writing ----

    def _take_lock(self) -> None:
        if self._lock is None or not self._lock.holds(self._path):
            self._unlock()
            self._lock = FolderLock(self._path)

    def _unlock(self) -> None:
        if self._lock is not None:
            self._lock.release()
        self._lock = None

    def _read_before_saving(self, replace: bool) -> Manifest:
        if replace:
            with contextlib.suppress(ValueError, FileNotFoundError):
                manifests.tidy(self._path, old := manifests.read(self._path))
                return old
            return Manifest()
        old = manifests.read(self._path)
        if old.last is not None and old.last not in self._known:
            cause = "the folder has a save that this job has not restored; call restore() first, or use another folder"
            raise FileExistsError(errno.EEXIST, cause, self._path)
        if not os.path.exists(os.path.join(self._path, manifests.NAME)):
            manifests.write(self._path, old)
        manifests.tidy(self._path, old)
        return old

    def _begin_save(self, replace: bool) -> tuple[Manifest, Sizes | None, str]:
        self._take_lock()
        try:
            old = self._read_before_saving(replace)
        except BaseException:
            self._unlock()
            raise
        return old, None if replace else manifests.measure(self._path, old), manifests.new_id(old.last)

    def _commit(self, new: Manifest, kinds: Sequence[Kind], write: Callable[[], None], paths: Sequence[str]) -> None:
        """Have ``write`` make this rank's files, then replace the manifest, and then remove the files that it drops."""
        ranks = self._ranks
        try:
            gather_reading(ranks, write)
            with ranks.together():
                names = [new.file_name(rank, new.last, kind) for rank in range(new.ranks) for kind in kinds]
                if ranks.rank == 0 and not all(os.path.exists(os.path.join(self._path, name)) for name in names):
                    raise OSError(f"save: rank 0 does not see every rank's file; {self._path} must be shared")
        except BaseException:
            for path in paths:
                with contextlib.suppress(OSError):
                    os.unlink(path)
            raise
        with ranks.together():
            if ranks.rank == 0:
                try:
                    manifests.write(self._path, new)
                finally:
                    # After a failure, only the folder can say whether the manifest was replaced.
                    with contextlib.suppress(OSError, ValueError):
                        manifests.tidy(self._path, manifests.read(self._path))

    def save(
        self,
        tables: Mapping[str, CheckpointTable],
        description: Any,
        metadata: Mapping[str, str] | None = None,
        *,
        replace: bool = False,
    ) -> None:
        """Write what has changed in the tables. Rank 0 writes those that are not sharded, and the other arguments.

        ``description`` is anything that JSON can hold. With ``replace``, the save is whole, and takes the place of
        whatever the folder has, restored or not.
        """
        ranks = self._ranks
        with self._one_at_a_time():
            with ranks.together():
                notes = {"metadata": saving.check_metadata(metadata), "description": description}
                saving.check_tables(tables)
            saving.check_agreement(ranks, tables)
            with ranks.together():
                if not os.path.isdir(self._path):
                    os.makedirs(self._path, exist_ok=True)
                    with contextlib.suppress(PermissionError):
                        sync_folder(os.path.dirname(self._path))
            old, sizes, save_id = self._on_first_rank(functools.partial(self._begin_save, replace))
            own = {name: table for name, table in tables.items() if ranks.rank == 0 or table._is_sharded}
            trackers = self._tracked[1] if self._tracked[0] == old.last else {}
            save = saving.Save(self._path, ranks, old, sizes, save_id, own, trackers, notes if ranks.rank == 0 else {})
            self._known, self._loaded, self._versions = {old.last, save_id}, None, []
            self._commit(save.manifest, list(save.captures), save.write, [file.path for file in save.files])
            self._tracked = save_id, save.advance()
            self._known = {save_id}

    def compact(self) -> None:
        """Rewrite the folder as its newest save alone, from its files."""
        with self._one_at_a_time():
            was_writer = self._lock is not None
            try:
                old = self._on_first_rank(self._begin_compacting)
                if old.last is not None and old.first <= manifests.number_of(old.last):
                    self._merge(old)
            finally:
                if not was_writer:
                    self._unlock()

    def _begin_compacting(self) -> Manifest:
        if not os.path.isdir(self._path):
            return Manifest()
        self._take_lock()
        manifests.tidy(self._path, old := manifests.read(self._path))
        return old

    def _merge(self, old: Manifest) -> None:
        new = old._replace(full=old.last, first=manifests.number_of(old.last) + 1)
        # The ranks that saved may be more or fewer than these.
        shares = range(self._ranks.rank, old.ranks, self._ranks.size) if old.full != old.last else ()
        paths = {rank: os.path.join(self._path, new.file_name(rank, new.last, "full")) for rank in shares}

        def write() -> None:
            for rank, path in paths.items():
                with contextlib.ExitStack() as stack:
                    _merged_file(SavedCheckpoint(stack, self._path, old), rank, path).write()

        self._commit(new, ["full"], write, list(paths.values()))

    # ---- Reading ----

    def load(
        self, match: Callable[[SavedCheckpoint], CheckpointPlan], *, only_new: bool = False, track: bool = False
    ) -> dict[str, str] | None:
        """Load the newest save into the tables that ``match`` names, and return its metadata, or None if there is none.

        ``match`` must change nothing, and may be called again if the writer removes a file meanwhile. With
        ``only_new``, a table whose version is as the last load left it gets only the later saves. With ``track``, the
        next save writes only what has changed since.
        """
        with self._one_at_a_time():
            read_manifest = functools.partial(self._on_first_rank, functools.partial(manifests.read, self._path))
            manifest = read_manifest()
            since = self._loaded if only_new else None
            intact = [(name, version) for name, version, read in self._versions if read() == version]
            while manifest.last is not None:
                if all(self._ranks.all_gather(manifest.last == since and len(intact) == len(self._versions))):
                    return dict(self._metadata)
                with contextlib.ExitStack() as stack:
                    prepare = functools.partial(Load, stack, self._path, manifest, self._ranks, match, since, {*intact})
                    try:
                        load = self._prepare_together(prepare)
                    except MissingFileError:
                        tried, manifest = manifest, read_manifest()
                        if manifest == tried:
                            raise
                        continue
                    self._run(load, manifest, track)
                return dict(self._metadata)
            return None

    def _prepare_together(self, prepare: Callable[[], Load]) -> Load:
        prepared: list[Load] = []
        gather_reading(self._ranks, lambda: prepared.append(prepare()))
        return prepared[0]

    def _run(self, load: Load, manifest: Manifest, track: bool) -> None:
        with self._ranks.together(), deferring_interrupts():
            # No lack of memory stops it now. A device, a disk or a hook still can, and what they leave is not saved.
            self._known, self._tracked, self._loaded, self._versions = set(), (None, {}), None, []
            trackers = load.run(track)
        readers = [(name, table._version_reader()) for name, table in load.plan.tables]
        self._versions = [(name, read(), read) for name, read in readers]
        self._metadata, self._tracked = load.saved.metadata, (manifest.last, trackers)
        self._known, self._loaded = {manifest.last}, manifest.last


def _merged_file(saved: SavedCheckpoint, rank: int, path: str) -> NewFile:
    newest = saved._newest(rank)
    chains = {name: saved._chain(name, rank, None) for name in newest.names}
    parts = {name: (keyed if chain[0].summary.options else plain).merge(chain) for name, chain in chains.items()}
    return NewFile(path, parts, {key: value for key, value in newest.record.items() if key not in ("file", "tables")})
