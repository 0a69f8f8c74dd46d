"""Trains a click model in the style of Wide & Deep (Cheng et al., 2016) on generated data. It is a MindSpore program.

    python -m rowkit.mindspore examples/wide_and_deep.py
    python -m rowkit.mindspore examples/wide_and_deep.py --epochs 5 --save checkpoints

Where MindSpore is installed, `python examples/wide_and_deep.py` runs it there. An example has one id for each field.
The wide part adds a weight for each id, and learns by FTRL. The deep part is an MLP on the ids' rows, and uses Adam.
"""

import argparse
import itertools
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import mindspore.dataset as ds
import numpy as np
from mindspore import Tensor, nn, ops, train
from numpy.typing import NDArray

NUM_FIELDS = 26


class WideAndDeep(nn.Cell):  # type: ignore[misc]
    """Gives the logit of a click for ids of shape (batch, fields)."""

    def __init__(
        self, num_ids: int, num_fields: int = NUM_FIELDS, width: int = 16, hidden: Sequence[int] = (256, 64)
    ) -> None:
        super().__init__()
        self.wide = nn.EmbeddingLookup(num_ids, 1, param_init="zeros")
        self.deep = nn.EmbeddingLookup(num_ids, width)
        self.row_width = num_fields * width
        layers = [nn.Dense(*sizes, activation="relu") for sizes in itertools.pairwise([self.row_width, *hidden])]
        self.mlp = nn.SequentialCell([*layers, nn.Dense(hidden[-1], 1)])

    def construct(self, ids: Tensor) -> Tensor:
        return self.wide(ids).sum(1) + self.mlp(self.deep(ids).reshape(-1, self.row_width))


class TrainStep(nn.Cell):  # type: ignore[misc]
    """One step of both optimizers. Each changes only the rows that the batch names."""

    def __init__(self, net: WideAndDeep) -> None:
        super().__init__(auto_prefix=False)
        self.loss = nn.WithLossCell(net, nn.BCEWithLogitsLoss())
        self.wide_optimizer = nn.FTRL(net.wide.trainable_params(), initial_accum=1e-4, learning_rate=0.05, l1=1e-5)
        self.deep_optimizer = nn.LazyAdam(net.deep.trainable_params() + net.mlp.trainable_params(), 1e-3)
        # Without this, MindSpore does not sum the gradients of an id that a batch repeats.
        self.wide_optimizer.target = self.deep_optimizer.target = "CPU"
        # Each optimizer calls its counter global_step, and a checkpoint needs distinct names.
        for state in (self.wide_optimizer.global_step, self.wide_optimizer.learning_rate):
            state.name = f"wide_{state.name}"
        weights = ms.ParameterTuple([*self.wide_optimizer.parameters, *self.deep_optimizer.parameters])
        self.differentiate = ms.value_and_grad(self.loss, None, weights)

    def construct(self, ids: Tensor, labels: Tensor) -> Tensor:
        loss, gradients = self.differentiate(ids, labels)
        return ops.depend(loss, (self.wide_optimizer(gradients[:1]), self.deep_optimizer(gradients[1:])))


class AreaUnderCurve(nn.Metric):  # type: ignore[misc]
    """The chance that a click scores above an example without one."""

    def clear(self) -> None:
        self.batches: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self.batches.append((logits.asnumpy(), labels.asnumpy()))

    def eval(self) -> float:
        logits, labels = (np.concatenate(parts) for parts in zip(*self.batches, strict=True))
        return float(nn.auc(*nn.ROC()(logits, labels)[:2]))


def make_model(net: WideAndDeep) -> train.Model:
    metrics = {"auc": AreaUnderCurve(), "loss": nn.Loss()}
    evaluate = nn.WithEvalCell(net, nn.BCEWithLogitsLoss())
    return train.Model(TrainStep(net), metrics=metrics, eval_network=evaluate, eval_indexes=[0, 1, 2])


def generate_clicks(
    rng: np.random.Generator, count: int, num_ids: int, num_fields: int = NUM_FIELDS
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns ids with Zipf's frequencies, and labels that depend on each id and on the pair of the first two."""
    per_field = num_ids // num_fields
    ids = (rng.zipf(1.2, (count, num_fields)) - 1) % per_field + np.arange(num_fields) * per_field
    effects, factors = rng.normal(size=(2, num_ids))
    logits = effects[ids].sum(1) * (2 / num_fields**0.5) + 2 * factors[ids[:, 0]] * factors[ids[:, 1]]
    labels = rng.logistic(size=count) < logits - np.median(logits)
    return ids.astype(np.int32), labels.astype(np.float32)[:, None]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--examples", type=int, default=200_000, help="how many to generate; a tenth is held out")
    parser.add_argument("--ids", type=int, default=100_000, help="the number of distinct ids")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--save", metavar="FOLDER", help="where to write a .ckpt file after each epoch")
    options = parser.parse_args(arguments)
    if options.examples < 1_000 or options.ids < NUM_FIELDS or options.epochs < 1:
        parser.error(f"it needs at least 1,000 examples, {NUM_FIELDS} ids and one epoch")

    ms.set_context(mode=ms.GRAPH_MODE, device_target="CPU")
    ms.set_seed(0)
    ids, labels = generate_clicks(np.random.default_rng(0), options.examples, options.ids)
    held, names = options.examples // 10, ["ids", "labels"]
    training = ds.NumpySlicesDataset((ids[held:], labels[held:]), names).batch(512, drop_remainder=True)
    testing = ds.NumpySlicesDataset((ids[:held], labels[:held]), names, shuffle=False).batch(4_096)

    steps = training.get_dataset_size()
    callbacks = [train.LossMonitor(max(steps // 5, 1)), train.TimeMonitor()]
    if options.save:
        callbacks.append(train.ModelCheckpoint("wide_and_deep", options.save, train.CheckpointConfig(steps)))
    model = make_model(WideAndDeep(options.ids))
    model.train(options.epochs, training, callbacks)
    results = model.eval(testing)
    print(f"held out: AUC {results['auc']:.3f}, log loss {results['loss']:.3f}")


if __name__ == "__main__":
    main()
