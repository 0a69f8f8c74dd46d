"""Both sides of each size at which a CPU kernel changes its strategy. A comment names the constants in the C source.

The caches' sizes are held to ranges, so each pair lies on both sides on any machine.
"""

import numpy as np
import pytest
from support import assert_same, grad, python, raises, reference, threads

import rowkit as rk

MIB = 2**20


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
        *[(50, 16, count) for count in (1024, 1025, 1800, 1900)],  # ID_BLOCK, TASK_BYTES
        *[(rows, width, 3000) for rows in (100, 300_000) for width in (1, 3, 16)],  # stays_cached
        *[(rows, width, 3000) for rows in (600_000, 9 * MIB) for width in (1, 2, 3)],  # UNPREFETCHED_ROW_BYTES
        *[(30_000, width, 3000) for width in (32, 33)],  # NARROW_ROW_BYTES
        *[(3000, width, 300) for width in (128, 129)],  # PREFETCHED_ROW_BYTES
        *[(3000, width, 25 * MIB // (4 * width)) for width in (3, 16, 50, 1023, 1025)],  # overflows_cache, STAGE_BYTES
        *[(rows, 64, 16 * MIB // 256) for rows in (1, 70_000)],  # bytes_read
    ],
)
def test_gather(rows, width, count):
    table, picks = values(rows, width), ids(rows, count)
    assert_same(rk.gather(table, picks), table[picks])


@pytest.mark.parametrize("width", [16, 32, 48, 64])  # stream_whole_lines
def test_a_streamed_gather_of_every_short_row_zeroes_the_skipped(width):
    table, picks = values(30_000, width), ids(31_000, 25 * MIB // (4 * width))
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
def test_every_tile_of_a_sum(dtype):  # TILE_VECS, DOUBLE_TILE_VECS, LISTS_PER_PASS, LONG_LIST
    for width in [*range(1, 150), 192, 193, 255, 256, 257, 271, 272]:
        table, picks = values(12, width, dtype=dtype), ids(12, 9, 7 + width % 2)
        assert_same(rk.embedding_bag(table, picks), reference.embedding_bag(table, picks))
        y = table[picks[:, :2]]
        assert_same(rk.index_add(table, picks[:, :2], y), reference.index_add(table, picks[:, :2], y))


@pytest.mark.parametrize(
    ("rows", "width", "bags", "length"),
    [
        *[(70_000, 5, 37, length) for length in (1, 39, 256, 257)],  # MOST_ROWS_AHEAD, RKI_RUN, ID_BLOCK
        *[(rows, width, 9, 32) for rows in (2000, 33_000) for width in (200, 256, 257)],  # FIRST_LEVEL_BYTES
        *[(9 * MIB // width, width, 40, 32) for width in (32, 33, 128, 129)],  # NARROW_ROW_BYTES, SHALLOW_ROW_BYTES
        *[(180_000, width, 40, 32) for width in (51, 52)],  # SHALLOW_AHEAD_BYTES
        *[(30_000, width, 40, 32) for width in (16, 17, 192, 193)],  # FEW_LINES_AHEAD, MOST_UNBATCHED_TILES
        *[(300, width, 17, 3) for width in (128, 129, 2048, 2049)],  # STAGED_LISTS, STAGE_COLUMNS
        *[(300, width, 20, 3) for width in (4096, 4097)],  # WIDEST_PREFETCHED_ROW
        *[(300, width, 13 * MIB // (4 * width), 1) for width in (48, 50, 144)],  # is_worth_streaming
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
    table = values(9 * MIB // width, width)
    picks = ids(len(table), count)
    equal = {"all": np.s_[:], "all but the last": np.s_[:-1], "only those sampled": [0, count // 3, count // 2, -1]}
    picks[equal[pattern]] = 7
    offsets = np.r_[0:count:32, count]
    assert_same(rk.embedding_bag(table, picks, offsets), reference.embedding_bag(table, picks, offsets))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [64, 2080])  # is_worth_streaming, STAGE_COLUMNS
def test_a_streamed_mean_of_every_float_has_short_long_and_empty_segments(dtype, width):
    segments = 13 * MIB // (2 * width)
    y, picks = values(1000, width, dtype=dtype), np.r_[ids(segments, 400), [7] * 600]
    want = reference.segment_reduce(y, picks, segments, reduce="mean")
    assert_same(rk.segment_reduce(y, picks, segments, reduce="mean"), want)


@pytest.mark.parametrize("position", [0, 1023, 1024, 1060, 59_999])
def test_a_bag_that_finds_its_rows_block_by_block_reports_the_first_bad_id(position):
    picks = ids(70_000, 60_000)
    picks[position::7001] = -5
    with raises(IndexError, f"ids[{position}] is -5"):
        rk.embedding_bag(values(70_000, 8), picks, np.r_[0:30_000:10, 60_000])


@pytest.mark.parametrize("width", [1, 2048, 2049, 4100])  # STAGE_COLUMNS, widest_rowwise_sink, PREFETCHED_ROW_BYTES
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
        *[((250_000, width), 200_001) for width in (16, 17)],  # LINE_BYTES
        ((250_000, 17), 200_000),  # MOST_OWNED_IDS
        *[((9000, width), count) for width in (128, 129) for count in (8192, 8193)],  # MOST_OWNED_WIDE_IDS
        *[((matrices, 500, 2), 400) for matrices in (3, 4)],  # SHARED_ID_MATRICES
    ],
)
def test_adds(shape, count):
    axis = len(shape) - 2
    x, picks, y = values(*shape), ids(shape[axis], count), values(*shape[:axis], count, shape[-1])
    want = x.copy()
    np.add.at(want, (*[slice(None)] * axis, picks), y)
    assert_same(rk.index_add(x, picks, y, axis), want)


@pytest.mark.parametrize(("slots", "count"), [(3, 65_535), (3, 65_536), (50, 76_799), (50, 76_800), (20, 200_001)])
@pytest.mark.parametrize("pattern", ["uniform", "skewed", "skewed later", "some skipped"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_adds_of_scalars(slots, count, pattern, dtype):  # LEAST_SHARED_IDS, LEAST_SHARED_RUNS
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


@pytest.mark.parametrize("count", [40, 41, 32_767, 32_768, 65_537])  # INSERTION_SORT_KEYS, KEYS_PER_PART, stays_cached
@pytest.mark.parametrize("limit", [2**11, 2**11 + 2**10, 2**40, 2**61])  # MAX_DIGIT_BITS, keys that do not fit
def test_grouping(count, limit):
    rows = reference.Rows(ids(limit, count), np.ones(count, "int8"), (limit,))
    assert_same(rk.RowTensor(*rows).coalesce(), reference.coalesce(rows))


@pytest.mark.parametrize("count", [1000, 131_071, 131_072, 200_000])  # ELEMENTS_PER_PART
@pytest.mark.parametrize("spread", [0.01, 3, 63, 65])  # VALUES_AT_ONCE, BITS_PER_ELEMENT
def test_unique(count, spread):
    x = ids(int(count * spread), count) - 5
    assert_same(rk.unique(x, return_inverse=True), np.unique(x, return_inverse=True))


@pytest.mark.parametrize(
    ("count", "depth"),
    [
        *[(count, depth) for count in (1023, 1024) for depth in (1, 63, 64, 128)],  # the two COPIED limits
        *[(25 * MIB // (4 * depth), depth) for depth in (2, 16, 1000)],  # overflows_cache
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
