"""rowkit for PyTorch: layers, optimizers and ops that work on torch tensors in place.

>>> import torch
>>> from rowkit.torch import convert, optim
>>> model = convert(torch.nn.Embedding.from_pretrained(torch.ones(3, 2), freeze=False, sparse=True))
>>> optimizer = optim.SGD(model.parameters(), lr=0.25)
>>> model(torch.tensor([2, 2])).sum().backward()
>>> optimizer.step()
>>> model.weight.tolist()
[[1.0, 1.0], [1.0, 1.0], [0.5, 0.5]]
"""

try:
    import torch as _torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("rowkit.torch needs PyTorch: pip install 'rowkit[torch]'", name="torch") from None

# Older releases can crash in the layers. A nightly build counts as the release that it leads to.
if [int(part) for part in _torch.__version__.split(".")[:2]] < [2, 11]:
    raise ImportError(f"rowkit.torch needs PyTorch 2.11 or later, not {_torch.__version__}: pip install -U torch")

from . import ops, optim
from ._checkpoints import Checkpoints, load_sharded, save_sharded
from ._clipping import clip_grad_norm_
from ._collection import EmbeddingCollection
from ._edges import Edges
from ._keyed_layers import KeyedEmbedding, KeyedEmbeddingBag
from ._layers import Embedding, EmbeddingBag, convert, revert
from ._serving import load, quantize, save
from ._sharded import ShardedEmbedding, ShardedEmbeddingBag, exclude_sharded_from_ddp

__all__ = [
    "Checkpoints", "Edges", "Embedding", "EmbeddingBag", "EmbeddingCollection", "KeyedEmbedding", "KeyedEmbeddingBag",
    "ShardedEmbedding", "ShardedEmbeddingBag", "clip_grad_norm_", "convert", "exclude_sharded_from_ddp", "load",
    "load_sharded", "ops", "optim", "quantize", "revert", "save", "save_sharded",
]  # fmt: skip
