import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch_recommender
from torch_recommender import main, summarise

PLAIN = "clicked,user,keywords\n" + "1,zoë,shoes|running\n0,bob,\n" * 5


def scores(output):
    found = re.search(r"Test log loss (\S+) \(a constant's is (\S+)\), AUC (\S+)\n", output)
    return [float(number) for number in found.groups()]


def write(tmp_path, data):
    (path := tmp_path / "clicks.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def test_it_learns_generated_clicks_and_shows_progress(capsys):
    main([])
    output, progress = capsys.readouterr()
    assert output.startswith("20,000 examples")
    loss, constant, auc = scores(output)
    assert loss < 0.55 and constant > 0.68 and auc > 0.8
    assert "Training: 100%" in progress


def test_torchrun_learns_what_one_process_does_and_its_checkpoint_loads_in_one(tmp_path, capsys):
    # 513 training examples, so that the last batch leaves one rank with nothing.
    rng = np.random.default_rng(0)
    rows = [
        f"{int(rng.random() < user / 9)},u{user},{'a|b' if user % 3 else ''}" for user in rng.integers(10, size=570)
    ]
    path, folder = str(write(tmp_path, "\n".join(["clicked,user,keywords", *rows]))), str(tmp_path / "model")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = subprocess.run(
        [*launch, f"--master-port={port}", torch_recommender.__file__, path, "--checkpoint", folder],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        timeout=240,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 4
    assert "12 categories have rows, and 12 of them are new" in result.stdout
    assert scores(result.stdout)[2] > 0.7
    for arguments in ([], ["--checkpoint", folder, "--epochs", "0"]):
        main([path, *arguments])
        assert scores(capsys.readouterr().out) == pytest.approx(scores(result.stdout), abs=0.0011)


def test_auc_counts_a_tie_as_half_and_the_constant_is_scored_on_the_same_labels():
    summary = summarise(torch.tensor([0.0, 1.0, 1.0, 2.0]), torch.tensor([0.0, 0.0, 1.0, 1.0]), np.log(1 / 4))
    assert summary == f"Test log loss 0.612 (a constant's is {-np.log(0.2 * 0.8) / 2:.3f}), AUC 0.875"


def test_it_beats_a_constant_on_a_log_in_criteos_layout(tmp_path, capsys):
    """The signal is in one count, whose values rarely repeat, and in one category. The other columns are noise."""
    rng = np.random.default_rng(0)
    counts, categories = rng.lognormal(7, 2, (5000, 13)).astype(int), rng.zipf(1.3, (5000, 26))
    odds = (counts[:, 0] / 1000) ** 0.5 * np.where(categories[:, 0] == 1, 1, 0.2)
    cells = np.hstack([counts.astype(str), np.char.mod("%08x", categories * 2654435761 % 2**32)])
    cells[rng.random(cells.shape) < 0.2] = ""
    header = ["Id", "Label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
    labels = (rng.random(5000) < odds / (1 + odds)).astype(int)
    rows = np.column_stack([np.arange(5000) + 10_000_000, labels, cells])
    main([str(write(tmp_path, "\n".join(",".join(row) for row in [header, *rows])))])
    output = capsys.readouterr().out
    assert output.splitlines()[1:4] == [
        f"Numbers: {', '.join(header[2:15]).lower()}",
        f"Categories: {', '.join(header[15:]).lower()}",
        "Left out (different in every row): id",
    ]
    loss, constant, _ = scores(output)
    assert loss < constant - 0.03


def test_a_resumed_model_keeps_its_columns(tmp_path, capsys):
    def arguments(shops):
        rows = [f"{place % 2},{shop},{place % 2}.5" for place, shop in enumerate(shops)]
        return [str(write(tmp_path, "\n".join(["label,shop,items.price", *rows]))), "--checkpoint", str(tmp_path / "m")]

    main([*arguments([1] * 99 + [50]), "--ignore", "Shop"])
    first = capsys.readouterr().out
    main([*arguments([1, 2] * 50), "--epochs", "0"])
    assert capsys.readouterr().out == first
    assert "Numbers: items.price\nLeft out: shop\n" in first
    with pytest.raises(SystemExit, match="was not made with --categories shop"):
        main([*arguments([1, 2] * 50), "--categories", "shop"])
    with pytest.raises(SystemExit, match=r"the model needs a column called 'items\.price'"):
        main([str(write(tmp_path, PLAIN)), "--checkpoint", str(tmp_path / "m")])


def test_another_days_file_goes_on_with_the_new_users_and_keeps_the_old(tmp_path, capsys):
    def run(users, *arguments):
        rows = [f"{user % 2},u{user},i{user % 3}" for user in np.random.default_rng(0).choice(users, 2000)]
        path = write(tmp_path, "\n".join(["clicked,user,item", *rows]))
        main([str(path), "--checkpoint", str(tmp_path / "model"), *arguments])
        return capsys.readouterr().out

    monday, tuesday = range(30), range(100, 140)
    assert "33 categories have rows, and 33 of them are new" in run(monday)
    assert scores(run(tuesday, "--epochs", "0"))[2] < 0.8
    output = run(tuesday)
    assert "73 categories have rows, and 40 of them are new" in output and scores(output)[2] == 1
    assert scores(run(monday, "--epochs", "0"))[2] == 1


def test_a_column_cannot_be_given_two_roles(capsys):
    with pytest.raises(SystemExit):
        main(["--numbers", "ad,user", "--ignore", "User"])
    assert "both --numbers and --ignore name 'user'" in capsys.readouterr().err


def test_a_missing_file_or_a_damaged_checkpoint_gets_one_line(tmp_path):
    with pytest.raises(SystemExit, match=r"^error: .*absent\.csv: No such file or directory$"):
        main([str(tmp_path / "absent.csv")])
    arguments = [str(write(tmp_path, PLAIN)), "--checkpoint", str(tmp_path)]
    main(arguments)
    (tmp_path / "manifest.json").write_text("[]")
    with pytest.raises(SystemExit, match=r"^error: .*manifest\.json: not the manifest of a checkpoint$"):
        main(arguments)
    (tmp_path / "columns.json").write_text("[]")
    with pytest.raises(SystemExit, match=r"^error: .*columns\.json is missing or damaged"):
        main(arguments)
