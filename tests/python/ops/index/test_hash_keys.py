"""`hash_keys` gives the same, fixed keys for the same values in any container."""

import enum
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from support import Compiled, assert_same, raises, threads
from support.cases.hashes import plain_keys

import rowkit as rk

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))

# The reference implementation of XXH64 made these. They must never change.
KNOWN = json.loads((Path(__file__).parents[3] / "data" / "hash-keys.json").read_text("utf-8"))

# These have every length up to three stripes, and put each width of UTF-8 across the end of a stripe.
TEXTS = ["", "a\0b", "\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"]
TEXTS += ["x" * count + end for count in range(100) for end in ("y", "é", "日z", "😀é")]
BYTES = [text.encode() for text in TEXTS]
NUMBERS = [12, -7, 0, 12, 2**63 - 1, -(2**63)]


def each(**makers):
    return pytest.mark.parametrize("make", makers.values(), ids=makers)


def string_dtype(values, **options):
    if not hasattr(np.dtypes, "StringDType"):
        pytest.skip("needs NumPy 2")
    return np.array(values, np.dtypes.StringDType(**options))


def torch_tensor(values):
    return pytest.importorskip("torch").tensor(values)


def sliced(values, kind):
    """The nulls that it leaves out end in the middle of a byte of the validity bitmap."""
    return pa.array([None, values[-1], None, *values, None], kind)[3:-1]


def chunked(values, kind=None):
    whole = pa.array(values, kind)
    return pa.chunked_array([whole[:1], whole[:0], whole[1:]])


@pytest.mark.parametrize(("value", "seed", "digest"), KNOWN)
def test_known_keys(value, seed, digest):
    key = int.from_bytes(bytes.fromhex(digest), "big", signed=True)
    assert rk.hash_keys(value, seed=seed).tolist() == plain_keys(value, seed).tolist() == key


@each(
    list=lambda: TEXTS,
    tuple=lambda: tuple(TEXTS),
    bytes=lambda: BYTES,
    bytearrays=lambda: list(map(bytearray, BYTES)),
    numpy_scalars=lambda: list(np.array(TEXTS)),
    unicode=lambda: np.array(TEXTS),
    swapped=lambda: np.array(TEXTS, ">U200"),
    reversed=lambda: np.array(TEXTS[::-1])[::-1],
    unaligned_field=lambda: np.array([(0, text) for text in TEXTS], "u1,U110")["f1"],
    padded_bytes=lambda: np.array(BYTES),
    objects=lambda: np.array(TEXTS, object),
    string_dtype=lambda: string_dtype(TEXTS),
    unmasked=lambda: np.ma.array(TEXTS, mask=False),
    series=lambda: pd.Series(["dropped", *TEXTS])[1:],
    index=lambda: pd.Index(TEXTS),
    object_series=lambda: pd.Series(BYTES, dtype=object),
    python_strings=lambda: pd.Series(TEXTS, dtype="string[python]"),
    arrow_strings=lambda: pd.array(TEXTS, "string[pyarrow]"),
    arrow_backed=lambda: pd.Series(BYTES, dtype=pd.ArrowDtype(pa.binary())),
    categorical=lambda: pd.Series(TEXTS, dtype="category"),
    many_categories=lambda: pd.Categorical(TEXTS, [*TEXTS[::-1], "unused"]),
    string=lambda: sliced(TEXTS, pa.string()),
    large_string=lambda: sliced(TEXTS, pa.large_string()),
    string_view=lambda: sliced(TEXTS, pa.string_view()),
    binary=lambda: sliced(BYTES, pa.binary()),
    large_binary=lambda: sliced(BYTES, pa.large_binary()),
    binary_view=lambda: chunked(BYTES, pa.binary_view()),
    chunked=lambda: chunked(TEXTS),
    dictionary=lambda: sliced(TEXTS, pa.dictionary(pa.int16(), pa.string())),
    unused_null=lambda: pa.array([None, *TEXTS]).dictionary_encode("encode")[1:],
    two_dictionaries=lambda: pa.chunked_array([pa.array(part).dictionary_encode() for part in (TEXTS[:9], TEXTS[9:])]),
    polars=lambda: pl.Series(TEXTS),
    polars_categorical=lambda: pl.Series(TEXTS, dtype=pl.Categorical),
)
def test_strings_have_the_same_keys_in_every_container(make):
    assert_same(rk.hash_keys(make(), seed=2**63 + 5), plain_keys(TEXTS, 2**63 + 5))


@each(
    list=lambda: NUMBERS,
    text=lambda: list(map(str, NUMBERS)),
    mixed=lambda: ["12", b"-7", np.uint8(0), enum.IntEnum("Code", {"A": 12}).A, *np.array(NUMBERS[4:])],
    swapped=lambda: np.array(NUMBERS, ">i8"),
    objects=lambda: np.array(NUMBERS, object),
    torch=lambda: torch_tensor(NUMBERS),
    series=lambda: pd.Series(NUMBERS),
    nullable=lambda: pd.Series([None, *NUMBERS], dtype="Int64")[1:],
    arrow_backed=lambda: pd.Series(NUMBERS, dtype="int64[pyarrow]"),
    categorical=lambda: pd.CategoricalIndex(NUMBERS),
    unused_float_category=lambda: pd.Categorical(NUMBERS, pd.Index([0.5, *set(NUMBERS)], object)),
    arrow=lambda: sliced(NUMBERS, pa.int64()),
    dictionary=lambda: chunked(NUMBERS).dictionary_encode(),
    polars=lambda: pl.Series(NUMBERS),
)
def test_integers_have_the_keys_of_their_text_in_every_container(make):
    assert_same(rk.hash_keys(make(), seed=3), plain_keys(NUMBERS, 3))


def test_integers_of_any_size():
    large = [2**63, 2**64 - 1]
    for values in (large, np.array(large, "uint64"), pa.array(large, pa.uint64()), pd.array(large, "UInt64")):
        assert_same(rk.hash_keys(values), plain_keys(large))
    assert_same(rk.hash_keys([-(2**63) - 1, 10**5000]), plain_keys([-(2**63) - 1, "1" + "0" * 5000]))


def test_fixed_size_binary_keeps_its_zeros():
    values = [b"a\0\0", b"\0\0\0", b"abc"]
    assert_same(rk.hash_keys(sliced(values, pa.binary(3))), plain_keys(values))


def test_large_columns_are_shared_among_threads():
    texts = [f"{number:0{number % 30}}" for number in range(30_000)]
    views, want = pa.array(texts, pa.string_view()), rk.hash_keys(texts)
    assert len(views.buffers()) > 6
    with threads(3):
        for values in (views, pa.array(texts), np.array(texts), np.array(texts, "S")):
            assert_same(rk.hash_keys(values), want)
    assert_same(rk.hash_keys(views[20_000:20_050]), want[20_000:20_050])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (1, 1), (2, 3), (2,) * 8])
@pytest.mark.parametrize("dtype", ["U", "S", object])
def test_the_keys_have_the_shape_of_the_values(shape, dtype):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    array = numbers.astype(dtype)
    assert_same(rk.hash_keys(array.T), plain_keys(numbers.T))
    assert_same(rk.hash_keys(array.tolist()), plain_keys(numbers))


def test_rows_may_be_any_sequences_and_a_frame_has_a_key_for_each_cell():
    rows = [("0", 1), range(2), np.array(["0", "1"]), rk.Tensor([0, 1]), pd.Series([0, 1]), pa.array([0, 1])]
    assert_same(rk.hash_keys(rows), plain_keys([[0, 1]] * 6))
    frame = pd.DataFrame({"user": ["a", "b"], "item": [2**62 + 1, 3], "shop": np.array([2**64 - 1, 0], "uint64")})
    for values in (frame, pd.MultiIndex.from_frame(frame)):
        assert_same(rk.hash_keys(values), plain_keys([["a", 2**62 + 1, 2**64 - 1], ["b", 3, 0]]))


def test_empty_columns():
    kinds = (pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string()), pa.null())
    columns = [*(pa.chunked_array([], kind) for kind in kinds), *(pa.array([], kind) for kind in kinds)]
    for values in (*columns, np.array([]), rk.Tensor([]), pd.Series([]), pd.Categorical([])):
        assert_same(rk.hash_keys(values), np.empty(0, "int64"))
    assert_same(rk.hash_keys(pa.array(["", ""])), plain_keys(["", ""]))


WITH_NULL = ["a", "b", None, "c", None]


@each(
    none=lambda: WITH_NULL,
    nan=lambda: ["a", 1, float("nan")],
    in_place_of_a_row=lambda: [["a"], ["b"], None],
    masked=lambda: np.ma.array([1, 2, 3], mask=[0, 0, 1]),
    string_dtype=lambda: string_dtype(WITH_NULL, na_object=None),
    series=lambda: pd.Series(WITH_NULL),
    python_strings=lambda: pd.Series(WITH_NULL, dtype="string[python]"),
    objects=lambda: pd.Series(["a", 1, pd.NA], dtype=object),
    integers_made_floats=lambda: pd.Series([1, 2, None]),
    nullable=lambda: pd.array([1, 2, None]),
    categorical=lambda: pd.Categorical(WITH_NULL),
    sliced=lambda: sliced(WITH_NULL, pa.string_view()),
    chunked=lambda: chunked([1, 2, None]),
    null_index=lambda: pa.array(WITH_NULL).dictionary_encode(),
    null_in_dictionary=lambda: pa.DictionaryArray.from_arrays(pa.array([1, 1, 0, None]), pa.array([None, "a"])),
    polars=lambda: pl.Series(WITH_NULL),
)
def test_a_missing_value_is_refused_with_its_position(make):
    with raises(ValueError, "values[2] is null"):
        rk.hash_keys(make())


@pytest.mark.parametrize(
    ("values", "position", "name"),
    [
        (1.0, "", "float"),
        ({"a"}, "", "set"),
        ([["a", "b"], [1, 2.0]], "[1, 1]", "float"),
        ([1, True], "[1]", "bool"),
        ([1, np.True_], "[1]", "bool"),
        ([1, np.timedelta64(1, "ns")], "[1]", "timedelta64"),
        ([np.array([1], "M8[ns]")], "[0]", "ndarray"),
        (np.array([["a"], [np.float32(1)]], object), "[1, 0]", "float32"),
        (np.ones((2, 2)), "[0, 0]", "float64"),
        (np.array([1], "M8[ns]"), "[0]", "datetime64"),
        (rk.Tensor([True]), "[0]", "bool"),
        (pd.array([True]), "[0]", "bool"),
        (pd.Categorical(["a", "a", 0.5]), "[2]", "float"),
        (pa.array([1.0]).dictionary_encode(), "[0]", "float64"),
        (pa.array([True]), "[0]", "bool"),
        (pa.array([1], pa.date32()), "[0]", "'tdD'"),
    ],
    ids=itertools.count(),
)
def test_another_type_is_refused_with_its_position(values, position, name):
    with raises(TypeError, f"values{position} has the type {name}"):
        rk.hash_keys(values)


@each(list=list, unicode=np.array, objects=lambda values: np.array(values, object))
def test_a_lone_surrogate_is_refused(make):
    with raises(ValueError, "values[1, 0] has a lone surrogate"):
        rk.hash_keys(make([["a", "b"], ["c\ud800", "\udfff"]]))


def test_bad_nesting_and_seeds_are_refused():
    for ragged in ([["a"], ["b", "c"]], [["a"], "b"], ["a", ["b"]]):
        with raises(ValueError, "differing lengths", "values[1]"):
            rk.hash_keys(ragged)
    endless = []
    endless.append(endless)
    with raises(ValueError, "nested deeper"):
        rk.hash_keys(endless)
    for seed, kind in ((-1, ValueError), (2**64, ValueError), (1.0, TypeError), (True, TypeError)):
        with raises(kind, "seed"):
            rk.hash_keys("a", seed=seed)


@each(tensor=rk.Tensor, numpy=np.array, torch=torch_tensor, series=pd.Series, arrow=pa.array)
def test_jit_records_the_hashing_of_an_input(make):
    step = Compiled(lambda ids: rk.hash_keys(ids, seed=1))
    for count in range(1, 4):
        ids = list(range(count, 2 * count))
        assert_same(step(make(ids)), plain_keys(ids, 1))
    assert step.runs == 1


@each(
    strings=lambda ids: list(map(str, ids)),
    numbers=list,
    huge_numbers=lambda ids: [number + 2**70 for number in ids],
    rows=lambda ids: (np.array(ids), ids),
    bytearray=bytearray,
)
def test_jit_follows_other_arguments(make):
    step = rk.jit(lambda values, seed: rk.hash_keys(values, seed=seed))
    for ids, seed in (([1, 2], 0), ([1, 2], 0), ([3, 4], 0), ([3, 4], 1)):
        assert_same(step(make(ids), np.int64(seed)), rk.hash_keys(make(ids), seed=seed))


@each(
    list=list,
    integers=np.array,
    tensor=rk.Tensor,
    unicode=lambda ids: np.array(ids).astype("U2"),
    swapped=lambda ids: np.array(ids).astype(">U2"),
    padded_bytes=lambda ids: np.array(ids).astype("S"),
    objects=lambda ids: np.array(ids, object),
    string_dtype=lambda ids: string_dtype(list(map(str, ids))),
    series=lambda ids: pd.Series(ids).astype(str),
    categorical=pd.Categorical,
    polars=lambda ids: pl.Series(ids).cast(str),
)
def test_jit_sees_changes_to_captured_values(make):
    ids = list(range(20))
    values = make(ids)
    steps = rk.jit(lambda: rk.hash_keys(values)), rk.jit(lambda: rk.hash_keys([values])[0])
    for turn, step in itertools.product(range(3), steps * 2):
        values[0], ids[0] = values[turn + 1], ids[turn + 1]
        keys = step()
        assert_same(keys, plain_keys(ids))
        keys[:] = 0
