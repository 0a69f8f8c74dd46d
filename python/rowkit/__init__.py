"""Every deep-learning operation that takes an index: gathers, embeddings, index-adds and sparse training.

>>> table = rk.Parameter([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])
>>> loss, grad = rk.value_and_grad(lambda ids: rk.embedding_lookup(table, ids).sum(), table)([2, 2])
>>> rk.optim.SGD(table, lr=0.5).step(grad)
>>> table.tolist()
[[0.0, 1.0], [2.0, 3.0], [3.0, 4.0]]
"""

import typing as _typing

from . import _core, _dtypes
from . import optim as optim
from ._core import *  # noqa: F403
from ._dtypes import DType as DType
from ._dtypes import bfloat16 as bfloat16
from ._dtypes import float16 as float16
from ._dtypes import float32 as float32
from ._dtypes import float64 as float64
from ._dtypes import int8 as int8
from ._dtypes import int16 as int16
from ._dtypes import int32 as int32
from ._dtypes import int64 as int64
from ._dtypes import uint8 as uint8
from ._dtypes import uint16 as uint16
from ._dtypes import uint32 as uint32
from ._dtypes import uint64 as uint64
from ._edges import Edges as Edges
from ._files import load as load
from ._files import load_metadata as load_metadata
from ._files import save as save
from ._files.checkpoints import Checkpoints as Checkpoints
from ._gradients import value_and_grad as value_and_grad
from ._gradients import vjp as vjp
from ._hashing import hash_keys as hash_keys
from ._interchange import asarray as asarray
from ._interchange import from_dlpack as from_dlpack
from ._jit import jit as jit
from ._keyed import KeyedTable as KeyedTable
from ._quantized import QuantizedTable as QuantizedTable
from ._quantized import quantize as quantize
from ._runtime import info as info
from ._runtime import stream as stream
from ._tensors import Parameter as Parameter
from ._tensors import RowTensor as RowTensor
from ._tensors import Tensor as Tensor

bool = _dtypes.bool_
__version__ = _core.version

# mypy reads only an __all__ that is spelled out. Without one, it goes by the imports above.
if not _typing.TYPE_CHECKING:
    __all__ = sorted(name for name in globals() if not name.startswith("_"))
