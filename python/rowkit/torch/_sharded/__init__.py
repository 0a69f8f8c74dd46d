"""Tables whose rows are spread over the ranks of a `torch.distributed` process group."""

from ._ddp import exclude_sharded_from_ddp
from ._features import fail_sharded, look_up_sharded
from ._layers import ShardedEmbedding, ShardedEmbeddingBag
from ._table import ShardedTable

__all__ = [
    "ShardedEmbedding",
    "ShardedEmbeddingBag",
    "ShardedTable",
    "exclude_sharded_from_ddp",
    "fail_sharded",
    "look_up_sharded",
]
