"""FBGEMM's table-batched bags, whose backward pass applies the optimizer. Its checks of ids are off.

FBGEMM takes every table's ids in one array. A data loader could join them, so that is not timed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import IntNBitTableBatchedEmbeddingBagsCodegen
from fbgemm_gpu.split_table_batched_embeddings_ops_training import ComputeDevice, SplitTableBatchedEmbeddingBagsCodegen

from bench import data
from bench.case import Batch, Call, Spelling, bind
from bench.data import Array
from bench.outside import FBGEMM

OPTIMIZERS = {"SGD": EmbOptimType.EXACT_SGD, "Adagrad": EmbOptimType.EXACT_ADAGRAD, "Adam": EmbOptimType.ADAM}


def configure(threads: int) -> None:
    torch.set_num_threads(threads)


def bag() -> list[Spelling]:
    def bind_training(batches: Sequence[Batch]) -> list[Call]:
        bags = torch.no_grad()(_training_bags([batches[0][0]]).forward)
        return bind(bags, torch.from_numpy, [_flatten(ids) for _, ids in batches])

    def bind_inference(batches: Sequence[Batch]) -> list[Call]:
        return bind(_inference_bags(batches[0][0]).forward, torch.from_numpy, [_flatten(ids) for _, ids in batches])

    return [Spelling(FBGEMM, "training bags", bind_training), Spelling(FBGEMM, "inference bags", bind_inference)]


def step(optimizer: str, rate: float, eps: float, table: Array, upstream: Array) -> list[Spelling]:
    def bind_step(batches: Sequence[Batch]) -> list[Call]:
        bags = _training_bags([table], optimizer=OPTIMIZERS[optimizer], learning_rate=rate, eps=eps)
        (weights,), gradient = bags.split_embedding_weights(), torch.from_numpy(upstream)

        def train(ids: Any, offsets: Any) -> tuple[Any, Any]:
            sums = bags(ids, offsets)
            sums.backward(gradient)
            return sums.detach(), weights

        return bind(train, torch.from_numpy, [_flatten(ids) for (ids,) in batches])

    return [Spelling(FBGEMM, f"fused {optimizer}", bind_step)]


def small_step(rate: float, eps: float, accumulator: float, tables: Sequence[Array]) -> list[Spelling]:
    def bind_step(batches: Sequence[Batch]) -> list[Call]:
        bags = _training_bags(tables, optimizer=OPTIMIZERS["Adagrad"], learning_rate=rate, eps=eps)
        bags.momentum1_host.detach().fill_(accumulator)
        weights = bags.split_embedding_weights()

        def train(ids: Any, offsets: Any, ratings: Any) -> Any:
            rows = bags(ids, offsets)
            left, right = rows.detach().chunk(2, 1)
            slopes = (left * right).sum(1).sub_(ratings).mul_(2)[:, None]
            rows.backward(torch.cat([right, left], 1).mul_(slopes))
            return weights

        joined = [(*_flatten(np.concatenate(ids)[:, None]), ratings) for *ids, ratings in batches]
        return bind(train, torch.from_numpy, joined)

    return [Spelling(FBGEMM, "fused Adagrad", bind_step)]


def tables_step(rate: float, eps: float, num_rows: Sequence[int], weights: Array, upstream: Array) -> list[Spelling]:
    count, batch_size, width = upstream.shape

    def bind_step(batches: Sequence[Batch]) -> list[Call]:
        tables = np.split(weights, np.cumsum(num_rows[:-1]))
        bags = _training_bags(tables, optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD, learning_rate=rate, eps=eps)
        updated = bags.weights_host.detach().view(weights.shape)
        # FBGEMM puts the tables' sums side by side.
        gradient = torch.from_numpy(data.copy(upstream.swapaxes(0, 1))).flatten(1)

        def train(ids: Any, offsets: Any) -> tuple[Any, Any]:
            sums = bags(ids, offsets)
            sums.backward(gradient)
            return sums.detach().view(batch_size, count, width).transpose(0, 1), updated

        joined = [(data.copy(np.concatenate(batch[:count])), data.join_offsets(batch[count:])) for batch in batches]
        return bind(train, torch.from_numpy, joined)

    return [Spelling(FBGEMM, "fused row-wise Adagrad", bind_step)]


def _flatten(ids: Array) -> tuple[Array, Array]:
    return ids.reshape(-1), np.arange(len(ids) + 1) * ids.shape[1]


def _training_bags(tables: Sequence[Array], **options: Any) -> Any:
    specs = [(*table.shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for table in tables]
    bags = SplitTableBatchedEmbeddingBagsCodegen(
        specs, stochastic_rounding=False, bounds_check_mode=BoundsCheckMode.NONE, **options
    )
    for weights, table in zip(bags.split_embedding_weights(), tables, strict=True):
        weights.copy_(torch.from_numpy(table))
    return bags


def _inference_bags(table: Array) -> Any:
    bags = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("table", *table.shape, SparseType.FP32, EmbeddingLocation.HOST)],
        device="cpu",
        output_dtype=SparseType.FP32,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    bags.initialize_weights()
    bags.split_embedding_weights()[0][0].copy_(torch.from_numpy(table.view(np.uint8)))
    return bags
