"""What a user might write: train a classifier of bags of ids, resume it from a file, and serve it in 8 bits."""

from typing import TYPE_CHECKING, assert_type

import numpy as np
import numpy.typing as npt

import rowkit as rk

WORDS, CLASSES, BAG = 200, 4, 5
Ids = npt.NDArray[np.int64]


def make_batch(rng: np.random.Generator, size: int) -> tuple[Ids, Ids, Ids]:
    """A bag's class is the remainder that all its ids leave."""
    labels = rng.integers(CLASSES, size=size)
    ids = rng.integers(WORDS // CLASSES, size=(size, BAG)) * CLASSES + labels[:, None]
    return ids.reshape(-1), np.arange(0, ids.size + 1, BAG, dtype=np.int64), labels


class Classifier:
    def __init__(self) -> None:
        self.table = rk.Parameter(rk.normal((WORDS, CLASSES), std=0.01, seed=0), name="table")
        self.bias = rk.Parameter(rk.zeros(CLASSES, rk.float32))
        self.params = {"table": self.table, "bias": self.bias}
        self.optimizer = rk.optim.Adagrad(self.params, lr=0.5, rowwise=True)
        self.step = rk.jit(self.eager_step)

    def loss(self, ids: Ids, offsets: Ids, labels: Ids) -> rk.Tensor:
        logits = rk.embedding_bag(self.table, ids, offsets, mode="mean") + self.bias
        return -rk.mean(rk.sum(rk.log_softmax(logits) * rk.one_hot(labels, CLASSES), axis=-1))

    def eager_step(self, ids: Ids, offsets: Ids, labels: Ids) -> rk.Tensor:
        loss, grads = rk.value_and_grad(self.loss, self.params)(ids, offsets, labels)
        clipped, _ = rk.optim.clip_by_global_norm(grads, 5.0)
        self.optimizer.step(clipped)
        return loss

    def save(self, path: str) -> None:
        rk.save(path, {**self.params, **self.optimizer.state_dict()}, {"classes": str(CLASSES)})

    def resume(self, path: str) -> None:
        assert rk.load_metadata(path)["classes"] == str(CLASSES)
        saved = {name: value for name, value in rk.load(path).items() if isinstance(value, rk.Tensor)}
        for name, parameter in self.params.items():
            parameter.copy_from(saved.pop(name))
        self.optimizer.load_state_dict(saved)


def main() -> None:
    rng = np.random.default_rng(0)
    model = Classifier()
    losses: list[float] = [float(model.step(*make_batch(rng, 64))) for _ in range(20)]
    model.save("checkpoint.st")

    model = Classifier()
    model.resume("checkpoint.st")
    model.optimizer.lr = model.optimizer.lr / 2
    losses += [float(model.step(*make_batch(rng, size))) for size in range(50, 70)]
    assert model.step.traces == 1, model.step.explain()
    print(f"loss: {losses[0]:.4f} -> {losses[-1]:.4f}")

    rk.save("served.st", {"table": rk.quantize(model.table, bits=8)})
    served = rk.load("served.st", mmap=True)["table"]
    ids, offsets, labels = make_batch(rng, 100)
    guesses = rk.argmax(rk.embedding_bag(served, ids, offsets, mode="mean") + model.bias, axis=1)
    print(f"accuracy in 8 bits: {np.mean(guesses.numpy() == labels):.0%}")

    distinct, counts = rk.unique(ids, return_counts=True)
    seen = rk.index_add(rk.zeros(WORDS, "int64"), distinct, counts)
    assert int(seen.sum()) == len(ids)

    if TYPE_CHECKING:
        assert_type(model.step(ids, offsets, labels), rk.Tensor)
        assert_type(rk.gather(model.table, [1, 2])[0] * 2, rk.Tensor)
        assert_type(rk.RowTensor([1], [[1.0]], (2, 1)).coalesce().to_dense().shape, tuple[int, ...])
        rk.gather(model.table, ids, bounds="wrap")  # type: ignore[arg-type]
        rk.embedding_bag(model.table, ids, include_last_offset=True)  # type: ignore[call-arg]
        rk.optim.SGD(model.table, lr="0.1")  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
