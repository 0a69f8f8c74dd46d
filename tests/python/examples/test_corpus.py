# ruff: noqa: RUF001
import sysconfig
import unicodedata
from pathlib import Path

import corpus
import pytest

TEXT = "Le café près de la rivière n’ouvre qu’à midi,\net il ferme tôt.\n" * 100


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The cat, the _hat_; well-known in 1984 (mp3)!", "the cat the hat well known in mp3"),
        ("Don't don’t ‘quoted’ dogs'", "don't don't quoted dogs"),
        ("Ёлка «Москва» — город.", "ёлка москва город"),
        ("Ο ΛΟΓΟΣ, ο λογος", "ο λογος ο λογος"),
        ("كَتَبَ الولـــد، الدرس؟", "كَتَبَ الولد الدرس"),
        ("می\u200cروم \u200fخانه", "می\u200cروم خانه"),
        ("한국어 문장입니다.", "한국어 문장입니다"),
        ("हिन्दी एक भाषा है।", "हिन्दी एक भाषा है"),
        ("தமிழ் ஒரு மொழி.", "தமிழ் ஒரு மொழி"),
        ("İstanbul Straße", "istanbul straße"),
        ("ﬁne\u00a0hy\u00adphen ＷＩＤＥ", "fine hyphen wide"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_words_stay_whole_in_every_script(text, words, form):
    assert corpus.tokenise(unicodedata.normalize(form, text)) == words.split()


def test_ids_spell_the_text_without_its_rare_words():
    common = [f"word{i}" for i in range(12) for _ in range(100 + i)]
    text = corpus.encode(" ".join(["rare", *common, "rare"]))
    assert [text.words[i] for i in text.ids] == common
    assert text.words == [f"word{i}" for i in reversed(range(12))]
    assert text.counts.tolist() == list(reversed(range(100, 112)))


def test_a_long_text_is_not_cut_inside_a_word():
    words = [f"{'long' * 20}{i}" for i in range(11)]
    text = corpus.encode(" ".join(words * 2500))
    assert text.words == words
    assert text.counts.tolist() == [2500] * 11


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    (tmp_path / "windows.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert corpus.tokenise(corpus.read_file(tmp_path / "windows.txt")) == corpus.tokenise(TEXT)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"\xef\xbb\xbf \r\n", "empty", id="blank"),
        pytest.param(b"only four words here", "too short.*found 4$", id="short"),
        pytest.param(b"again and " * 1000, "too short.*different words.*found 2$", id="repetitive"),
        pytest.param("没有空格的文字".encode() * 1000, "spaces between", id="no-spaces"),
        pytest.param("tea\ncafé au lait".encode("latin-1"), "not UTF-8.*0xe9 on line 2", id="latin-1"),
        pytest.param(TEXT.encode("utf-16"), "not UTF-8", id="utf-16"),
        pytest.param("plain words".encode("utf-16-le"), "not UTF-8.*UTF-16", id="utf-16-le"),
        pytest.param("простые слова".encode("utf-16-be"), "not UTF-8.*UTF-16", id="utf-16-be"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(corpus.TextError, match=cause):
        corpus.encode(corpus.read_file(tmp_path / "text"))


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(corpus.TextError, match="directory"):
        corpus.read_file(tmp_path)


def test_a_huge_file_is_refused_with_the_limit(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(corpus.MAX_FILE_BYTES + 1)
    with pytest.raises(corpus.TextError, match="limit of 100 MB"):
        corpus.read_file(tmp_path / "huge")


MODULE = '''\
# Copyright 2001 Somebody.
# Provided as is.
#
# A comment about the module.
def add(a, b):
    """Return the "sum" of both, as operator.add() does.

    >>> add(one, two)
    three

        total = add(a, b) + 1
    """
    template = """not a docstring"""
    return "# not a comment"  # A comment about the module.
'''


def test_only_prose_is_taken_from_a_module():
    assert list(corpus.prose_lines(MODULE)) == [
        "A comment about the module",
        "Return the sum of both as does",
        "A comment about the module",
    ]


def test_the_library_is_read_without_tests_packages_or_repeats(tmp_path, monkeypatch):
    files = {"b.py": "second", "a.py": "first", "json/c.py": "first", "test/d.py": "no", "site-packages/e.py": "no"}
    for name, comment in files.items():
        Path(tmp_path, name).parent.mkdir(exist_ok=True)
        Path(tmp_path, name).write_text(f"# {comment}\n")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    assert corpus.read_standard_library() == "first\nsecond"
