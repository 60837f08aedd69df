"""What pip installs works away from the checkout."""

import shutil
import subprocess
import sys

import pytest

from rigs.mpi import job_environment
from rigs.service import ROOT


def wheel(_folder, scratch):
    """By way of the source archive, with nothing on the PATH but a C compiler."""
    tools = scratch / "tools"
    tools.mkdir()
    for name in ("cc", "as", "ld"):
        (tools / name).symlink_to(shutil.which(name))
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, ROOT]
    subprocess.run(command, env={"PATH": str(tools)}, check=True, capture_output=True)
    (built,) = scratch.glob("*.whl")
    return built


@pytest.mark.parametrize("source", [wheel, pytest.param(lambda folder, _: f"git+file://{folder}", id="git")])
@pytest.mark.long
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    site = tmp_path / "site with space"
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, source(ROOT, tmp_path)], check=True)

    def run(*arguments):
        options = {"env": job_environment(PYTHONPATH=site), "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, site / "bin" / "rankwatch", *arguments], **options)

    assert run("shim-path").stdout.startswith(str(site))
    demo = run("demo")
    assert demo.returncode == 0, demo.stdout + demo.stderr
