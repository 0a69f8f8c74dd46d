"""``Checkpoints``: a folder of saves of rowkit's own tensors, tables and optimizers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from ..._atomic import PathLike
from ..._groups import Variable
from ..._keyed import KeyedTable, table_of
from ..._optimizer import Optimizer
from ..._tensors import Tensor
from ..reading import naming
from .folder import CheckpointFolder
from .loading import CheckpointPlan
from .saved import SavedCheckpoint
from .saving import check_tables
from .tables import CheckpointTable


class Checkpoints:
    """A folder of incremental saves of ``tensors``, a dict of Tensors and KeyedTables, and of their optimizer.

    ``optimizer`` may be a list. Wherever a save stops, the folder holds it or the one before. The first save makes this
    object the folder's only writer, until it is closed or collected. Any number of others may read meanwhile.

    >>> import tempfile
    >>> table, served = rk.zeros((1000, 8)), rk.ones((1000, 8))
    >>> with tempfile.TemporaryDirectory() as folder, rk.Checkpoints(folder, {"table": table}) as checkpoints:
    ...     checkpoints.save({"step": "0"})
    ...     table[7] = 5.0
    ...     checkpoints.save({"step": "1"})  # writes one row
    ...     rk.Checkpoints(folder, {"table": served}).refresh(), served.sum().item()
    ({'step': '1'}, 40.0)
    """

    __module__ = "rowkit"

    def __init__(
        self,
        folder: PathLike,
        tensors: Mapping[str, Variable],
        optimizer: Optimizer | Sequence[Optimizer] | None = None,
    ) -> None:
        _check_tensors(tensors)
        self._optimizers = [] if optimizer is None else [*optimizer] if isinstance(optimizer, Sequence) else [optimizer]
        names = {id(tensor): name for name, tensor in tensors.items()}
        states: dict[str, dict[str, Variable]] = {name: {} for name in tensors if table_of(tensors[name]) is None}
        for name, tensor in tensors.items():
            if name not in states:
                if id(table_of(tensor)) not in names:
                    raise ValueError(f"Checkpoints: tensors[{name!r}] is the state of a table that is not in tensors")
                states[names[id(table_of(tensor))]][f"own.{name}"] = tensor
        self._params = [_names_of_params(each, names) for each in self._optimizers]
        for place, (each, params) in enumerate(zip(self._optimizers, self._params, strict=True)):
            for key, variables in each._states.items():
                for name, state in zip(params, variables, strict=True):
                    states[name][f"{place}.{key}"] = state
        self._tables = {name: CheckpointTable(tensors[name], states[name]) for name in states}
        with naming("Checkpoints"):
            check_tables(self._tables)
        self._folder = CheckpointFolder(folder)

    def save(self, metadata: Mapping[str, str] | None = None) -> None:
        """Write the rows that have changed since the last save or restore, and the keys that went.

        It is an OSError if the folder has another writer, or a save that this object has not restored, and a
        RuntimeError if another thread changes a tensor meanwhile.
        """
        optimizers = [
            {"params": params, "settings": each._settings()}
            for each, params in zip(self._optimizers, self._params, strict=True)
        ]
        self._folder.save(self._tables, {"tensors": list(self._tables), "optimizers": optimizers}, metadata)

    def restore(self) -> dict[str, str] | None:
        """Load the newest save in place, and return its metadata, or None if nothing has been saved.

        A folder that is damaged or does not fit is a ValueError, and nothing has then been loaded.
        """
        return self._folder.load(self._match, track=True)

    def refresh(self) -> dict[str, str] | None:
        """As ``restore``, for a reader: it loads only the saves that are new to it, while the writer may go on."""
        return self._folder.load(self._match, only_new=True)

    def compact(self) -> None:
        """Rewrite the folder as its newest save alone. What has changed since that save is left for the next."""
        self._folder.compact()

    def close(self) -> None:
        """Let another writer have the folder. The end of a ``with`` block does this too."""
        self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _match(self, saved: SavedCheckpoint) -> CheckpointPlan:
        if "tensors" not in saved.description:
            raise ValueError(f"{saved.path}: it holds a module, which rowkit.torch.Checkpoints loads")
        saved.check_names("tensors", saved.description["tensors"], self._tables)
        entries = saved.description["optimizers"] if self._optimizers else []
        if len(entries) != len(self._optimizers):
            raise ValueError(
                f"{saved.path}: the number of saved optimizers is {len(entries)}, not {len(self._optimizers)}"
            )
        steps: list[Callable[[], None]] = []
        for each, params, entry in zip(self._optimizers, self._params, entries, strict=True):
            saved.check_names("the optimizer", entry["params"], params)
            with naming(saved.path):
                steps.append(each._prepare_settings(entry["settings"]))
        for name, table in self._tables.items():
            if (dtype := saved.form(name)[0]) is not table.rows.dtype:
                raise ValueError(f"{saved.path}: {name} is {dtype}, and the program's is {table.rows.dtype}")

        def finish() -> None:
            for step in steps:
                step()

        return CheckpointPlan(list(self._tables.items()), finish, "the program")


def _check_tensors(tensors: object) -> None:
    if not isinstance(tensors, Mapping):
        raise TypeError(f"Checkpoints: tensors must be a dict, not {type(tensors).__name__}")
    seen: dict[int, str] = {}
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise TypeError(f"Checkpoints: the keys of tensors must be strings, not {name!r}")
        if not isinstance(tensor, Tensor | KeyedTable):
            raise TypeError(
                f"Checkpoints: tensors[{name!r}] must be a Tensor or a KeyedTable, not {type(tensor).__name__}; "
                "asarray gives a Tensor over an array's memory"
            )
        if (first := seen.setdefault(id(tensor), name)) != name:
            raise ValueError(f"Checkpoints: tensors[{first!r}] and tensors[{name!r}] are the same; list it once")


def _names_of_params(optimizer: object, names: Mapping[int, str]) -> list[str]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"Checkpoints: optimizer must be one of rowkit.optim's, not {type(optimizer).__name__}")
    for own_name, param in zip(optimizer._params.names(), optimizer._params.tensors, strict=True):
        if id(param) not in names:
            raise ValueError(f"Checkpoints: the optimizer's parameter {own_name!r} is not in tensors")
    return [names[id(param)] for param in optimizer._params.tensors]
