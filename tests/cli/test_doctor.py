import os

import pytest

from rigs.mpi import job_environment
from rigs.service import ROOT, json_lines, rankwatch

OURS = (ROOT / "deploy/slurm/enroot.fstab").read_text()
PYXIS = "--container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH [pyxis] the image to use"


@pytest.mark.parametrize(
    ("plugin_help", "mounts", "states"),
    [("", "", []), (PYXIS, OURS.replace("\n/", "\n#/"), ["note"]), (PYXIS, OURS, ["ok"])],
    ids=["no pyxis", "commented out", "mounted"],
)
def test_doctor_notes_pyxis_without_our_mounts(socket_path, tmp_path, plugin_help, mounts, states):
    (tmp_path / "mounts.d").mkdir()
    (tmp_path / "mounts.d/50-site.fstab").write_text(mounts)
    for name, output in (("srun", plugin_help), ("scontrol", "")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "c").write_text(f'helper_socket = "{tmp_path / "helper"}"')
    environment = job_environment(PATH=f"{tmp_path}:{os.environ['PATH']}", ENROOT_SYSCONF_PATH=tmp_path)
    result = rankwatch("doctor", "--json", "--socket", socket_path, "--config", tmp_path / "c", env=environment)
    links = [link for link in json_lines(result.stdout) if link["link"] == "pyxis"]
    assert [link["state"] for link in links] == states
    assert all(str(tmp_path / "mounts.d") in link["detail"] for link in links)
