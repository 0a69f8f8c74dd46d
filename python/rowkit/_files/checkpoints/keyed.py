"""Keyed tables. Only rowkit can write to one, so the table itself notes what has changed since a mark."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import _core, _dtypes
from ..._interchange import asarray
from ..._keyed import VECTORS, KeyedTable, read_contents
from ..._tensors import Tensor
from ..header import KeyedOptions
from ..writing import Source
from .parts import GONE_KEYS, NewPart, Part, Summary, ascends, vector_source
from .saved import Chain
from .tables import ROWS, CheckpointTable, Form, Integers

# For each vector, the keys that it has an element for.
_KEYS_OF = {name: "waiting_keys" if name.startswith("waiting_") else "keys" for name in VECTORS} | {
    GONE_KEYS: GONE_KEYS
}
# The library takes larger ages and counts of steps than these, so that their sums over a chain fit too.
_MOST_STEPS = 2**48


class Tracker(NamedTuple):
    members: Mapping[str, KeyedTable]
    is_sharded: bool
    mark: object


def track(table: CheckpointTable) -> Tracker:
    return Tracker(table._members, table._is_sharded, _core.mark_keyed(table._members[ROWS]))


def _is_of(tracker: Tracker, table: CheckpointTable) -> bool:
    old, new = ({name: id(member) for name, member in each.items()} for each in (tracker.members, table._members))
    return old == new and tracker.is_sharded == table._is_sharded


def _owned(table: CheckpointTable, vectors: Mapping[str, Integers]) -> dict[str, Any]:
    """Return, for each vector, the index of its elements whose keys belong on this rank."""
    if table.owns is None:
        return dict.fromkeys(vectors, slice(None))
    masks = {name: table.owns(asarray(vectors[name])).numpy() for name in vectors if _KEYS_OF[name] == name}
    return {name: masks[_KEYS_OF[name]] for name in vectors}


def _new_part(summary: Summary, vectors: Mapping[str, Integers], read: Callable[[str, slice], Tensor]) -> NewPart:
    """``read`` gives a member's rows for a slice of the keys."""
    count = len(vectors["keys"])

    def pieces(member: str, form: Form) -> Iterator[memoryview]:
        return (memoryview(_core.to_bytes(read(member, rows))) for rows in form.chunks(0, count))

    members = {name: Source(form.entry(count), pieces(name, form)) for name, form in summary.layout.forms.items()}
    return NewPart(summary, members | {name: vector_source(vector) for name, vector in vectors.items()})


class Capture:
    """A table on its way into one file: what has changed since ``tracker``, or all of it."""

    def __init__(self, table: CheckpointTable, tracker: object) -> None:
        self._table, self._next = table, track(table)
        rows = table._members[ROWS]
        changes = (
            _core.export_changes(tracker.mark) if isinstance(tracker, Tracker) and _is_of(tracker, table) else None
        )
        self.is_whole = changes is None
        if changes is None:
            self._steps, found = 0, read_contents(rows)[0]
        else:
            self._steps, found = changes[0], dict(zip((*VECTORS, GONE_KEYS), changes[1], strict=True))
        vectors = {name: vector.numpy() for name, vector in found.items()}
        # No lookup reaches a key that was put on another's rank, and it must not replace that rank's in a load.
        self._vectors = {name: vectors[name][own] for name, own in _owned(table, vectors).items()}
        self.whole_bytes = len(rows) * (table._layout.row_bytes + 16) + _core.count_waiting(rows) * 24

    def part(self) -> NewPart:
        members, keys = self._table._members, self._vectors["keys"]
        options = KeyedOptions(**{name: members[ROWS].options[name] for name in KeyedOptions._fields})
        summary = Summary(self._table._layout, self.is_whole, steps=self._steps, options=options)
        return _new_part(summary, self._vectors, lambda name, rows: _core.embedding_lookup(members[name], keys[rows]))

    def is_current(self) -> bool:
        """Every write to a keyed table is counted."""
        return True

    def advance(self) -> Tracker:
        return self._next


# ---- Loading and merging ----


def _are_among(keys: Integers, ascending: Integers) -> Any:
    return np.searchsorted(ascending, keys, "left") != np.searchsorted(ascending, keys, "right")


def _check_vectors(part: Part) -> None:
    """Refuse what the table would refuse, with the name of the file."""
    vectors, steps = part.vectors, part.summary.steps
    for name, vector in vectors.items():
        if _KEYS_OF[name] == name:
            part.require(ascends(vector), f"{name} do not ascend")
            continue
        least, most = (1, 2**31 - 1) if name == "waiting_counts" else (0, _MOST_STEPS)
        is_within = len(vector) == 0 or (vector.min() >= least and vector.max() <= most)
        part.require(len(vector) == len(vectors[_KEYS_OF[name]]) and is_within, f"{name} do not fit its keys")
    keys, waiting = vectors["keys"], vectors["waiting_keys"]
    part.require(len(keys) == part.num_rows, "keys do not fit its rows")
    part.require(not _are_among(waiting, keys).any(), "stored keys also wait")
    part.require(type(steps) is int and 0 <= steps <= _MOST_STEPS, "steps are out of range")


class _Share(NamedTuple):
    """A part's keys that are to be loaded. ``picks`` has the places of their rows, unless those are all the part's."""

    part: Part
    vectors: dict[str, Integers]
    picks: Integers | None


def _share_of(table: CheckpointTable, part: Part, is_own: bool) -> _Share:
    vectors = {GONE_KEYS: np.zeros(0, np.int64), **part.vectors}
    if is_own or table.owns is None:
        return _Share(part, vectors, None)
    own = _owned(table, vectors)
    return _Share(part, {name: vectors[name][own[name]] for name in own}, np.flatnonzero(own["keys"]))


def _set_flags(flags: Any, places: Integers, value: bool) -> int:
    """Return how many of them it changes."""
    num_changed = int(np.count_nonzero(flags[places] != value))
    flags[places] = value
    return num_changed


def _count_most_keys(rows: KeyedTable, chains: list[list[_Share]]) -> int:
    """Return the most keys that the table stores after any of the parts. Each key is in only one of the chains."""
    is_whole = chains[0][0].part.summary.is_whole
    most = count = 0 if is_whole else len(rows)
    for chain in chains:
        changes = [share.vectors for share in chain]
        first_keys = changes.pop(0)["keys"] if is_whole else np.zeros(0, np.int64)
        count += len(first_keys)
        most = max(most, count)
        if not changes:
            continue
        named = [each[name] for each in changes for name in ("keys", GONE_KEYS, "waiting_keys")]
        keys, places = (each.numpy() for each in _core.unique(np.concatenate(named), return_inverse=True))
        are_stored = _are_among(keys, first_keys) if is_whole else rows.contains(keys).to("cpu").numpy()
        pieces = np.split(places, np.cumsum([len(each) for each in named[:-1]]))
        for written, gone, waiting in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
            count -= _set_flags(are_stored, gone, False) + _set_flags(are_stored, waiting, False)
            count += _set_flags(are_stored, written, True)
            most = max(most, count)
    return most


def _add_chains(load: object, table: CheckpointTable, chains: list[list[_Share]]) -> None:
    """The first write takes all the steps of a chain, so each part's keys are older by the steps that follow it."""
    members = table._members
    is_whole, steps = chains[0][0].part.summary.is_whole, sum(share.part.summary.steps for share in chains[0])
    for chain in chains:
        later_steps = sum(share.part.summary.steps for share in chain)
        for part, vectors, picks in chain:
            later_steps -= part.summary.steps
            aged = {name: vectors[name] + later_steps for name in ("ages", "waiting_ages") if later_steps}
            rows = tuple(map(part.member, members))
            _core.add_keys_to_load(load, tuple(members.values()), rows, picks, is_whole, steps, **vectors | aged)
            is_whole, steps = False, 0


def prepare(load: object, table: CheckpointTable, chains: list[Chain], head: Part, is_own: bool) -> Callable[[], None]:
    """Check the chains, and add them to the load. ``is_own``: one has just the table's keys.

    Return the function that takes the memory or the disk for the table's rows and states.
    """
    for part in (part for chain in chains for part in chain):
        part.require(part.summary.layout == head.summary.layout, "form differs between the ranks")
        _check_vectors(part)
    rows, shares = table._members[ROWS], [[_share_of(table, part, is_own) for part in chain] for chain in chains]
    most_keys = _count_most_keys(rows, shares)
    _add_chains(load, table, shares)
    return functools.partial(_core.reserve_keyed, rows, most_keys)


def check_writable(table: CheckpointTable) -> None:
    if table._members[ROWS].read_only:
        raise ValueError("the keyed table is read-only, because it is mapped or quantised")


def _replay(table: KeyedTable, part: Part, rows: Tensor) -> None:
    if part.summary.is_whole:
        _core.import_keyed(table, rows=rows, **part.vectors)
    else:
        _core.apply_changes(table, part.summary.steps, rows=rows, **part.vectors)


def merge(chain: Chain) -> NewPart:
    """Return the whole part that a chain comes to. A table whose rows are places among the chain's rows finds it."""
    starts = np.cumsum([0, *(part.num_rows for part in chain)])
    table = KeyedTable(1, dtype=_dtypes.float64)
    for part, start in zip(chain, starts, strict=False):
        _check_vectors(part)
        _replay(table, part, asarray(np.arange(start, start + part.num_rows, dtype=np.float64)[:, None]))
    vectors = {name: vector.numpy() for name, vector in read_contents(table)[0].items()}
    places = _core.embedding_lookup(table, vectors["keys"]).numpy()[:, 0].astype(np.int64)
    summary = chain[-1].summary._replace(is_whole=True, steps=0)

    def read(member: str, rows: slice) -> Tensor:
        form, order = summary.layout.forms[member], np.argsort(places[rows])
        merged, ascending = _core.empty((len(order), *form.shape[1:]), form.dtype), places[rows][order]
        bounds = np.searchsorted(ascending, starts)
        for at in np.flatnonzero(np.diff(bounds)):
            some = slice(bounds[at], bounds[at + 1])
            found = _core.gather(chain[at].member(member), ascending[some] - starts[at])
            _core.scatter(merged, order[some], found, out=merged)
        return merged

    return _new_part(summary, vectors, read)
