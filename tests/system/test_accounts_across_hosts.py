"""What `run` says of real jobs whose ranks are on two hosts."""

import json
import time
from pathlib import Path

import pytest

from rigs.hosts import running_hosts
from rigs.mpi import OPEN_MPI
from rigs.service import wait_until

pytestmark = pytest.mark.long

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="module")
def hosts():
    with running_hosts(2) as hosts:
        yield hosts


def test_a_crash_on_the_other_host_names_its_rank_and_host(hosts, mpi, tmp_path):
    program = mpi.build(PROGRAMS / "ends.c", tmp_path / "ends", "-g")
    run = hosts.watch(
        ["--summary", tmp_path / "s.json"], hosts.mpirun(mpi, hosts.names, program, "crash", tmp_path / "go")
    )
    wait_until(lambda: hosts.processes("rankwatch.launch.node_agent"))
    time.sleep(2)  # for it to start; Hydra does not pass on the signal of a rank that died before then
    (tmp_path / "go").touch()
    said = run.communicate()[1]
    ending = json.loads((tmp_path / "s.json").read_text())["ending"]
    assert ending.items() >= {"kind": "signal", "signal": "SIGSEGV", "rank": 1, "host": "h2"}.items(), said


def test_ranks_that_take_turns_across_hosts_are_found_waiting(hosts, tmp_path):
    program, path = OPEN_MPI.build(PROGRAMS / "turns.c", tmp_path / "turns"), tmp_path / "s.json"
    run = hosts.watch(["--summary", path], hosts.mpirun(OPEN_MPI, hosts.names, program, 300))
    said = run.communicate()[1]
    summary = json.loads(path.read_text())
    share = {part["name"]: part["share"] for part in summary["parts"]}
    assert (len(summary["nodes"]), share["imbalance"] > 3 * share.get("communication", 0)) == (2, True), said


def test_the_summary_of_a_running_job_has_both_hosts(hosts, tmp_path):
    def hosts_in_summary():
        return path.exists() and {node["host"] for node in json.loads(path.read_text())["nodes"]}

    program, path = OPEN_MPI.build(PROGRAMS / "ends.c", tmp_path / "ends"), tmp_path / "s.json"
    run = hosts.watch(["--summary", path], hosts.mpirun(OPEN_MPI, hosts.names, program, "well", tmp_path / "go"))
    try:
        wait_until(lambda: hosts_in_summary() == set(hosts.names), 60)
    finally:
        (tmp_path / "go").touch()
        run.communicate()
