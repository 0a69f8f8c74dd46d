"""Quantised tables. gpu/test_quantized_tables.py runs the same tests on a GPU."""

import pickle

import numpy as np
import pytest
from support import assert_same, grad, raises, reference

import rowkit as rk

every_size = pytest.mark.parametrize("bits", [8, 4])


@pytest.fixture
def device():
    return "cpu"


def values(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def ids(limit, *shape):
    return np.random.default_rng(shape).integers(limit, size=shape)


def nearest(table, bits):
    """The table after a trip through codes."""
    wide = table.astype("float64")
    low, high = wide.min(1, keepdims=True), wide.max(1, keepdims=True)
    bias, scale = low.astype("float32"), ((high - low) / (2**bits - 1)).astype("float32")
    codes = np.floor((wide - bias) / np.where(scale == 0, np.inf, scale) + 0.5).clip(0, 2**bits - 1)
    return codes.astype("float32") * scale + bias


@every_size
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_values_round_to_the_nearest_code(bits, dtype, device):
    table = values(300, 701, dtype=dtype)
    table[7], table[8] = 2.5, table[8] * 1e-3 + 1000
    quantized = rk.quantize(rk.Tensor(table, device=device), bits)
    assert (quantized.shape, quantized.bits, quantized.device) == ((300, 701), bits, device)
    assert quantized.nbytes == 300 * (8 + (701 if bits == 8 else 351))
    assert_same(quantized.dequantize(), nearest(table, bits))
    error = np.abs(quantized.dequantize().numpy() - table)
    assert (error[9:].max(1) <= np.ptp(table[9:].astype("float64"), axis=1) / (2**bits - 1) * 0.501).all()


@every_size
def test_every_width_reads_like_the_dequantized_table(bits, device):
    for width in [*range(1, 70), 127, 128, 129, 143, 144, 257, 2049, 4101]:
        table, picks = values(20, width), ids(20, 3, 5)
        quantized, plain = rk.quantize(rk.Tensor(table, device=device), bits), nearest(table, bits)
        assert_same(rk.embedding_lookup(quantized, picks), plain[picks])
        for mode in ("sum", "mean", "max"):
            assert_same(rk.embedding_bag(quantized, picks, mode=mode), reference.embedding_bag(plain, picks, mode=mode))


@every_size
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "sqrtn", "weights": values(3000), "bounds": "clip"},
        {"padding_id": 3, "bounds": "skip", "dtype": "float16"},
        {"mode": "max", "bounds": "skip", "dtype": "float64"},
    ],
)
def test_bags_take_every_option(bits, options, device):
    quantized = rk.quantize(rk.Tensor(values(15_000, 72), device=device), bits)
    batch = ids(15_500, 3000), np.array([0, 0, 1, 40, 700, 3000])
    want = reference.embedding_bag(quantized.dequantize().numpy(), *batch, **options)
    if "weights" in options:
        options = options | {"weights": rk.Tensor(options["weights"], device=device)}
    assert_same(rk.embedding_bag(quantized, *batch, **options), want)


@every_size
def test_lookups_take_every_option(bits, device):
    quantized = rk.quantize(rk.Tensor(values(9, 8), device=device), bits)
    picks, options = ids(14, 4, 6), {"offset": 2, "bounds": "skip", "dtype": "float16"}
    out = rk.ones((4, 6, 8), "float16", device)
    rk.embedding_lookup(quantized, picks, out=out, **options)
    assert_same(out, reference.embedding_lookup(quantized.dequantize().numpy(), picks, **options))
    assert rk.embedding_lookup(quantized, 3).shape == (8,)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)])
def test_empty_tables(shape, device):
    quantized = rk.quantize(rk.zeros(shape, device=device), 4)
    assert quantized.dequantize().shape == quantized.shape == shape
    assert_same(rk.embedding_lookup(quantized, [0, 7], bounds="skip"), np.zeros((2, shape[1]), "float32"))
    with raises(IndexError, "is 7"):
        rk.embedding_bag(quantized, [[7]])


@pytest.mark.parametrize("read", [rk.embedding_lookup, rk.embedding_bag])
def test_a_bad_id_writes_nothing(read, device):
    quantized, picks = rk.quantize(rk.Tensor(values(9, 8), device=device)), ids(9, 5000, 1)
    out = rk.zeros_like(read(quantized, picks))
    picks[4999] = 9
    for target in (None, out):
        with raises(IndexError, read.__name__, "ids[4999, 0] is 9", "[0, 9)"):
            read(quantized, picks, out=target)
    assert not out.numpy().any()


@every_size
def test_out_may_overlap_the_ids_or_the_weights(bits, device):
    quantized = rk.quantize(rk.Tensor(values(9, 4), device=device), bits)
    picks, weights = ids(9, 3000, 4).astype("int32"), rk.Tensor(values(3000, 4), device=device)
    want = reference.embedding_bag(quantized.dequantize().numpy(), picks, weights=values(3000, 4))
    assert_same(rk.embedding_bag(quantized, picks, weights=weights, out=weights[::-1]), want)
    if device == "cpu":
        want = quantized.dequantize().numpy()[picks.ravel()[:3000]]
        assert_same(rk.embedding_lookup(quantized, picks.ravel()[:3000], out=picks.view("float32")), want)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39, 3.3e38])
def test_a_value_that_is_not_finite_is_named(value, device):
    table = values(3000, 100, dtype="float64")
    table[2500, 1], table[2500, 40] = -1e38, value
    with raises(ValueError, "table[2500, 40]", "finite"):
        rk.quantize(rk.Tensor(table, device=device))


@pytest.mark.parametrize(
    ("arguments", "error", "phrase"),
    [
        ((values(3, 2), 2), ValueError, "8 or 4"),
        ((values(3, 2), 8.0), TypeError, "bits"),
        ((values(3),), ValueError, "2-D"),
        ((ids(5, 3, 2),), TypeError, "floats"),
        ((rk.quantize([[1.0]]),), TypeError, "already"),
    ],
)
def test_bad_arguments(arguments, error, phrase):
    with raises(error, "quantize", phrase):
        rk.quantize(*arguments)


def test_other_ops_refuse_a_quantized_table():
    with raises(TypeError, "QuantizedTable"):
        rk.gather(rk.quantize([[1.0]]), [0])


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_weights_have_a_gradient_eager_and_compiled(mode, device):
    quantized = rk.quantize(rk.Tensor(values(9, 5), device=device), 4)

    def slopes(table, picks, weights):
        return grad(lambda: rk.sum(rk.tanh(rk.embedding_bag(table, picks, weights=weights, mode=mode))), weights)

    step = rk.jit(slopes)
    for length in (2, 7):
        batch = ids(9, length, 3), rk.Tensor(values(length, 3), device=device)
        assert_same(step(quantized, *batch), slopes(quantized.dequantize(), *batch))
    assert step.traces == 1


def test_a_compiled_function_that_reads_a_table_replays():
    quantized = rk.quantize(values(9, 5), 4)
    step = rk.jit(lambda picks: rk.embedding_bag(quantized, picks))
    for length in (2, 7):
        picks = ids(9, length, 3)
        assert_same(step(picks), rk.embedding_bag(quantized.dequantize(), picks))
    assert step.traces == 1
    assert "op by op" not in step.explain()


def test_a_table_can_be_pickled_and_moved(device):
    quantized = rk.quantize(values(4, 3), 4)
    assert_same(pickle.loads(pickle.dumps(quantized)).to(device).dequantize(), quantized.dequantize())
