import re

import numpy as np
import pytest
from graph_classifier import main
from support.stored import SHARED

CORA = SHARED / "cora/cora.npz"


def communities():
    """Three classes that cite among themselves. Half of the papers have no words, so only the edges can label them."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    source = rng.integers(120, size=600)
    return {
        "features": np.eye(3, dtype=np.uint8)[labels] * (np.arange(120) < 60)[:, None],
        "labels": labels,
        "edges": np.stack([source, (source + 3 * rng.integers(40, size=600)) % 120]),
        "train": np.arange(30, 75),
        "valid": np.arange(75, 90),
        "test": np.arange(90, 120),
    }


def run(tmp_path, capsys, arrays, *options):
    np.savez(tmp_path / "graph.npz", **{name: array for name, array in arrays.items() if array is not None})
    main([str(tmp_path / "graph.npz"), "--seeds", "1", *options])
    return capsys.readouterr().out


def means(output):
    return [float(number) for number in re.findall(r"mean test accuracy (\S+)%", output)]


def test_both_models_learn_from_the_edges(tmp_path, capsys):
    assert means(run(tmp_path, capsys, communities(), "--epochs", "60")) == [100, 100]


def test_other_spellings_of_a_graph_train_alike(tmp_path, capsys):
    plain = communities()
    other = plain | {
        "features": np.asfortranarray(plain["features"], ">f8"),
        "edges": np.concatenate([plain["edges"][::-1], plain["edges"], [[5], [5]]], 1).astype("u2"),
        "test": np.arange(120) >= 90,
    }
    assert run(tmp_path, capsys, other, "--epochs", "2") == run(tmp_path, capsys, plain, "--epochs", "2")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"valid": None}, "it lacks valid, and has features, labels"),
        ({"edges": [[0, 1], [2, 120]]}, r"edges\[1, 1\] is 120, outside \[0, 120\)"),
        ({"edges": [[0, 1]] * 3}, "2 rows, not 3; transpose"),
        ({"labels": np.zeros(120)}, "labels must be 1-D integers, not float64"),
        ({"labels": [0, 1]}, "2 labels for 120 rows"),
        ({"features": np.full((120, 3), np.nan)}, "finite numbers"),
        ({"features": np.array(None)}, "not an .npz file of plain arrays"),
        ({"train": []}, "train has no nodes"),
    ],
)
def test_a_bad_array_is_named(tmp_path, capsys, change, message):
    with pytest.raises(SystemExit, match=f"error: .*graph.npz: .*{message}"):
        run(tmp_path, capsys, communities() | change)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "No such file"), (b"", "not an .npz"), (b"1,2", "not an .npz")]
)
def test_a_bad_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "cora.npz").write_bytes(content)
    with pytest.raises(SystemExit, match=f"cora.npz: .*{message}"):
        main([str(tmp_path / "cora.npz")])


@pytest.mark.skipif(not CORA.exists(), reason="needs the Cora file")
def test_gcn_reaches_the_papers_accuracy_on_cora(capsys):
    main([str(CORA), "--model", "gcn"])
    assert means(capsys.readouterr().out) == [pytest.approx(81.5, abs=1)]
