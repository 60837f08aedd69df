"""The shim's other tests, with a shim that is built with a sanitizer."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from rigs.service import ROOT

SANITIZERS = {"address": "libasan.so", "undefined": "libubsan.so", "thread": "libtsan.so"}
# Neither MPI is instrumented, and neither frees all that it takes.
OPTIONS = "detect_leaks=0:ignore_noninstrumented_modules=1"


@pytest.mark.long
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_a_sanitizer_finds_nothing(sanitizer, tmp_path):
    build, shim = runpy.run_path(ROOT / "hatch_build.py"), tmp_path / "librankwatch.so"
    flags = [*build["SHIM_FLAGS"], "-g", f"-fsanitize={sanitizer}"]
    build["compile_c"](sorted((ROOT / "src/shim").glob("*.c")), shim, flags)
    runtime = subprocess.check_output(["cc", f"-print-file-name={SANITIZERS[sanitizer]}"], text=True).strip()
    options = {f"{name}_OPTIONS": f"{OPTIONS}:log_path={tmp_path}/report" for name in ("ASAN", "UBSAN", "TSAN")}
    environment = os.environ | options | {"PRELOAD_UNDER_TEST": f"{runtime}:{shim}"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "--basetemp",
        tmp_path / "inner",
        Path(__file__).parent,
    ]
    result = subprocess.run(command, env=environment)
    assert [report.read_text() for report in tmp_path.glob("report.*")] == []
    assert result.returncode == 0
