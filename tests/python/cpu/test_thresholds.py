"""Both sides of each size at which a CPU kernel changes its strategy, and the same bits whatever those sizes are.

Most sizes are read from the tuning table. A comment in capitals names a constant that is compiled into a kernel.
"""

import itertools

import numpy as np
import pytest
from support import assert_same, digest, grad, python, raises, reference, threads, tuned
from support.cases import CASES
from support.digests import usual_arguments, usual_digest

import rowkit as rk
from rowkit import _core

MIB = 2**20
ENTRIES = list(itertools.takewhile(bool, map(_core.get_tuning, itertools.count())))
TUNING = {name: value for name, value, _, _ in ENTRIES}
RANGES = {name: (least, most) for name, _, least, most in ENTRIES}
DIGIT_VALUES = 2 ** TUNING["most_digit_bits"]
COPIED_DEPTH = TUNING["widest_copied_one_hot"] // 4
# A table of this many bytes does not fit in the shared cache, and an output of this many is streamed.
UNCACHED = TUNING["shared_cache_bytes"] + 4 * MIB
STREAMED = TUNING["shared_cache_bytes"] * 3 // 4 + MIB


def around(name, unit=1):
    """The most units that do not exceed an entry of the table, and one more."""
    return TUNING[name] // unit, TUNING[name] // unit + 1


def reaching(name, times=1):
    """The last size below a multiple of an entry of the table, and that multiple."""
    return TUNING[name] * times - 1, TUNING[name] * times


@pytest.fixture(autouse=True)
def several_threads():
    with threads(3):
        yield


def values(*shape, dtype="float32"):
    """Quicker than random numbers, with sums that still depend on their order."""
    return np.resize(np.random.default_rng(0).standard_normal(10_007).astype(dtype), shape)


def ids(limit, *shape):
    return np.random.default_rng(1).integers(limit, size=shape)


@pytest.mark.parametrize(
    ("rows", "width", "count"),
    [
        *[(50, 16, count) for count in (1024, 1025)],  # ID_BLOCK
        *[(50, 16, 2 * (TUNING["task_bytes"] // 72) + more) for more in (-1, 0)],  # a row and its id are 72 bytes
        *[(rows, width, 3000) for rows in (100, 300_000) for width in (1, 3, 16)],  # stays_cached
        *[
            (rows, width, 3000)
            for rows in (600_000, UNCACHED // 4)
            for width in (1, *around("unprefetched_row_bytes", 4))
        ],
        *[(30_000, width, 3000) for width in around("narrow_row_bytes", 4)],
        *[(3000, width, 300) for width in (128, 129)],  # PREFETCHED_ROW_BYTES
        *[(3000, width, STREAMED // (4 * width)) for width in (3, 16, 50, 1023, 1025)],  # overflows_cache, STAGE_BYTES
        *[(rows, 64, TUNING["shared_cache_bytes"] // 2 // 256) for rows in (1, 70_000)],  # bytes_read
    ],
)
def test_gather(rows, width, count):
    table, picks = values(rows, width), ids(rows, count)
    assert_same(rk.gather(table, picks), table[picks])


@pytest.mark.parametrize("width", [16, 32, 48, 64])  # stream_whole_lines
def test_a_streamed_gather_of_every_short_row_zeroes_the_skipped(width):
    table, picks = values(30_000, width), ids(31_000, STREAMED // (4 * width))
    assert_same(rk.gather(table, picks, bounds="skip"), reference.gather(table, picks, bounds="skip"))


def test_gather_of_every_narrow_width():
    for width in range(1, 131):
        table, picks = values(9, width).view("uint8")[:, :width], ids(10, 40)
        assert_same(rk.gather(table, picks, bounds="skip"), reference.gather(table, picks, bounds="skip"))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("id_type", ["int32", "int64"])
@pytest.mark.parametrize("position", [0, 3, 1024, 29_999])
def test_a_gather_of_single_elements_goes_on_past_an_id_that_is_not_plain(dtype, id_type, position):
    table, picks = np.arange(200).astype(dtype), ids(200, 30_000).astype(id_type)
    picks[position] = 200
    assert_same(rk.gather(table, picks, bounds="skip"), reference.gather(table, picks, bounds="skip"))
    with raises(IndexError, f"[{position}] is 200"):
        rk.gather(table, picks)


@pytest.mark.parametrize(("length", "count"), [(1000, 40), (1000, 100), (200_000, 20_000)])  # sweeps
@pytest.mark.parametrize("bounds", ["clip", "skip"])
def test_gather_and_add_on_the_last_axis(length, count, bounds):
    x, picks = values(2 * MIB // length, length), ids(length + 9, count)
    y = rk.gather(x, picks, 1, bounds=bounds)
    assert_same(y, reference.gather(x, picks, 1, bounds=bounds))
    assert_same(rk.index_add(x, picks, y, 1, bounds=bounds), reference.index_add(x, picks, y.numpy(), 1, bounds=bounds))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_tile_of_a_sum(dtype):  # TILE_VECS, DOUBLE_TILE_VECS, LONG_SEGMENT, segments_per_pass
    for width in [*range(1, 150), 192, 193, 255, 256, 257, 271, 272]:
        table, picks = values(12, width, dtype=dtype), ids(12, 9, 7 + width % 2)
        assert_same(rk.embedding_bag(table, picks), reference.embedding_bag(table, picks))
        y = table[picks[:, :2]]
        assert_same(rk.index_add(table, picks[:, :2], y), reference.index_add(table, picks[:, :2], y))


@pytest.mark.parametrize(
    ("rows", "width", "bags", "length"),
    [
        *[(70_000, 5, 37, length) for length in (1, *reaching("most_rows_ahead"), 256, 257)],  # RKI_RUN, ID_BLOCK
        *[
            (rows, width, 9, 32)
            for rows in (2000, 33_000)
            for width in (200, *around("first_level_bytes", 4 * TUNING["most_rows_ahead"]))
        ],
        *[(UNCACHED // (4 * width), width, 40, 32) for width in around("narrow_row_bytes", 4)],
        *[(UNCACHED // (4 * width), width, 40, 32) for width in around("shallow_row_bytes", 4)],
        *[(180_000, width, 40, 32) for width in around("shallow_ahead_bytes", 4 * TUNING["most_rows_ahead"])],
        *[(30_000, width, 40, 32) for width in (16, 17, 192, 193)],  # one line, and three tiles of AVX2
        *[(300, width, TUNING["staged_segments"] + 1, 3) for width in (128, 129, 2048, 2049)],  # STAGE_COLUMNS
        *[(300, width, 20, 3) for width in around("widest_prefetched_row", 4)],
        *[(300, width, STREAMED // (8 * width), 1) for width in (48, 50, 144)],  # is_worth_streaming
    ],
)
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags(rows, width, bags, length, mode):
    table, picks = values(rows, width), ids(rows, bags, length)
    want = reference.embedding_bag(table, picks, mode=mode)
    assert_same(rk.embedding_bag(table, picks, mode=mode), want)
    assert_same(rk.embedding_bag(table, picks.ravel(), np.arange(bags + 1) * length, mode=mode), want)


@pytest.mark.parametrize("width", [16, 193])
@pytest.mark.parametrize("count", [511, 512, 3000])  # seems_one_row
@pytest.mark.parametrize("pattern", ["all", "all but the last", "only those sampled"])
def test_bags_whose_ids_are_equal(width, count, pattern):
    table = values(UNCACHED // (4 * width), width)
    picks = ids(len(table), count)
    equal = {"all": np.s_[:], "all but the last": np.s_[:-1], "only those sampled": [0, count // 3, count // 2, -1]}
    picks[equal[pattern]] = 7
    offsets = np.r_[0:count:32, count]
    assert_same(rk.embedding_bag(table, picks, offsets), reference.embedding_bag(table, picks, offsets))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [64, 2080])  # is_worth_streaming, STAGE_COLUMNS
def test_a_streamed_mean_of_every_float_has_short_long_and_empty_segments(dtype, width):
    segments = STREAMED // (4 * width)
    y, picks = values(1000, width, dtype=dtype), np.r_[ids(segments, 400), [7] * 600]
    want = reference.segment_reduce(y, picks, segments, reduce="mean")
    assert_same(rk.segment_reduce(y, picks, segments, reduce="mean"), want)


@pytest.mark.parametrize("position", [0, 1023, 1024, 1060, 59_999])
def test_a_bag_that_finds_its_rows_block_by_block_reports_the_first_bad_id(position):
    picks = ids(70_000, 60_000)
    picks[position::7001] = -5
    with raises(IndexError, f"ids[{position}] is -5"):
        rk.embedding_bag(values(70_000, 8), picks, np.r_[0:30_000:10, 60_000])


@pytest.mark.parametrize("width", [1, 2048, 2049, 4100])  # STAGE_COLUMNS, widest_rowwise_sink, PREFETCHED_UPDATE_BYTES
@pytest.mark.parametrize("rowwise", [False, True])
def test_updates(width, rowwise):
    start, picks = values(40, width), np.r_[ids(40, 60), [7] * 300]
    table, rows = rk.Parameter(start), values(len(picks), width)
    rk.optim.Adagrad(table, 0.1, rowwise=rowwise).step(rk.RowTensor(picks, rows, start.shape))
    assert_same(
        table, reference.train("Adagrad", start, [reference.Rows(picks, rows, start.shape)], 0.1, rowwise=rowwise)[0]
    )


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        *[((300, 1), count) for count in (256, 257, 300, 301)],  # RKI_RUN, more ids than rows
        *[((count + 50_000, width), count) for width in (16, 17) for count in around("most_owned_ids")],  # LINE_BYTES
        *[
            ((count + 800, width), count)
            for width in around("widest_owned_row", 4)
            for count in around("most_owned_wide_ids")
        ],
        *[((matrices, 500, 2), 400) for matrices in reaching("shared_id_matrices")],
    ],
)
def test_adds(shape, count):
    axis = len(shape) - 2
    x, picks, y = values(*shape), ids(shape[axis], count), values(*shape[:axis], count, shape[-1])
    want = x.copy()
    np.add.at(want, (*[slice(None)] * axis, picks), y)
    assert_same(rk.index_add(x, picks, y, axis), want)


@pytest.mark.parametrize(
    ("slots", "count"),
    [
        *[(3, count) for count in reaching("least_shared_ids")],
        *[(50, count) for count in reaching("least_shared_runs", 50 * 256)],
        (20, 200_001),
    ],
)
@pytest.mark.parametrize("pattern", ["uniform", "skewed", "skewed later", "some skipped"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_adds_of_scalars(slots, count, pattern, dtype):
    picks = ids(slots + (pattern == "some skipped"), count)
    if pattern.startswith("skewed"):
        start = 2000 if pattern == "skewed later" else 0  # SAMPLED_IDS_PER_SLOT
        picks[start:] = picks[start:] ** 6 // slots**5
    x, y = values(slots, dtype=dtype), values(count, dtype=dtype)
    assert_same(rk.index_add(x, picks, y, bounds="skip"), reference.index_add(x, picks, y, bounds="skip"))


@pytest.mark.parametrize("position", [0, 99_999])
def test_an_add_of_scalars_writes_nothing_after_a_bad_id_on_either_side_of_its_border(position):
    x, picks = rk.zeros(4), ids(4, 100_000)
    picks[position] = 4
    with raises(IndexError, f"[{position}] is 4"):
        rk.index_add(x, picks, values(100_000), out=x)
    assert not x.numpy().any()


@pytest.mark.parametrize(
    "count", [*around("insertion_sort_keys"), *reaching("keys_per_thread", 2), 65_537]
)  # stays_cached
@pytest.mark.parametrize("limit", [DIGIT_VALUES, DIGIT_VALUES * 3 // 2, 2**40, 2**61])  # the last does not fit in a key
def test_grouping(count, limit):
    rows = reference.Rows(ids(limit, count), np.ones(count, "int8"), (limit,))
    assert_same(rk.RowTensor(*rows).coalesce(), reference.coalesce(rows))


@pytest.mark.parametrize("count", [1000, *reaching("elements_per_bitmap", 2), 200_000])
@pytest.mark.parametrize(
    "spread", [0.01, 3, *[TUNING["bitmap_bits_per_element"] + more for more in (-1, 1)]]
)  # VALUES_AT_ONCE
def test_unique(count, spread):
    x = ids(int(count * spread), count) - 5
    assert_same(rk.unique(x, return_inverse=True), np.unique(x, return_inverse=True))


@pytest.mark.parametrize("count", [*reaching("least_sampled_elements"), *reaching("keys_per_thread", 2)])
@pytest.mark.parametrize("repeats", [1, TUNING["least_hashed_repeats"] // 2, TUNING["least_hashed_repeats"] * 2])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique_of_hashes(count, repeats, is_sorted):
    x, options = ids(2**63, count)[ids(count // repeats, count)], {"return_inverse": True, "sorted": is_sorted}
    assert_same(rk.unique(x, **options), reference.unique(x, **options))


@pytest.mark.parametrize(
    ("count", "depth"),
    [
        *[
            (count, depth)
            for count in reaching("fewest_copied_one_hots")
            for depth in (1, COPIED_DEPTH - 1, COPIED_DEPTH, 2 * COPIED_DEPTH)
        ],
        *[(STREAMED // (4 * depth), depth) for depth in (2, 16, 1000)],  # overflows_cache
    ],
)
@pytest.mark.parametrize(
    "options", [{"bounds": "skip"}, {"bounds": "skip", "off_value": 3}, {"bounds": "clip", "off_value": 3}]
)
def test_one_hot(count, depth, options):
    picks = ids(depth + 1, count)
    rows = np.minimum(picks, depth - 1) if options["bounds"] == "clip" else picks
    want = np.where(rows[:, None] == np.arange(depth), np.float32(1), np.float32(options.get("off_value", 0)))
    assert_same(rk.one_hot(picks, depth, **options), want)


def test_a_copied_one_hot_writes_nothing_after_a_bad_id():
    out, picks = rk.zeros((5000, 4)), np.r_[ids(4, 4999), 4]
    with raises(IndexError, "one_hot", "ids[4999] is 4", "axis 1"):
        rk.one_hot(picks, 4, out=out)
    assert not out.numpy().any()


@pytest.mark.parametrize("count", [500, 60_000])  # is_worth_streaming
def test_the_gradient_of_a_maximum(count):
    y, picks = rk.asarray(values(count, 64)), ids(50, count)
    (want,) = reference.segment_reduce_grads(np.ones((50, 64), "float32"), y.numpy(), picks, 50, reduce="max")
    assert_same(grad(lambda: rk.sum(rk.segment_reduce(y, picks, 50, reduce="max")), y), want)


def extremes():
    """Every entry at its least, every entry at its most, and mixtures. With no cache, every row is prefetched."""
    yield pytest.param({name: most for name, (_, most) in RANGES.items()}, id="most")
    yield pytest.param({name: least for name, (least, _) in RANGES.items()}, id="least")
    for seed in range(4):
        rng = np.random.default_rng(seed)
        mixture = {name: int(rng.choice(ends)) for name, ends in RANGES.items()}
        yield pytest.param(mixture | {"own_cache_bytes": 0, "widest_prefetched_row": MIB}, id=f"mixture {seed}")


@pytest.mark.parametrize("overrides", list(extremes()))
def test_extreme_tuning_does_not_change_the_bits_of_any_case(overrides):
    usual = [usual_digest(case) for case in CASES]
    with tuned(**overrides):
        got = [digest(case.outcome(*usual_arguments(case))) for case in CASES]
    assert [str(case) for case, a, b in zip(CASES, got, usual, strict=True) if a != b] == []


@pytest.mark.parametrize("overrides", list(extremes()))
@pytest.mark.parametrize(("rows", "width"), [(5, 1), (9000, 1), (9000, 24), (900, 400)])
def test_extreme_tuning_does_not_change_the_bits_of_many_terms(overrides, rows, width):
    table, picks, terms = values(rows, width), ids(rows, 4000), values(4000, width)

    def results():
        bags = rk.embedding_bag(table, picks.reshape(-1, 20))
        quantized = rk.quantize(table).dequantize()
        uniques = [rk.unique(x, return_inverse=True, sorted=on) for x in (picks, picks << 49) for on in (True, False)]
        return digest([rk.gather(table, picks), rk.index_add(table, picks, terms), bags, uniques, quantized])

    usual = results()
    with tuned(**overrides):
        assert results() == usual


def test_an_override_is_read_back_and_a_bad_one_is_refused():
    index = list(TUNING).index("most_rows_ahead")
    least, most = RANGES["most_rows_ahead"]
    with tuned(most_rows_ahead=most):
        assert _core.get_tuning(index) == ("most_rows_ahead", most, least, most)
    for value in (least - 1, most + 1):
        with raises(ValueError, f"most_rows_ahead must be from {least} to {most}, not {value}"):
            _core.set_tuning("most_rows_ahead", value)
    with raises(ValueError, "no entry called rows"):
        _core.set_tuning("rows", 1)
    assert _core.get_tuning(index)[1] == TUNING["most_rows_ahead"]


@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_the_narrower_instruction_sets_cut_rows_rightly(isa):
    if python("-c", "import rowkit", ROWKIT_ISA=isa).returncode and isa != "portable":
        pytest.skip(f"this CPU lacks {isa}")
    done = python(
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "test_every or of_every or test_bags or test_updates",
        ROWKIT_ISA=isa,
    )
    assert done.returncode == 0, done.stdout
