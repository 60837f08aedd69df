"""Which file counts a process's kills for memory."""

import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from rankwatch.sources.memory_kills import counter_among, memory_kills
from rankwatch.sources.processes import tree
from rankwatch.sources.processes.exits import ExitWatch
from rankwatch.sources.processes.private import PrivateFiles

JOB = "system.slice/slurmstepd.scope/job_7"
BY_SLUID = "system.slice/slurmstepd.scope/sEKNKTV3WPV500"
VERSION_1, VERSION_2 = (
    "oom_kill_disable 0\nunder_oom 0\noom_kill {}\n",
    "max 90\noom 8\noom_kill {}\noom_group_kill 0\n",
)
FILES = {
    "memory/memory.oom_control": VERSION_1.format(1),
    "memory/slurm/job_7/memory.oom_control": VERSION_1.format(2),
    "system.slice/memory.events": VERSION_2.format(3),
    f"{JOB}/memory.events": VERSION_2.format(4),
    f"{JOB}0/memory.events": VERSION_2.format(5),
    f"{JOB}/step_0/memory.events": VERSION_2.format(6),
    f"{BY_SLUID}/memory.events": VERSION_2.format(7),
    f"{BY_SLUID}/step_0/memory.events": VERSION_2.format(8),
}


@pytest.mark.parametrize(
    ("cgroups", "kills"),
    [
        pytest.param("5:cpu:/\n4:memory:/slurm/job_7\n0::/system.slice\n", 2, id="version 1"),
        pytest.param("4:blkio,memory:/docker/1f\n", 1, id="version 1 in a container"),
        pytest.param(f"0::/{JOB}/step_0\n", 4, id="a step counts with its job"),
        pytest.param(f"0::/{BY_SLUID}/step_0\n", 7, id="from Slurm 26.05 on"),
        pytest.param(f"0::/{JOB}0/step_0\n", 5, id="another job"),
        pytest.param("0::/system.slice/sshd.service\n", 3, id="the controller ends further up"),
        pytest.param("0::/\n", 0, id="the root counts none"),
        pytest.param("", 0, id="no cgroups"),
    ],
)
def test_the_kills_are_those_of_the_processes_own_cgroup(tmp_path, cgroups, kills):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_kills(counter_among(cgroups, tmp_path)) == kills


@pytest.mark.parametrize(("readings", "blamed"), [(0, True), (1, True), (2, False)])
def test_a_kill_explains_an_exit_that_follows_the_next_reading_but_no_later_one(
    tmp_path, monkeypatch, readings, blamed
):
    (counter := tmp_path / "memory.events").write_text(VERSION_2.format(0))
    monkeypatch.setattr(tree, "kill_counter", lambda _: counter)
    monkeypatch.setattr(tree, "_KILL_TO_EXIT_SECONDS", -1)
    with ExitStack() as stack:
        processes = tree.ProcessTree(PrivateFiles(), stack.enter_context(closing(ExitWatch(PrivateFiles()))))
        jobs = []
        for _ in range(1 + readings):  # each new process brings a reading
            jobs.append(stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE)))
            processes.step([job.pid for job in jobs], [], [])
            counter.write_text(VERSION_2.format(1))
        jobs[0].kill()
        os.waitid(os.P_PID, jobs[0].pid, os.WEXITED | os.WNOWAIT)
        assert processes.step([], [], [(jobs[0].pid, 1)])[0].exit.out_of_memory == blamed
