"""TorchRec's collections whose backward pass applies the optimizer, in FBGEMM's kernels. Their checks of ids are off.

A `KeyedJaggedTensor` caches what is derived from it, so each call makes a new one, as each batch of a real loop is new.
It is given all that a data loader could work out beforehand.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.modules.mc_modules import LFU_EvictionPolicy, ManagedCollisionCollection, MCHManagedCollisionModule
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from bench import data
from bench.case import Batch, Call, Function, Spelling, bind
from bench.data import Array
from bench.outside import TORCHREC

KERNEL_OPTIONS = {"stochastic_rounding": False, "bounds_check_mode": BoundsCheckMode.NONE}


def configure(threads: int) -> None:
    torch.set_num_threads(threads)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def tables_step(rate: float, eps: float, starts: Sequence[Array], upstream: Array) -> list[Spelling]:
    names, batch_size = [f"t{place}" for place in range(len(starts))], len(upstream)
    layout = {
        "lengths": torch.ones(len(names) * batch_size, dtype=torch.int32),
        "offsets": torch.arange(len(names) * batch_size + 1, dtype=torch.int32),
        "stride": batch_size,
        "length_per_key": [batch_size] * len(names),
        "offset_per_key": [place * batch_size for place in range(len(names) + 1)],
    }

    def bind_step(make_collection: Function, batches: Sequence[Batch]) -> list[Call]:
        configs = [
            torchrec.EmbeddingBagConfig(*start.shape, name=name, feature_names=[name])
            for name, start in zip(names, starts, strict=True)
        ]
        collection, tables = make_collection(configs, {"lr": rate, "eps": eps})
        for table, start in zip(tables, starts, strict=True):
            table.copy_(torch.from_numpy(start))
        gradient = torch.from_numpy(upstream)

        def train(ids: Any) -> tuple[Any, Any]:
            rows = collection(torchrec.KeyedJaggedTensor(names, ids, **layout)).values()
            rows.backward(gradient)
            return rows.detach(), tables

        return bind(train, torch.from_numpy, [(data.copy(np.concatenate(ids, dtype=np.int32)),) for ids in batches])

    makers = {"fused collection": _fused, "fused, model parallel": _model_parallel}
    return [Spelling(TORCHREC, name, partial(bind_step, make)) for name, make in makers.items()]


def managed_step(rate: float, eps: float, keys: Array, start: Array, upstream: Array) -> list[Spelling]:
    """Managed collisions before a fused collection. Here they only map keys, and gather nothing for eviction."""

    def bind_step(batches: Sequence[Batch]) -> list[Call]:
        # The last row is for the keys that it does not know.
        config = torchrec.EmbeddingBagConfig(len(start) + 1, start.shape[1], name="t", feature_names=["t"])
        collection, (table,) = _fused([config], {"lr": rate, "eps": eps})
        table[:-1] = torch.from_numpy(start)
        module = MCHManagedCollisionModule(len(table), torch.device("cpu"), LFU_EvictionPolicy(), eviction_interval=1)
        module._mch_sorted_raw_ids[:-1], module._mch_remapped_ids_mapping[:-1] = torch.from_numpy(keys).sort()
        remap = ManagedCollisionCollection({"t": module}, [config]).eval()
        gradient, (num_bags, length) = torch.from_numpy(upstream), batches[0][1].shape
        layout = {"lengths": torch.full((num_bags,), length), "offsets": torch.arange(num_bags + 1) * length}

        def train(_: Any, batch_keys: Any) -> Any:
            sums = collection(remap(torchrec.KeyedJaggedTensor(["t"], batch_keys.flatten(), **layout))).values()
            sums.backward(gradient)
            return sums.detach()

        return bind(train, torch.from_numpy, batches)

    return [Spelling(TORCHREC, "managed collisions", bind_step)]


def _fused(configs: Sequence[Any], options: dict[str, float]) -> tuple[Any, list[Any]]:
    collection = FusedEmbeddingBagCollection(configs, torch.optim.Adagrad, options | KERNEL_OPTIONS)
    return collection, [collection.embedding_bags[config.name].weight.detach() for config in configs]


def _model_parallel(configs: Sequence[Any], options: dict[str, float]) -> tuple[Any, list[Any]]:
    """The usual way to the fused kernels, here on one rank."""
    plain = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    apply_optimizer_in_backward(torch.optim.Adagrad, plain.parameters(), options)
    sharder = EmbeddingBagCollectionSharder(fused_params=KERNEL_OPTIONS)
    places = {config.name: table_wise(rank=0, compute_kernel="fused") for config in configs}
    plan = construct_module_sharding_plan(plain, places, sharder, local_size=1, world_size=1, device_type="cpu")
    collection = DistributedModelParallel(
        plain, device=torch.device("cpu"), plan=ShardingPlan({"": plan}), sharders=[sharder], init_data_parallel=False
    ).module
    return collection, [collection.embedding_bags[config.name].weight.detach() for config in configs]
