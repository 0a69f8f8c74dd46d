"""The group of processes, which has one member."""

import os

from .. import _checks
from .._parallel import needs_processes

__all__ = ["GlobalComm", "get_group_size", "get_local_rank", "get_local_rank_size", "get_rank", "init", "release"]

_BACKENDS = ("hccl", "nccl", "mccl")
# What msrun, mpirun and Ascend's launch scripts set, each with the value that it has for a single process.
_LAUNCHER_VARIABLES = {"MS_WORKER_NUM": "1", "OMPI_COMM_WORLD_SIZE": "1", "RANK_SIZE": "1", "RANK_ID": "0"}


class GlobalComm:
    """The name of the group of all processes, and whether ``init`` has been called."""

    WORLD_COMM_GROUP = "hccl_world_group"
    INITED = False


def _check_alone(owner: str, group: object = GlobalComm.WORLD_COMM_GROUP) -> None:
    """Refuse to answer for one process if a launcher has started several, which would each train on their own."""
    if not isinstance(group, str):
        raise TypeError(f"{owner}: group must be a string, not {type(group).__name__}")
    _checks.choice(owner, "group", group, tuple(f"{backend}_world_group" for backend in _BACKENDS))
    for name, alone in _LAUNCHER_VARIABLES.items():
        if (value := os.environ.get(name) or alone) != alone:
            raise needs_processes(f"{owner} with {name}={value} in the environment")


def init(backend_name: str | None = None) -> None:
    """Join the group. It is a ``NotImplementedError`` if a launcher has started other processes too."""
    if not isinstance(backend_name, str | None):
        raise TypeError(f"init: backend_name must be a string, not {type(backend_name).__name__}")
    if backend_name is not None:
        _checks.choice("init", "backend_name", backend_name, _BACKENDS)
    _check_alone("init")
    GlobalComm.INITED = True


def release() -> None:
    """Leave the group."""
    GlobalComm.INITED = False


def get_rank(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """Return 0."""
    _check_alone("get_rank", group)
    return 0


def get_group_size(group: str = GlobalComm.WORLD_COMM_GROUP) -> int:
    """Return 1."""
    _check_alone("get_group_size", group)
    return 1


get_local_rank = get_rank
get_local_rank_size = get_group_size
