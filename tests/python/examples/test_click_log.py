"""Reading a click log, and deciding what its columns are."""

import numpy as np
import pytest
from click_features import CATEGORIES, IGNORE, NUMBERS, categories_in, decide, describe, encode
from click_log import DataError, Log, read_log

PLAIN = "clicked,user,keywords\n" + "1,zoë,shoes|running\n0,bob,\n" * 5
COUNTS = ["0", "1", "1", "2", "0", "3", "", "1", "250", "4"]


def write(tmp_path, data):
    (path := tmp_path / "clicks.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def log_of(**columns):
    count = len(next(iter(columns.values())))
    return Log(columns, [0.0] * count, list(range(2, count + 2)))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , ").replace("|", " | "),
        PLAIN.replace("shoes|running", '"shoes|\nrunning"').replace("clicked", '"Clicked"'),
        PLAIN.replace("bob,", "bob").replace("ë", "e\u0308"),
        PLAIN.replace("1,", "TRUE,").replace("0,", "0.0,"),
        PLAIN.replace("1,", "1E+00,").replace("0,bob", "no,bob"),
        "Clicks in May\n\n" + PLAIN + ",,\n\n",
        ",keywords,user,clicked\n" + "7,shoes|running,zoë,1\n8,,bob,0\n" * 5,
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    clicks = read_log(write(tmp_path, text))
    assert (list(clicks.columns), clicks.labels) == (["user", "keywords"], [1, 0] * 5)
    assert clicks.columns["user"] == ["zoë", "bob"] * 5
    assert [categories_in(cell) for cell in clicks.columns["keywords"]] == [["shoes", "running"], []] * 5


def test_a_whole_number_is_one_category_with_or_without_a_point():
    assert categories_in("7.0|70") == categories_in("7|70.00") != categories_in("7.01|70")


def test_the_label_and_the_encoding_can_be_named_and_a_quoted_comma_is_text(tmp_path):
    text = PLAIN.replace("clicked", "Bought").replace("zoë", '"zoë, jr"')
    clicks = read_log(write(tmp_path, text.encode("cp1252")), "bought", "cp1252")
    assert (clicks.labels[0], clicks.columns["user"][0]) == (1, "zoë, jr")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "empty"),
        (PLAIN.encode("cp1252"), "not utf-8 text.*--encoding"),
        ("a,b\n1,2\n", "--label"),
        ("label,click,a\n", "both 'label' and 'click'"),
        ("label,a,A\n", "two columns are called 'a'"),
        ("label\n1\n", "only column"),
        ("label,a\n1,x\n", "at least 10 examples"),
        (PLAIN + "2,ann,\n", "line 12: clicked is '2', not 0 or 1"),
        (PLAIN + ",ann,\n", "line 12: clicked is '', not 0 or 1"),
        (PLAIN + "1,ann,a,b\n", "line 12 has 4 fields, and the header has 3"),
        (PLAIN + '1,"ann,a\n', "line 12: unexpected end of data"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    with pytest.raises(DataError, match=cause):
        read_log(write(tmp_path, data))


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("extra", [[], [""]])
def test_criteos_layout_needs_no_header(tmp_path, delimiter, extra):
    row = delimiter.join(["1", "", *map(str, range(2, 14)), *["68fd1e64"] * 25, "", *extra]) + "\n"
    log = read_log(write(tmp_path, row * 10))
    assert (log.labels, log.lines) == ([1] * 10, list(range(1, 11)))
    assert [log.columns[name][0] for name in ("i1", "i13", "c1", "c26")] == ["", "13", "68fd1e64", ""]
    with pytest.raises(DataError, match="--label"):
        read_log(write(tmp_path, delimiter.join(f"x{place}" for place in range(40)) + "\n" + row * 10))


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("visits", COUNTS, NUMBERS),
        ("visits", [f"{cell}.0" if cell else "NA" for cell in COUNTS], NUMBERS),
        ("user_clicks", COUNTS, NUMBERS),
        ("bid", COUNTS, NUMBERS),
        ("price", ["1.5", "2.25", "0.75"], NUMBERS),
        ("i3", ["1", "2", "3"], NUMBERS),
        *((name, COUNTS, CATEGORIES) for name in ("user", "userid", "shop_id", "ad id", "c14")),
        ("shop", [str(1000 + place % 7) for place in range(20)], CATEGORIES),
        ("area", [f"0{cell}" for cell in COUNTS], CATEGORIES),
        ("site", ["68fd1e64", "12345678", "68fd1e64", "1234e567"], CATEGORIES),
        ("keywords", ["a|b", "a|c", "b|c"], CATEGORIES),
        ("id", ["10000000", "10000001", "10000002"], IGNORE),
        ("request", ["a", "b", "", "c"], IGNORE),
        ("notes", ["", "", ""], IGNORE),
    ],
)
def test_a_column_is_taken_for_what_it_looks_like(name, cells, role):
    assert decide(log_of(**{name: cells}, other=["x"] * len(cells)), {})[name].role == role


def test_the_user_overrules_a_guess_and_is_told_the_rest():
    log = log_of(a=COUNTS, b=COUNTS, user=COUNTS, row=list("0123456789"), views=[*COUNTS[:-1], "1,382"])
    assert describe(decide(log, {"a": CATEGORIES, "b": IGNORE, "user": NUMBERS})).splitlines() == [
        "Numbers: user",
        "Categories: a",
        "Categories (mostly numbers, but line 11 has '1,382'): views",
        "Left out: b",
        "Left out (different in every row): row",
    ]
    with pytest.raises(DataError, match="line 11: views is '1,382', not a plain number"):
        encode(log, decide(log, {"views": NUMBERS}))
    with pytest.raises(DataError, match="--ignore names 'c', but the columns"):
        decide(log, {"c": IGNORE})
    with pytest.raises(DataError, match="every column is empty, different in every row or ignored"):
        decide(log_of(row=list("abc")), {})


def test_a_doubtful_number_is_pointed_out():
    log = log_of(a=["7", "1.382", "7"], b=["7.5", "1.382", "7"], c=["1.5", "#DIV/0!", "2.5"])
    assert describe(decide(log, {})).splitlines() == [
        "Numbers ('1.382' on line 3 is read as a fraction): a",
        "Numbers: b",
        "Left out (mostly numbers, but line 3 has '#DIV/0!'): c",
    ]


def test_a_batch_has_its_examples_numbers_and_bags():
    log = log_of(price=["0,5", "", "\N{MINUS SIGN}2e1", "7"], words=["a|b", "", "b", "c|a|c"])
    clicks = encode(log, decide(log, {}))
    a, b, _, c, _, _ = clicks.bags[0].ids
    batch = clicks.take(np.array([3, 1, 0, 2]))
    np.testing.assert_array_equal(batch.numbers, [[7], [np.nan], [0.5], [-20]])
    assert (batch.bags[0].ids.tolist(), batch.bags[0].starts.tolist()) == ([c, a, c, a, b, b], [0, 3, 3, 5])
    assert len({a, b, c}) == 3
    common = clicks.take(np.array([0, 2])).without_rare(2, [[]]).bags[0]
    assert (common.ids.tolist(), common.starts.tolist(), common.lengths.tolist()) == ([b, b], [0, 1], [1, 1])
    assert clicks.take(np.array([0, 2])).without_rare(3, [[a]]).bags[0].ids.tolist() == [a]
