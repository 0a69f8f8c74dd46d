"""The losses, as primitives, functions and Cells."""

import numpy as np
from mindspore import Tensor, nn, ops

from .kit import Calling, add, f32, floats, i32, like, made, refused, value

X, CHANCES, WEIGHTS = floats(3, 4), floats(3, 4, low=0.05, high=0.95), f32(0.5, 1, 2, 3)
ROWS = np.full((3, 4), 0.125, np.float32) + np.eye(3, 4, dtype=np.float32) / 2
CLASSES, SIGNS = i32(3, 0, 1), f32(1, -1, -1)


def loss(name, make, *args, **options):
    """Register a loss, and its gradient by its first argument."""

    def run(rng):
        net, inputs = Calling(make() if callable(make) else getattr(ops, make)), made(args, rng)
        result = net(*inputs)
        return result, ops.GradOperation(sens_param=True)(net)(*inputs, like(result, rng))

    add(name, run, **options)


loss("SigmoidCrossEntropyWithLogits", ops.SigmoidCrossEntropyWithLogits, X, CHANCES)
loss("SigmoidCrossEntropyWithLogits far", ops.SigmoidCrossEntropyWithLogits, f32(0, 0, 200, -200), f32(0, 1, 0, 0))
value("SigmoidCrossEntropyWithLogits would broadcast", "SigmoidCrossEntropyWithLogits", floats(3, 1), SIGNS, fails=True)
value("SoftmaxCrossEntropyWithLogits", "SoftmaxCrossEntropyWithLogits", X, ROWS)
loss("SparseSoftmaxCrossEntropyWithLogits", ops.SparseSoftmaxCrossEntropyWithLogits, X, CLASSES)
value(
    "SparseSoftmaxCrossEntropyWithLogits bad class", "SparseSoftmaxCrossEntropyWithLogits", X, i32(0, 1, 5), fails=True
)
value("SparseSoftmaxCrossEntropyWithLogits few classes", "SparseSoftmaxCrossEntropyWithLogits", X, i32(0), fails=True)
loss("BinaryCrossEntropy", ops.BinaryCrossEntropy, CHANCES, CHANCES, CHANCES)
value("BinaryCrossEntropy certain", lambda: ops.BinaryCrossEntropy("none"), f32(0, 1), f32(1, 0), None)
loss("BCEWithLogitsLoss", ops.BCEWithLogitsLoss, X, CHANCES, CHANCES, WEIGHTS)
loss("L2Loss", ops.L2Loss, X)

for name in ("binary_cross_entropy", "binary_cross_entropy_with_logits", "mse_loss", "l1_loss", "smooth_l1_loss"):
    loss(name, name, CHANCES, CHANCES)
for name in ("cross_entropy", "nll_loss"):
    loss(name, name, X, CLASSES)
    loss(f"{name} 3-D", name, floats(2, 4, 3), i32([3, 0, 1], [2, 2, -100]))
loss("cross_entropy of probabilities", "cross_entropy", X, ROWS, WEIGHTS, -100, "mean", 0.25)
loss("margin_ranking_loss", "margin_ranking_loss", floats(3), floats(3), SIGNS, 1.0)
loss("cosine_embedding_loss", "cosine_embedding_loss", X, X, SIGNS)


class Weighted(nn.LossBase):
    def construct(self, logits, labels):
        return self.get_loss(self.mul(logits, labels), 0.5) + self.reduce_sum(logits, self.get_axis(logits))


for how in ("mean", "sum", "none"):
    for name, make, *args in [
        ("LossBase", Weighted, X, X),
        ("L1Loss", nn.L1Loss, X, X),
        ("MAELoss", nn.MAELoss, X, X),
        ("MSELoss", nn.MSELoss, X, floats(4)),
        ("SmoothL1Loss", lambda how: nn.SmoothL1Loss(1.5, how), X, X),
        ("BCELoss", lambda how: nn.BCELoss(Tensor(ROWS), how), CHANCES, CHANCES),
        ("BCEWithLogitsLoss", lambda how: nn.BCEWithLogitsLoss(how, None, Tensor(WEIGHTS)), X, CHANCES),
        ("SoftmaxCrossEntropyWithLogits", lambda how: nn.SoftmaxCrossEntropyWithLogits(False, how), X, ROWS),
        ("SoftmaxCrossEntropyWithLogits sparse", lambda how: nn.SoftmaxCrossEntropyWithLogits(True, how), X, CLASSES),
        ("NLLLoss", lambda how: nn.NLLLoss(Tensor(WEIGHTS), 0, how), X, CLASSES),
        ("CrossEntropyLoss", lambda how: nn.CrossEntropyLoss(Tensor(WEIGHTS), 1, how, 0.25), X, CLASSES),
        ("MarginRankingLoss", lambda how: nn.MarginRankingLoss(2.0, how), floats(3), floats(3), SIGNS),
        ("CosineEmbeddingLoss", lambda how: nn.CosineEmbeddingLoss(-0.5, how), X, X, SIGNS),
    ]:
        loss(f"nn.{name} {how}", lambda make=make, how=how: make(how), *args)
loss("nn.RMSELoss", nn.RMSELoss, X, X)
value("nn.SoftmaxCrossEntropyWithLogits bad class", lambda: nn.SoftmaxCrossEntropyWithLogits(True), X, i32(0, -1, 4))
refused("unknown reduction", lambda: nn.MSELoss("median"))
