"""Tables whose rows are spread over the ranks of a `torch.distributed` process group."""

from ._checkpoints import load_sharded, save_sharded
from ._ddp import exclude_sharded_from_ddp
from ._layers import ShardedEmbedding, ShardedEmbeddingBag

__all__ = ["ShardedEmbedding", "ShardedEmbeddingBag", "exclude_sharded_from_ddp", "load_sharded", "save_sharded"]
