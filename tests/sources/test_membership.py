"""The scheduler's job of a process, on trees that stand for /proc."""

import pytest

from rankwatch.sources import cgroups, procfs
from rankwatch.sources.membership import job_ids
from rankwatch.sources.processes.allocation import allocation_of


@pytest.fixture
def proc(tmp_path, monkeypatch):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text("0::/user.slice/job_5\n")
    monkeypatch.setattr(procfs, "PROC", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_81/step_batch/user/task_0", "81"),
        ("0::/system.slice/n1_slurmstepd.scope/job_81/step_0", "81"),
        ("7:freezer:/slurm/uid_1000/job_81/step_2", "81"),
        ("3:cpuset:/pbs_jobs.service/jobid/81.head", "81.head"),
        ("4:memory:/lsf/cluster1/job.81.4242.1700000000", "81"),
    ],
)
def test_a_cgroup_names_the_job(proc, line, job):
    (proc / "7/cgroup").write_text(f"1:name=systemd:/system.slice/mom.service\n{line}\n")
    assert job_ids(7, {}, b"") == [job]


def test_a_cgroup_that_is_named_by_a_sluid_gives_the_job_and_its_cores(proc, monkeypatch):
    job = "system.slice/slurmstepd.scope/sEKNKTV3WPV500"
    monkeypatch.setattr(cgroups, "ROOT", proc)
    (proc / "7/cgroup").write_text(f"0::/{job}/step_extern/user/task_special\n")
    assert job_ids(7, {}, b"") == []
    files = {
        f"{job}/cpuset.cpus": "4-5,68-69\n",
        f"{job}/step_extern/slurm/cgroup.procs": "5\n",
        "5/task/5/cmdline": "slurmstepd: [81.extern stepmgr]",
        "5/status": "\nUid: 0",
    }
    for name, text in files.items():
        (proc / name).parent.mkdir(parents=True, exist_ok=True)
        (proc / name).write_text(text)
    assert job_ids(7, {}, b"") == ["81"]
    assert allocation_of(7, b"").cpus == (4, 5, 68, 69)


@pytest.mark.parametrize(("uid", "jobs"), [(0, ["81"]), (1000, [])])
def test_so_does_its_slurmstepd_if_that_is_roots(proc, uid, jobs):
    (proc / "5/task/5").mkdir(parents=True)
    (proc / "5/task/5/cmdline").write_bytes(b"slurmstepd: [81.batch]\0\0")
    (proc / "5/status").write_text(f"\nUid: {uid}")
    assert job_ids(7, {6: "sh", 5: "slurmstepd"}, b"") == jobs


@pytest.mark.parametrize(
    ("entries", "jobs"),
    [
        ("PBS_JOBID=81[2].head", ["81[2].head"]),
        ("LSB_JOBID=81 LSB_JOBINDEX=0", ["81"]),
        ("LSB_JOBINDEX=2 LSB_JOBID=81", ["81[2]"]),
        ("FLUX_JOB_ID=ƒ2Ab SLURM_JOB_ID=81", ["81", "f2Ab"]),
        ("MY_SLURM_JOB_ID=81 PBS_JOBID=", []),
    ],
)
def test_and_so_does_its_environment(proc, entries, jobs):
    assert job_ids(7, {}, f" {entries} ".replace(" ", "\0").encode()) == jobs
