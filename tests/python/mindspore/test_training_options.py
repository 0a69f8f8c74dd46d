"""Options that are set later or come from a checkpoint, and 16-bit training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, RowTensor, Tensor, nn, ops

COMMON = {"weight_decay": 0.25, "loss_scale": 4.0, "learning_rate": 0.5}
OPTIONS = {
    nn.SGD: {"momentum": 0.5, "dampening": 0.25},
    nn.Adagrad: {"update_slots": False},
    nn.Adam: {"beta1": 0.5, "beta2": 0.6, "eps": 0.5, "use_nesterov": True},
    nn.LazyAdam: {"beta1": 0.5},
    nn.FTRL: {"l1": 0.01, "l2": 3.0, "lr_power": -1.0},
    nn.ProximalAdagrad: {"l1": 0.01, "l2": 3.0},
}


def weight(dtype=ms.float32):
    return Parameter(Tensor([1.0, -2.0], dtype), "w")


def trained(optimizer):
    for values in [3.0, 1.0], [-1.0, 2.0]:
        optimizer((Tensor(values),))
    return optimizer.parameters[0].asnumpy()


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("is_loaded", [False, True], ids=["set", "loaded"])
def test_options_that_are_set_or_loaded_apply(kind, is_loaded, tmp_path):
    options = COMMON | OPTIONS[kind]
    changed, made_so = kind([weight()]), kind([weight()], **options)
    if is_loaded:
        ms.save_checkpoint(made_so, tmp_path / "state.ckpt")
        saved = ms.load_checkpoint(tmp_path / "state.ckpt")
        assert list(saved) == list(made_so.parameters_dict())
        assert ms.load_param_into_net(changed, dict(saved.items())) == ([], [])
    else:
        for name, value in options.items():
            setattr(changed, name, value)
    assert_array_equal(trained(changed), trained(made_so))


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_graph_follows_options_that_are_set_or_loaded(kind, tmp_path):
    def run(mode):
        ms.set_context(mode=mode)
        optimizer = kind([weight()])
        results = [trained(optimizer), trained(optimizer)]
        ms.save_checkpoint(optimizer, tmp_path / "state.ckpt")
        for name, value in (COMMON | OPTIONS[kind]).items():
            setattr(optimizer, name, value)
            results.append(trained(optimizer))
        ms.load_checkpoint(tmp_path / "state.ckpt", optimizer)
        return [*results, trained(optimizer)]

    assert_array_equal(run(ms.GRAPH_MODE), run(ms.PYNATIVE_MODE))


def test_a_groups_decay_is_resumed_and_another_rules_state_refused(tmp_path):
    source, target = nn.Adagrad([{"params": [weight()], "weight_decay": 0.5}]), nn.Adagrad([weight()])
    ms.save_checkpoint(list(source.get_parameters()), tmp_path / "state.ckpt")
    ms.load_checkpoint(tmp_path / "state.ckpt", target)
    assert_array_equal(trained(target), trained(source))
    other = nn.SGD([weight()])
    with pytest.raises(RuntimeError, match="state is of Adagrad"):
        ms.load_checkpoint(tmp_path / "state.ckpt", other)
    assert not other.accum[0].asnumpy().any()


def test_ftrls_lr_is_its_learning_rate():
    optimizer = nn.FTRL([weight()])
    assert optimizer.lr == 0.001
    optimizer.lr = 0.5
    assert_array_equal(trained(optimizer), trained(nn.FTRL([weight()], learning_rate=0.5)))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("lr", 0.5, AttributeError),
        ("momentum", 0.5, AttributeError),
        ("use_amsgrad", True, AttributeError),
        ("parameters", (), AttributeError),
        ("moment1", 0.5, TypeError),
        ("beta1", 1.5, ValueError),
        ("loss_scale", 0, ValueError),
        ("learning_rate", 0.5, ValueError),
        ("weight_decay", 0.5, ValueError),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(name, value, error):
    optimizer = nn.Adam([{"params": [weight()], "lr": 0.1, "weight_decay": 0.1}])
    with pytest.raises(error):
        setattr(optimizer, name, value)


def test_a_primitives_options_apply_or_are_refused():
    step, var = ops.SparseApplyAdagrad(0.1), weight()
    step.lr = 0.5
    step(var, Parameter(Tensor([0.0, 0.0])), Tensor([2.0, 0.0]), Tensor([0, 1]))
    assert (var.asnumpy().tolist(), step.attrs["lr"]) == ([0.5, -2], 0.5)
    with pytest.raises(AttributeError, match="learning_rate"):
        step.learning_rate = 0.5
    with pytest.raises(AttributeError, match="weight_decay"):
        step.add_prim_attr("weight_decay", 0.5)
    with pytest.raises(ValueError, match="share memory"):
        step(var, var, Tensor([2.0]), Tensor([0]))


@pytest.mark.parametrize("kind", [nn.Adam, nn.LazyAdam])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_float16_is_unscaled_in_float32(kind, is_sparse):
    """The true gradient, 2 ** -26, and its square are zero in float16."""
    optimizer = kind([weight(ms.float16)], learning_rate=0.25, eps=1e-20, loss_scale=2.0**16)
    values = Tensor([2.0**-10] * 2, ms.float16)
    for _ in range(2):
        optimizer((RowTensor(Tensor([0, 1]), values, (2,)) if is_sparse else values,))
    assert_allclose(optimizer.parameters[0].asnumpy(), [0.5, -2.5], atol=2e-3)


def test_float16_is_divided_by_the_whole_number():
    x = Tensor([100], ms.float16)
    for quotient in x / 100_000, ops.RealDiv()(x, 100_000), x * 1e-5:
        assert_array_equal(quotient.asnumpy(), np.float16([0.001]), strict=True)
