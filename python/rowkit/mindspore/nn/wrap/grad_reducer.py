"""The sum of gradients over a group of one process."""

from collections.abc import Iterable, Sequence
from typing import Any

from ... import _checks
from ..._parallel import needs_processes
from ...common import Parameter
from ...communication import GlobalComm, get_group_size
from ..cell import Cell

__all__ = ["DistributedGradReducer"]


class DistributedGradReducer(Cell):
    """Gives the gradients as they are, which is both their sum and their mean. ``degree`` must be 1."""

    def __init__(
        self,
        parameters: Iterable[Parameter],
        mean: bool | None = None,
        degree: int | None = None,
        fusion_type: int = 1,
        group: str = GlobalComm.WORLD_COMM_GROUP,
    ) -> None:
        super().__init__(auto_prefix=False)
        size = get_group_size(group)
        if degree is not None and _checks.positive_integer("DistributedGradReducer", "degree", degree) != size:
            raise needs_processes(f"DistributedGradReducer with degree={degree}")

    def construct(self, grads: Sequence[Any]) -> tuple[Any, ...]:
        """Return the gradients."""
        return tuple(grads)
