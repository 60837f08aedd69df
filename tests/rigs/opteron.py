"""An emulated CPU of AMD's family 10h, which has no SSSE3, SSE4.1 or AVX."""

import os
import subprocess
import sys

import pytest

OPTERON = ["qemu-x86_64", "-cpu", "Opteron_G3,misalignsse=off"]  # qemu cannot emulate that feature, and would warn


def require_numpy_on_opteron():
    trial = subprocess.run([*OPTERON, sys.executable, "-c", "import numpy"], capture_output=True, text=True)
    if trial.returncode and (core := os.environ.get("OPENBLAS_CORETYPE")):
        pytest.fail(f"OPENBLAS_CORETYPE={core} makes numpy use instructions that the Opteron lacks; unset it", False)
    assert trial.returncode == 0, trial.stderr
