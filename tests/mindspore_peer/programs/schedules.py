"""Learning rates that change, and the optimizers that are mostly used with them."""

import numpy as np
from mindspore import Parameter, Tensor, nn

from .kit import EAGER, add, floats, made

SCHEDULES = {
    "ExponentialDecayLR": ("exponential_decay_lr", (0.1, 0.8), [(3,), (3, True)]),
    "NaturalExpDecayLR": ("natural_exp_decay_lr", (0.1, 0.2), [(3,), (3, True)]),
    "InverseDecayLR": ("inverse_decay_lr", (0.1, 0.8), [(3,), (3, True)]),
    "CosineDecayLR": ("cosine_decay_lr", (0.01, 0.1), [(5,)]),
    "PolynomialDecayLR": ("polynomial_decay_lr", (0.1, 0.01), [(3, 0.5), (3, 2.0, True)]),
    "WarmUpLR": ("warmup_lr", (0.1,), [(4,)]),
}


def rates(schedule):
    return np.array([schedule(Tensor(np.int32(step))).asnumpy() for step in range(8)])


for name, (function, first, variants) in SCHEDULES.items():
    for rest in variants:
        add(f"{name}{rest}", lambda rng, name=name, all=first + rest: rates(getattr(nn, name)(*all)))
        listed = lambda rng, name=function, all=(*first, 15, 2, *rest): np.array(getattr(nn, name)(*all))  # noqa: E731
        add(f"{function}{rest}", listed, modes=[EAGER])
add("piecewise_constant_lr", lambda rng: nn.dynamic_lr.piecewise_constant_lr([2, 5], [0.5, 0.25]), modes=[EAGER])


class Halving(nn.learning_rate_schedule.LearningRateSchedule):
    def construct(self, global_step):
        return 0.5 / (global_step.astype("float32") + 1.0)


def steps(name, make, **options):
    def run(rng):
        weights = [Parameter(made(floats(3, 2), rng), name=name) for name in ("w", "gamma")]
        optimizer = make(weights)
        for _ in range(4):
            optimizer(made((floats(3, 2),) * 2, rng))
        return weights, sorted((each.name, each) for each in optimizer.get_parameters() if "." in each.name)

    add(name, run, **options)


steps("Momentum", lambda weights: nn.Momentum(weights, 0.1, 0.9, weight_decay=0.1, loss_scale=2.0))
steps("Momentum with nesterov", lambda weights: nn.Momentum(weights, 0.1, 0.9, use_nesterov=True), differs="nesterov")
steps("AdamWeightDecay", lambda weights: nn.AdamWeightDecay(weights, 0.1, beta2=0.75, weight_decay=0.3))
steps("Adam with a schedule", lambda weights: nn.Adam(weights, nn.WarmUpLR(0.1, 3), beta2=0.75))
steps("a schedule of one's own", lambda weights: nn.Momentum(weights, Halving(), 0.5))
steps(
    "a schedule in a group",
    lambda w: nn.Momentum([{"params": w[:1], "lr": nn.InverseDecayLR(0.1, 0.5, 2)}, {"params": w[1:]}], 0.3, 0.5),
)
