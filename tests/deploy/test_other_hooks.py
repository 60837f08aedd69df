"""The hooks for PBS, LSF and Flux, each in its own language with a stand-in for its scheduler."""

import shutil
import subprocess
import sys

import pytest

from rigs.collector import SHIM
from rigs.service import ROOT

INSTALLED = "/opt/rankwatch/lib/librankwatch.so"
PBS = """
import os, runpy, sys, types
event = types.SimpleNamespace(env=dict(os.environ), accept=lambda: os.execve("/usr/bin/env", ["env"], event.env))
sys.modules["pbs"] = types.SimpleNamespace(event=lambda: event)
runpy.run_path(sys.argv[1])
"""
FLUX = """
local set = {}
shell = {getenv = os.getenv, setenv = function(name, value) set[name] = value end}
dofile(arg[1])
for _, name in ipairs({"LD_PRELOAD", "ASAN_OPTIONS", "RANKWATCH_HOST_PRELOAD"}) do
    local value = set[name] or os.getenv(name)
    if value then print(name .. "=" .. value) end
end
"""


@pytest.fixture(params=["pbs/rankwatch.py", "lsf/job-starter", "flux/rankwatch.lua"])
def environment_after(request, tmp_path):
    shim = shutil.copy(SHIM, tmp_path)
    (hook := tmp_path / "hook").write_text((ROOT / "deploy" / request.param).read_text().replace(INSTALLED, shim))
    (tmp_path / "shell.lua").write_text(FLUX)
    command = {
        "pbs": [sys.executable, "-c", PBS, hook],
        "lsf": ["/bin/sh", hook, "/usr/bin/env"],
        "flux": [shutil.which("lua5.4"), tmp_path / "shell.lua", hook],
    }[request.param.partition("/")[0]]

    def run(**variables):
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        after = dict(line.split("=", 1) for line in done.stdout.replace(shim, "SHIM").splitlines())
        return [after.get(name) for name in ("LD_PRELOAD", "ASAN_OPTIONS", "RANKWATCH_HOST_PRELOAD")]

    return run


def test_the_shim_goes_first_and_once(environment_after, tmp_path):
    assert environment_after() == ["SHIM", "verify_asan_link_order=0", "SHIM"]
    own = environment_after(LD_PRELOAD="libm.so.6", ASAN_OPTIONS="a=$(b) c", RANKWATCH_DISABLE="0")
    assert own == ["SHIM:libm.so.6", "verify_asan_link_order=0:a=$(b) c", "SHIM"]
    assert environment_after(LD_PRELOAD=str(tmp_path / "librankwatch.so"))[0] == "SHIM"


def test_a_job_that_opts_out_and_a_node_without_the_shim_are_left_alone(environment_after, tmp_path):
    assert environment_after(RANKWATCH_DISABLE="1") == [None] * 3
    (tmp_path / "librankwatch.so").unlink()
    assert environment_after(LD_PRELOAD="libm.so.6") == ["libm.so.6", None, None]


def test_lsf_can_put_the_starter_before_any_command_line(tmp_path):
    text = (ROOT / "deploy/lsf/job-starter").read_text().replace(INSTALLED, str(SHIM))
    (hook := tmp_path / "hook").write_text(text)
    starter = text.partition("JOB_STARTER = ")[2].splitlines()[0].replace("/opt/rankwatch/lsf/job-starter", str(hook))
    line = "cd /usr; THREADS=4 printenv PWD THREADS LD_PRELOAD; exit 3"
    done = subprocess.run(["/bin/sh", "-c", f"{starter} {line}"], env={}, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (3, ["/usr", "4", str(SHIM)], "")
