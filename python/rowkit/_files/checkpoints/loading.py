"""Matches a save with the tables to load, and reads and checks all of it before any of them is written."""

import contextlib
import mmap
from collections.abc import Callable, Container, Hashable, Sequence
from typing import NamedTuple

from ... import _core
from . import keyed, plain
from .manifest import Manifest
from .parts import Part, parsing, tensor_name
from .ranks import Ranks
from .saved import SavedCheckpoint
from .tables import ROWS, CheckpointTable
from .version_1 import SavedVersion1

# Python's own objects are small, but it takes the memory for them 1 MiB at a time.
_SPARE_BYTES = 4 << 20


class CheckpointPlan(NamedTuple):
    """Where a save is to go. ``tables`` pairs saved names with what to load them into, converting if dtypes differ.

    ``finish`` runs once they are loaded. ``owner`` is what error messages call the one who holds them.
    """

    tables: Sequence[tuple[str, CheckpointTable]]
    finish: Callable[[], None]
    owner: str


class Load:
    """A load that has all its memory, and nothing left to refuse. Its files stay readable until ``stack`` closes.

    ``since`` is the save that the tables were last given. Those whose name and version are ``intact`` still hold it.
    """

    def __init__(
        self,
        stack: contextlib.ExitStack,
        folder: str,
        manifest: Manifest,
        ranks: Ranks,
        match: Callable[[SavedCheckpoint], CheckpointPlan],
        since: str | None,
        intact: Container[tuple[str, Hashable]],
    ) -> None:
        self._manifest, self._ranks = manifest, ranks
        version = SavedCheckpoint if manifest.version_1 is None else SavedVersion1
        self.saved = saved = version(stack, folder, manifest, since)
        with parsing(saved.path):
            self.plan = match(saved)
            for name, table in self.plan.tables:
                self._check_fit(saved._head(name), table)
            is_continued = manifest.version_1 is None and manifest.ranks == ranks.size
            self._own_file = saved._newest(ranks.rank) if is_continued else None
            # Several ranks would each read everything, so they check only what they load.
            if ranks.size == 1:
                saved._check_everything()
            self._reservations: list[Callable[[], None]] = []
            self._writes: object = _core.new_load()
            for name, table in self.plan.tables:
                self._prepare(name, table, saved._since if (name, table._version_reader()()) in intact else None)
        for reserve in self._reservations:
            reserve()
        self._spare = stack.enter_context(_take_spare_memory())

    def _check_fit(self, head: Part, table: CheckpointTable) -> None:
        saved, own, owner = head.summary.layout, table._layout, self.plan.owner
        subject = f"{self.saved.path}: {head.name}"
        if (head.summary.options is not None) != table._is_keyed:
            raise ValueError(f"{subject} is keyed in only one of the checkpoint and {owner}")
        for member, form in own.forms.items():
            if member not in saved.forms:
                raise ValueError(f"{subject} was saved without the optimizer state {member!r}")
            if (shape := saved.forms[member].shape) != form.shape:
                cause = "" if saved.is_sharded == own.is_sharded else "; it is sharded in only one of them"
                raise ValueError(
                    f"{tensor_name(subject, member)} has shape {shape}, and {owner}'s has {form.shape}{cause}"
                )
        for option in ("std", "seed") if table._is_keyed else ():
            was, now = getattr(head.summary.options, option), table._members[ROWS].options[option]
            if was != now:
                raise ValueError(
                    f"{subject} has {option}={was}, and {owner}'s has {option}={now}, so their initial rows differ"
                )

    def _is_own(self, name: str, table: CheckpointTable) -> bool:
        """Whether one rank's files have just the rows of the table."""
        is_sharded = self.saved.is_sharded(name)
        return is_sharded == table._is_sharded and (not is_sharded or self._manifest.ranks == self._ranks.size)

    def _prepare(self, name: str, table: CheckpointTable, since: str | None) -> None:
        saved, is_own = self.saved, self._is_own(name, table)
        sources = [0] if not saved.is_sharded(name) else [self._ranks.rank] if is_own else range(self._manifest.ranks)
        chains = [saved._chain(name, rank, since) for rank in sources]
        if since == self._manifest.last:
            return
        kind = keyed if table._is_keyed else plain
        try:
            kind.check_writable(table)
        except ValueError as error:
            raise ValueError(f"cannot load into {name}: {error}") from None
        if not table._is_keyed:
            plain.prepare(self._writes, table, chains, saved._head(name))
            return
        # One rank's whole part does not say which of its keys have gone.
        if len({chain[0].summary.is_whole for chain in chains}) > 1:
            chains = [saved._chain(name, rank, None) for rank in sources]
        self._reservations.append(keyed.prepare(self._writes, table, chains, saved._head(name), is_own))

    def run(self, track: bool) -> dict[str, object]:
        """Write the tables in one call that takes no memory, finish the plan, and return the trackers if asked to."""
        _core.run_load(self._writes)
        self._writes = None
        try:
            trackers = self._track() if track else {}
        except MemoryError:
            # The next save is then a whole one.
            trackers = {}
        self._spare.close()
        self.plan.finish()
        return trackers

    def _track(self) -> dict[str, object]:
        """Return a tracker for each table that this rank's next save could add changes to."""
        if self._own_file is None:
            return {}
        trackers: dict[str, object] = {}
        for name, table in self.plan.tables:
            if name not in self._own_file.names or not self._is_own(name, table):
                continue
            summary = self._own_file.part(name).summary
            if summary.layout == table._layout and (table._is_keyed or summary.block == table._own_rows):
                trackers[name] = (keyed if table._is_keyed else plain).track(table)
        return trackers


def _take_spare_memory() -> mmap.mmap:
    """Return memory to give back just before a plan is finished, so that the interpreter has some for that."""
    try:
        return mmap.mmap(-1, _SPARE_BYTES, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"out of memory: cannot allocate {_SPARE_BYTES} bytes") from error
