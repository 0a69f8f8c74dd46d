import random
import re
import signal
import subprocess
import sys

import corpus
import numpy as np
import pytest
import word_vectors
from support.stored import SAMPLES, flip

import rowkit as rk
from rowkit import _cli

SYNONYMS = [
    ("sofa", "couch"),
    ("дорога", "путь"),
    ("σπίτι", "οικία"),
    ("पानी", "नीर"),
    ("வீடு", "இல்லம்"),
    ("사람", "인간"),
    ("بيت", "منزل"),
    ("can't", "cannot"),
]


@pytest.fixture
def text_file(tmp_path):
    """Sentences in which the two words of a pair, and no others, stand in the same slot."""
    rng = random.Random(0)
    sentences = []
    for _ in range(1500):
        topic = rng.randrange(len(SYNONYMS))
        word = rng.choice(SYNONYMS[topic])
        sentences.append(f"The big{topic} old{topic} {word} runs{topic} far{topic}.\n")
    path = tmp_path / "text.txt"
    path.write_text("".join(sentences), encoding="utf-8")
    return path


def neighbours(output):
    lines = output.split("Nearest neighbours:\n")[1].splitlines()
    return {word.strip(): others.strip().split(", ") for word, others in (line.split(":") for line in lines)}


def test_planted_synonyms_are_nearest_neighbours(run_example, text_file):
    result = run_example("word_vectors.py", text_file, "--device", "cpu", "--words", *(w.upper() for w, _ in SYNONYMS))
    assert result.returncode == 0, result.stderr
    assert [(word, others[0]) for word, others in neighbours(result.stdout).items()] == SYNONYMS
    assert re.search(r"100%.*loss \d\.\d+", result.stderr)
    assert re.search(r"[\d,]+ pairs per second", result.stdout)
    assert re.search(rf"Instruction set: {rk.info()['isa']}, threads: \d+, device: cpu", result.stdout)


def test_two_runs_choose_the_same_words_and_neighbours(run_example, text_file):
    first, second = (neighbours(run_example("word_vectors.py", text_file, "--pairs", "50000").stdout) for _ in range(2))
    assert len(first) >= 3
    assert first == second


@pytest.fixture
def run_main(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["word_vectors.py", *map(str, arguments)])
        word_vectors.main()
        return capsys.readouterr().out

    return run


def test_saved_vectors_are_queried_again_without_training(run_main, monkeypatch, text_file):
    saved = text_file.with_name("my vectors")
    trained = neighbours(run_main(text_file, "--device", "cpu", "--pairs", 200_000, "--save", saved))
    text_file.unlink()
    monkeypatch.delattr(word_vectors, "train")
    assert trained
    assert neighbours(run_main("--load", saved)) == trained
    assert _cli.main(["quantize", str(saved), f"{saved}.small"]) == 0
    found = neighbours(run_main("--load", f"{saved}.small", "--words", *(word for word, _ in SYNONYMS)))
    assert [(word, others[0]) for word, others in found.items()] == SYNONYMS
    flip(saved, -1)
    with pytest.raises(SystemExit, match="checksum of tensor 'vectors'"):
        run_main("--load", saved)


@pytest.fixture
def exported(run_main, text_file):
    """A file in word2vec's format, and the words and vectors that it must hold."""
    saved, path = text_file.with_name("saved"), text_file.with_name("vectors.txt")
    run_main(text_file, "--device", "cpu", "--pairs", 5000, "--save", saved, "--word2vec", path)
    return path, *word_vectors.load_vectors(saved)[:2]


def test_word2vec_s_format_holds_the_exact_vectors_also_of_a_loaded_file(run_main, exported):
    path, words, vectors = exported
    sizes, *rows = (line.split(" ") for line in path.read_text("utf-8").splitlines())
    assert (sizes, [row[0] for row in rows]) == ([str(size) for size in vectors.shape], words)
    assert np.array_equal(np.array([row[1:] for row in rows], np.float32), vectors)
    run_main("--load", path.with_name("saved"), "--word2vec", path.with_name("again"))
    assert path.with_name("again").read_bytes() == path.read_bytes()


def test_gensim_opens_word2vec_s_format(exported):
    path, words, vectors = exported
    opened = pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format(path)
    assert opened.index_to_key == words
    assert np.array_equal(opened.vectors, vectors)


@pytest.mark.parametrize("other", ["--save", "--load"])
def test_word2vec_s_format_does_not_replace_saved_vectors(run_main, capsys, tmp_path, other):
    with pytest.raises(SystemExit):
        run_main(other, tmp_path / "vectors", "--word2vec", tmp_path / "vectors")
    assert f"--word2vec would overwrite the file of {other}" in capsys.readouterr().err


def test_the_sample_of_saved_vectors(run_main):
    found = neighbours(run_main("--load", SAMPLES / "word-vectors-v1.safetensors"))
    assert found == {"north": ["northeast", "east", "south"]}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SAMPLES / "absent"], "No such file"),
        ([__file__], "not a safetensors file"),
        ([SAMPLES / "plain.safetensors"], "its format is None"),
        ([SAMPLES / "word-vectors-v1.safetensors", "--words", "west"], "no vector for .*west"),
    ],
)
def test_what_cannot_be_loaded_gets_one_line(run_main, arguments, cause):
    with pytest.raises(SystemExit, match=f"^error: {re.escape(str(arguments[0]))}: .*{cause}.*$"):
        run_main("--load", *arguments)


@pytest.mark.parametrize("target", ["absent/vectors", ".", "text.txt"])
@pytest.mark.parametrize("option", ["--save", "--word2vec"])
def test_a_bad_place_to_save_is_refused_before_training(run_main, capsys, text_file, option, target):
    with pytest.raises(SystemExit):
        run_main(text_file, option, text_file.parent / target)
    output, errors = capsys.readouterr()
    assert (output, f"error: {option}" in errors) == ("", True)


def test_the_default_text_is_the_standard_library(run_example):
    result = run_example("word_vectors.py", "--pairs", "2000000")
    assert result.returncode == 0, result.stderr
    found = neighbours(result.stdout)
    assert list(found) == word_vectors.LIBRARY_QUERIES
    assert {"stderr", "stdin"} & set(found["stdout"])
    assert {"day", "year", "week"} & set(found["month"])


def test_the_step_is_recorded_only_for_a_full_batch_and_for_the_last(text_file):
    text = corpus.encode(corpus.read_file(text_file))
    words, contexts = (rk.Parameter(rk.uniform((len(text.words), 8), -0.1, 0.1, seed=seed)) for seed in (0, 1))
    step = word_vectors.compile_step(text, words, contexts)
    batches = list(word_vectors.batches(text, 200_000, "cpu"))
    lengths = [len(centres) for centres, _ in batches]
    losses = [float(step(*batch)) for batch in batches]
    assert sum(lengths) == 200_000
    assert len(set(lengths)) == step.traces == 2
    assert "op by op" not in step.explain()
    assert losses[0] / lengths[0] == pytest.approx((1 + word_vectors.NEGATIVES) * np.log(2), rel=0.01)
    assert losses[-1] / lengths[-1] < 0.6 * losses[0] / lengths[0]


def test_each_replay_draws_other_negatives():
    size = 20_000
    text = corpus.Corpus([f"w{id}" for id in range(size)], np.full(size, 5), np.arange(size, dtype=np.int32))
    words, contexts = word_vectors.make_tables(size, "cpu")
    step, pair = word_vectors.compile_step(text, words, contexts), rk.zeros((1, 1), "int32")
    for _ in range(4):
        step(pair, pair)
    assert (step.traces, np.count_nonzero(contexts.numpy().any(axis=1))) == (1, 1 + 4 * word_vectors.NEGATIVES)


def test_pairs_lie_within_the_window_and_nearer_ones_come_more_often():
    size = 5_000
    text = corpus.Corpus([f"w{id}" for id in range(size)], np.full(size, 5), np.arange(size, dtype=np.int32))
    centres, neighbours = map(np.concatenate, zip(*word_vectors.batches(text, 150_000, "cpu"), strict=True))
    assert len(np.unique(centres)) == size
    shares = np.bincount((neighbours - centres).ravel() + 2) / len(centres)
    assert shares == pytest.approx([1 / 6, 1 / 3, 0, 1 / 3, 1 / 6], abs=0.005)


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [({}, "cpu"), ({"cuda:0": "CUDA stand-in"}, "cpu"), ({"cuda:0": "NVIDIA H100", "cuda:1": "NVIDIA H100"}, "cuda:0")],
)
def test_the_default_device_is_the_first_real_gpu(monkeypatch, gpus, expected):
    monkeypatch.setattr(rk, "info", lambda: {"gpu_names": gpus})
    assert word_vectors.default_device() == expected


@pytest.mark.skipif("cuda:0" not in rk.info()["devices"], reason="needs a cuda device")
def test_a_gpu_finds_the_same_neighbours(run_example, text_file):
    cpu, gpu = (run_example("word_vectors.py", text_file, "--pairs", "2500", "--device", on) for on in ("cpu", "cuda"))
    assert gpu.returncode == 0, gpu.stderr
    assert "Device: cuda:0" in gpu.stdout
    assert neighbours(gpu.stdout) == neighbours(cpu.stdout)


def test_the_loss_is_not_read_at_every_step(monkeypatch, text_file):
    reads = []
    monkeypatch.setattr(word_vectors, "REPORT_SECONDS", 1000)
    monkeypatch.setattr(rk.Tensor, "__float__", lambda loss: reads.append(loss) or 0.0)
    word_vectors.train(corpus.encode(corpus.read_file(text_file)), 20_000, "cpu")
    assert len(reads) == 2


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_an_absent_device_gets_one_line(run_example, text_file, device):
    result = run_example("word_vectors.py", text_file, "--device", device)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"error: --device: .+\n", result.stderr)


def test_a_missing_file_gets_one_line(run_example, tmp_path):
    result = run_example("word_vectors.py", tmp_path / "absent.txt")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"error: {tmp_path / 'absent.txt'}: No such file or directory\n"


def test_an_unknown_word_is_refused_before_training(run_example, text_file):
    result = run_example("word_vectors.py", text_file, "--words", "sofa", "zebra")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"error: .*absent or too rare.*: zebra\n", result.stderr)


def test_ctrl_c_leaves_no_traceback(text_file):
    command = [sys.executable, word_vectors.__file__, text_file, "--pairs", "1000000000"]
    # A program started in the background inherits an ignored SIGINT, but a handled one is reset to the default.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, previous)
    with process:
        try:
            process.stderr.read(len("\rTraining"))
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors
