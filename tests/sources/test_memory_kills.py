"""Which file counts a process's kills for memory."""

import pytest

from rankwatch.sources.memory_kills import counter_among, memory_kills

JOB = "system.slice/slurmstepd.scope/job_7"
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
}


@pytest.mark.parametrize(
    ("cgroups", "kills"),
    [
        pytest.param("5:cpu:/\n4:memory:/slurm/job_7\n0::/system.slice\n", 2, id="version 1"),
        pytest.param("4:blkio,memory:/docker/1f\n", 1, id="version 1 in a container"),
        pytest.param(f"0::/{JOB}/step_0\n", 4, id="a step counts with its job"),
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
