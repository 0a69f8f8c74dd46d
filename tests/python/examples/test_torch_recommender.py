import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch_recommender
from torch_recommender import DataError, hashed, main, read_clicks

PLAIN = "clicked,user,keywords\n" + "1,zoë,shoes|running\n0,bob,\n" * 5


def scores(output):
    return [float(number) for number in re.search(r"Test log loss (\S+), AUC (\S+)\n", output).groups()]


def write(tmp_path, data):
    (path := tmp_path / "clicks.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def test_it_learns_generated_clicks_and_shows_progress(capsys):
    main([])
    output, progress = capsys.readouterr()
    assert output.startswith("20,000 examples")
    loss, auc = scores(output)
    assert loss < 0.55 and auc > 0.8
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
    assert len(result.stdout.splitlines()) == 2
    assert scores(result.stdout)[1] > 0.7
    for arguments in ([], ["--checkpoint", folder, "--epochs", "0"]):
        main([path, *arguments])
        assert scores(capsys.readouterr().out) == pytest.approx(scores(result.stdout), abs=0.0011)


def test_auc_counts_a_tie_as_half():
    clicks = torch_recommender.Clicks(["a"], [[[]]] * 4, [0.0, 0.0, 1.0, 1.0])
    summary = torch_recommender.evaluate(lambda *_: torch.tensor([0.0, 1.0, 1.0, 2.0]), clicks, np.arange(4))
    assert summary.endswith("AUC 0.875")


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
    clicks = read_clicks(write(tmp_path, text))
    assert (clicks.columns, clicks.labels) == (["keywords", "user"], [1, 0] * 5)
    first = [hashed("keywords", "shoes") + hashed("keywords", "running"), hashed("user", "zoë")]
    assert clicks.bags == [first, [[], hashed("user", "bob")]] * 5


def test_a_whole_number_is_one_category_with_or_without_a_point():
    assert hashed("ad", "7.0|70") == hashed("ad", "7|70.00") != hashed("ad", "7.01|70")


def test_the_label_and_the_encoding_can_be_named_and_a_quoted_comma_is_text(tmp_path):
    text = PLAIN.replace("clicked", "Bought").replace("zoë", '"zoë, jr"')
    clicks = read_clicks(write(tmp_path, text.encode("cp1252")), "bought", "cp1252")
    assert (clicks.labels[0], clicks.bags[0][1]) == (1, hashed("user", "zoë, jr"))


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
        read_clicks(write(tmp_path, data))


def test_a_missing_file_or_a_damaged_checkpoint_gets_one_line(tmp_path):
    with pytest.raises(SystemExit, match=r"^error: .*absent\.csv: No such file or directory$"):
        main([str(tmp_path / "absent.csv")])
    (tmp_path / "manifest.json").write_text("[]")
    with pytest.raises(SystemExit, match=r"^error: .*manifest\.json: not the manifest of a sharded checkpoint$"):
        main([str(write(tmp_path, PLAIN)), "--checkpoint", str(tmp_path)])
