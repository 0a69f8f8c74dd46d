"""Primitives that MindSpore keeps for its own tests."""

from ... import _checks
from ..._tensor import snapshot
from ...common import Tensor
from ..primitive import _WithoutAttributes

__all__ = ["GpuConvertToDynamicShape"]


class GpuConvertToDynamicShape(_WithoutAttributes):
    """The identity: every shape in a rowkit graph is dynamic already."""

    def __call__(self, input: Tensor) -> Tensor:
        _checks.tensors(self.name, input=input)
        result: Tensor = snapshot(input)
        return result
