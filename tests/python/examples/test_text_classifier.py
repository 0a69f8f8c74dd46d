import json
import random
import re
import sys
import zlib

import numpy as np
import pytest
import text_classifier
from support.stored import SHARED

import rowkit as rk

KEYWORDS = {"weather": "forecast", "alarm": "wake", "music": "play", "oos": "penguin"}
FILLER = ["please", "can", "you", "the", "my", "now", "for", "me"]


def examples(labels, count, ending=""):
    rng = random.Random(count)
    return [
        [" ".join([*rng.sample(FILLER, rng.randint(0, 5)), KEYWORDS[label] + ending]), label]
        for label in labels
        for _ in range(count)
    ]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_accuracy_counts_the_test_queries_that_were_learnt(run_example, tmp_path, dtype):
    intents = ["weather", "alarm", "music"]
    # Only character n-grams connect "playing" to "play", and no model can get the mislabelled query right.
    test = [*examples(intents, 10, ending="ing"), *examples(["oos"], 9), ["forecast", "music"]]
    data = {"train": examples(intents, 100), "oos_train": examples(["oos"], 50), "test": test}
    (tmp_path / "data.json").write_text(json.dumps(data), encoding="utf-8-sig")
    result = run_example("text_classifier.py", tmp_path / "data.json", "--dtype", dtype)
    assert result.returncode == 0, result.stderr
    assert result.stdout == "350 training queries in 4 classes\nTest accuracy: 97.5% (39 of 40 queries)\n"


def test_the_quantised_table_is_the_one_that_is_tested(tmp_path, monkeypatch, capsys):
    # Four bits cannot tell the scores of "b" and "c" apart, so the first of them wins.
    table = rk.Tensor(np.tile([0.0, 0.99, 1.0], (text_classifier.NUM_ROWS, 1)), "float32")
    (tmp_path / "data.json").write_text(json.dumps({"train": [["hi", c] for c in "abc"], "test": [["hi", "c"]]}))
    monkeypatch.setattr(text_classifier, "train", lambda *_: table)
    monkeypatch.setattr(sys, "argv", ["text_classifier.py", str(tmp_path / "data.json"), "--bits", "8", "4"])
    text_classifier.main()
    assert capsys.readouterr().out.splitlines()[2:] == [
        "At 8 bits: 100.0% (1 of 1 queries), in 2.9 MB instead of 3.1 MB",
        "At 4 bits: 0.0% (0 of 1 queries), in 2.6 MB instead of 3.1 MB",
    ]


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data")
def test_eight_bits_lose_under_three_tenths_of_a_point_on_clinc150(run_example):
    result = run_example("text_classifier.py", SHARED / "clinc150" / "data_small.json", "--bits", "8")
    exact, quantized = (int(count.replace(",", "")) for count in re.findall(r"([\d,]+) of 4,500", result.stdout))
    assert exact > 0.89 * 4500
    assert exact - quantized < 0.003 * 4500


def test_features_are_words_pairs_and_character_grams_under_a_stable_hash():
    names = ["word go", "word on", "pair go on", "<go", "go>", "<go>", "<on", "on>", "<on>"]
    assert text_classifier.features("Go on!").tolist() == [zlib.crc32(name.encode()) % 2**18 for name in names]


def test_one_graph_serves_every_batch_and_empty_queries():
    step = text_classifier.compile_step(rk.Parameter(rk.zeros((text_classifier.NUM_ROWS, 2))))

    def loss(queries, labels):
        return float(step(*text_classifier.pack([text_classifier.features(q) for q in queries]), np.array(labels)))

    assert loss(["good day", "bad night", "?"], [0, 1, 0]) == pytest.approx(np.log(2))
    assert loss(["good day"], [0]) < 0.1
    assert step.traces == 1


def test_accents_read_the_same_however_they_were_saved(tmp_path):
    data = {"train": [["th\u00e9", "caf\u00e9"]], "test": [["the\u0301", "cafe\u0301"]]}
    (tmp_path / "data.json").write_text(json.dumps(data))
    training, test = text_classifier.read_data(tmp_path / "data.json")
    assert training == test == [("th\u00e9", "caf\u00e9")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"query,label\n", "not JSON.*line 1"),
        ('{"train": [["café", "food"]]}'.encode("latin-1"), "not UTF-8"),
        (b"[1, 2]", 'no "train" examples'),
        (b'{"train": [["a", "b"]], "test": []}', 'no "test" examples'),
        (b'{"train": "text", "test": [["a", "b"]]}', '"train" is not a list'),
        (b'{"train": [["a", "b"]], "test": [["a", "b"], ["a", 3]]}', r"test\[1\] is not a \[query, label\] pair"),
        (b'{"train": [["alarm", "wake me"]], "test": [["alarm", "ring"]]}', r"label of test\[0\], 'ring'; pairs are"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "data.json").write_bytes(data)
    with pytest.raises(text_classifier.DataError, match=cause):
        text_classifier.read_data(tmp_path / "data.json")


def test_a_missing_file_gets_one_line(run_example, tmp_path):
    result = run_example("text_classifier.py", tmp_path / "absent.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"error: .*absent\.json: No such file or directory\n", result.stderr)
