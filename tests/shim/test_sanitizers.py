"""The shim's other tests, with a shim that is built with a sanitizer."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from rigs.service import ROOT

SANITIZERS = {"thread": "libtsan.so", "address": "libasan.so", "undefined": "libubsan.so"}  # the slowest first
SETTINGS = {"UCX_MEM_EVENTS": "no"}  # UCX's hooks crash any program under ThreadSanitizer
OPTIONS = {"ASAN_OPTIONS": "detect_leaks=0", "UBSAN_OPTIONS": "print_stacktrace=1", "TSAN_OPTIONS": "exitcode=0"}
IN_OPEN_MPI = "interceptor_via_fun:orte_rml_oob_send_buffer_nb\n"  # its launcher reads freed memory at an abort


def findings(folder, sanitizer):
    """ThreadSanitizer cannot see an MPI's own locks, so only the accesses that the shim itself makes count."""
    reports = [report for log in folder.glob("report.*") for report in log.read_text().split("=" * 18 + "\n")]
    return [report for report in reports if sanitizer != "thread" or re.search(r"#[01] .*librankwatch", report)]


@pytest.mark.long
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_a_sanitizer_finds_nothing(sanitizer, tmp_path):
    build, shim = runpy.run_path(ROOT / "hatch_build.py"), tmp_path / "librankwatch.so"
    flags = [*build["SHIM_FLAGS"], "-g", f"-fsanitize={sanitizer}"]
    build["compile_c"](sorted((ROOT / "src/shim").glob("*.c")), shim, flags)
    runtime = subprocess.check_output(["cc", f"-print-file-name={SANITIZERS[sanitizer]}"], text=True).strip()
    # The shim runs before its own constructors, so an empty library that is initialised first starts the sanitizer.
    starter, first = tmp_path / "starter.so", ["-shared", "-nostartfiles", "-Wl,-z,initfirst"]
    subprocess.run(["cc", *first, f"-fsanitize={sanitizer}", "-xc", "/dev/null", "-o", starter], check=True)
    options = {name: f"{value}:log_path={tmp_path}/report" for name, value in OPTIONS.items()}
    (tmp_path / "known").write_text(IN_OPEN_MPI)
    options["ASAN_OPTIONS"] += f":suppressions={tmp_path}/known"
    environment = os.environ | SETTINGS | options | {"PRELOAD_UNDER_TEST": f"{runtime}:{shim}:{starter}"}
    tests = Path(__file__).parent
    flags = ["-qx", "--tb=short", "--basetemp", tmp_path / "inner"]
    if sanitizer != "undefined":  # the others wrap dlopen, refuse RTLD_DEEPBIND and lose the caller's run path
        flags += ["-k", "not (deep-no_plt or callers_run_path)"]
    result = subprocess.run([sys.executable, "-m", "pytest", *flags, tests], env=environment)
    assert findings(tmp_path, sanitizer) == []
    assert result.returncode == 0
