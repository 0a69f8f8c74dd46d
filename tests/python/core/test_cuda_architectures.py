"""Which GPUs the CUDA back end is built for."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CMAKE = shutil.which("cmake", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
CHOOSER = Path(__file__).parents[3] / "cmake/cuda_architectures.cmake"
COMMON = "75-real;80-real;90-real;100-real;120"


@pytest.mark.skipif(not CMAKE, reason="needs CMake")
@pytest.mark.parametrize(
    ("asked", "cards", "expected"),
    [
        ("AUTO", None, COMMON),
        ("AUTO", "NVIDIA-SMI has failed.", COMMON),
        ("AUTO", "7.0", COMMON),
        ("AUTO", "9.0", "90-real"),
        ("AUTO", r"12.0\n7.0\n7.5\n12.0", "120-real;75-real"),
        ("COMMON", "9.0", COMMON),
        ("80-real;90", "7.5", "80-real;90"),
    ],
)
def test_the_machines_own_cards_are_chosen_if_the_compiler_knows_them(tmp_path, asked, cards, expected):
    for name, output in {"nvcc": r"sm_75\nsm_90\nsm_120", "nvidia-smi": cards}.items():
        if output:
            (tmp_path / name).write_text(f"#!/bin/sh\nprintf '{output}\\n'\n")
            (tmp_path / name).chmod(0o755)
    script = tmp_path / "choose.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.20)\ninclude("{CHOOSER}")\n'
        f'choose_cuda_architectures("{asked}" chosen)\nmessage("${{chosen}}")\n'
    )
    command = [CMAKE, "-DCMAKE_CUDA_COMPILER=nvcc", "-P", script]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=True)
    assert done.stderr.strip() == expected
