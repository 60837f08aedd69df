"""Ranks that each run in a container of their own, with the launcher outside."""

import os
from pathlib import Path

import pytest

from rigs.mpi import job_environment
from rigs.packages import conda, installed
from rigs.service import ROOT, json_lines, rankwatch

PROGRAMS = Path(__file__).parent / "programs"
# Shared memory does not reach from one container to another.
OVER_TCP = {
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "UCX_TLS": "tcp,self",
    "UCX_NET_DEVICES": "lo",
}
OVER_TCP |= {"PMIX_MCA_gds": "hash", "MPIR_CVAR_NOLOCAL": "1"}


def hang_in(container, mpi, tmp_path, **variables):
    program = mpi.build(PROGRAMS / "crossed.c", tmp_path / "crossed", "-g")
    flags = ["--this-node", "--kill-on-hang", "--alerts", tmp_path / "alerts"]
    environment = job_environment(**OVER_TCP, **variables)
    result = rankwatch("run", *flags, "--", *mpi.launch(*container, program), env=environment)
    assert (result.returncode, result.stderr.count("watched crossed: 2 ranks")) == (75, 1), result.stderr
    alert = next(one for one in json_lines((tmp_path / "alerts").read_text()) if one["type"] == "hang")
    assert (alert["ranks"], alert["evidence"]["reason"]) == ([0, 1], "cycle")


@pytest.mark.long
def test_ranks_with_pids_and_ipc_of_their_own_are_one_job_whose_hang_is_explained(mpi, tmp_path):
    hang_in(["unshare", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"], mpi, tmp_path)


@pytest.fixture(scope="module")
def apptainer(tmp_path_factory):
    """With an image that has nothing but the host's own programs."""
    program = installed("apptainer", conda, "apptainer") / "bin/apptainer"
    image = tmp_path_factory.mktemp("image")
    for name in ("bin", "lib", "lib64", "sbin"):
        (image / name).symlink_to(f"usr/{name}")
    binds = ["/usr", "/etc", "/tmp", str(ROOT)]
    for folder in (*binds, "/proc", "/sys", "/dev", "/.singularity.d"):
        (image / folder[1:]).mkdir(parents=True, exist_ok=True)
    return [program, "--silent", "exec", "--no-privs", "--no-home", "--bind", ",".join(binds)], image


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--pid", "--ipc"]], ids=["shared", "apart"])
def test_so_are_they_under_apptainer(apptainer, mpi, flags, tmp_path):
    command, image = apptainer
    hang_in([*command, *flags, image], mpi, tmp_path, PATH=f"{os.environ['PATH']}:{command[0].parent}")
