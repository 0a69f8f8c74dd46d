"""An epoch of examples/wide_and_deep.py, on whichever `mindspore` this process imports."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mindspore as ms
import mindspore.dataset as ds
import numpy as np

from bench.case import Batch, Call, Spelling

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
import wide_and_deep as example


class LastLoss(ms.train.Callback):  # type: ignore[misc]
    def on_train_end(self, run_context: Any) -> None:
        # Reading it also waits for the steps that MindSpore has queued.
        self.value = run_context.original_args().net_outputs.asnumpy().copy()


def generate_epoch(count: int, num_ids: int) -> Batch:
    return example.generate_clicks(np.random.default_rng(0), count, num_ids)


def spell(library: str, num_ids: int, batch_size: int) -> Spelling:
    """Each call trains on one of the harness's batches, which is a whole epoch, and returns the last step's loss."""

    def bind(epochs: Sequence[Batch]) -> list[Call]:
        ms.set_context(mode=ms.GRAPH_MODE)
        net, random, last = example.WideAndDeep(num_ids), np.random.default_rng(0), LastLoss()
        for weight in net.trainable_params():
            weight.set_data(ms.Tensor(random.standard_normal(weight.shape, np.float32) / 32))
        model = example.make_model(net)

        def train(dataset: Any) -> Any:
            model.train(1, dataset, last)
            return last.value

        return [partial(train, _in_batches(ids, labels, batch_size)) for ids, labels in epochs]

    return Spelling(library, "Model.train(graph mode)", bind)


def _in_batches(ids: Any, labels: Any, size: int) -> Any:
    """The source gives whole batches, since MindSpore's `batch` would make a Python call for each row."""
    batches = [(ids[start : start + size], labels[start : start + size]) for start in range(0, len(ids), size)]
    return ds.GeneratorDataset(batches, ["ids", "labels"], shuffle=False)
