import numpy as np
import pytest

from rowkit.mindspore import Parameter, Tensor, nn

T = np.arange(8)
CASES = [
    (nn.ExponentialDecayLR, nn.exponential_decay_lr, (0.1, 0.5), (3,), 0.1 * 0.5 ** (T / 3)),
    (nn.NaturalExpDecayLR, nn.natural_exp_decay_lr, (0.1, 0.5), (3, True), 0.1 * np.exp(-1.5 * (T // 3))),
    (nn.InverseDecayLR, nn.inverse_decay_lr, (0.1, 0.5), (3, True), 0.1 / (1 + 0.5 * (T // 3))),
    (nn.CosineDecayLR, nn.cosine_decay_lr, (0.1, 0.5), (4,), 0.3 + 0.2 * np.cos(np.pi * np.minimum(T / 4, 1))),
    (nn.PolynomialDecayLR, nn.polynomial_decay_lr, (1.0, 0.0), (4, 2.0, True), (1 - T / np.where(T > 4, 8, 4)) ** 2),
    (nn.WarmUpLR, nn.warmup_lr, (0.5,), (4,), np.minimum(T, 4) / 8),
]


@pytest.mark.parametrize(("schedule", "listed", "first", "rest", "expected"), CASES)
def test_a_group_follows_its_schedule(mode, schedule, listed, first, rest, expected):
    scheduled, fixed = (Parameter(Tensor([0.0]), name) for name in "ab")
    optimizer = nn.Momentum([{"params": [scheduled], "lr": schedule(*first, *rest)}, {"params": [fixed]}], 1.0, 0.0)
    for step, total in enumerate(np.cumsum(expected)):
        optimizer((Tensor([-1.0]),) * 2)
        assert (scheduled.item(), fixed.item()) == pytest.approx((total, step + 1))
    assert listed(*first, 16, 2, *rest) == pytest.approx(expected.repeat(2))


def test_piecewise_rates():
    assert nn.piecewise_constant_lr([1, 3], [0.5, 0.25]) == [0.5, 0.25, 0.25]


def test_a_schedule_cannot_be_swapped():
    weights = [Parameter(Tensor([0.0]))]
    for old, new in [(nn.WarmUpLR(0.1, 2), 0.1), (0.1, nn.WarmUpLR(0.1, 2))]:
        with pytest.raises(ValueError, match="make another optimizer"):
            nn.SGD(weights, old).learning_rate = new


def test_adam_weight_decay_shrinks_the_weights_but_not_a_normalisations(mode):
    weights = [Parameter(Tensor([2.0]), name) for name in ("w", "gamma")]
    nn.AdamWeightDecay(weights, 0.5, beta1=0.5, beta2=0.75, eps=1e-20, weight_decay=0.25)((Tensor([4.0]),) * 2)
    assert [weight.item() for weight in weights] == [2 - 0.5 * (1 + 0.25 * 2), 2 - 0.5]
