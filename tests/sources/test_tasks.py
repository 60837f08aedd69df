"""Which real processes are found to be a scheduler's tasks."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from rankwatch.records.scheduled import Task
from rankwatch.sources import procfs
from rankwatch.sources.processes import status
from rankwatch.sources.processes.private import PrivateFiles
from rankwatch.sources.processes.slurm import _return_code
from rankwatch.sources.processes.tasks import TaskSearch
from rigs.service import wait_until
from rigs.users import ALICE


@contextmanager
def step(folder, title, uid=0):
    """A shell stands in for slurmstepd. Gives the pid of its task, which has a child of its own."""
    folder.chmod(0o755)
    become = f"setpriv --reuid={ALICE}" * (uid == 0)
    command = [title, "-c", f"{become} sh -c 'sleep 60 & echo $$; wait'; exit"]
    options = {"executable": shutil.copy("/bin/dash", folder / "slurmstepd"), "user": uid, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as one:
        try:
            yield int(one.stdout.readline())
        finally:
            os.killpg(one.pid, signal.SIGKILL)


def own(search):
    """Other tests may be running a Slurm."""
    return [task for task in search.new_tasks() if task.job_id == "8181"]


@pytest.mark.parametrize(("name", "mark"), [("batch", "preloaded"), ("bat", "preloaded"), ("0", "opted_out")])
def test_the_child_of_a_step_is_found_once(socket_path, name, mark):
    search = TaskSearch(folder := socket_path.parent)
    (folder / f"8181.{mark}").symlink_to(mark)
    with step(folder, f"slurmstepd: [8181.{name}]") as pid:
        assert wait_until(lambda: own(search)) == [Task(pid, ALICE, "8181", name != "0", True, mark == "opted_out")]
        subprocess.run(["true"])
        assert own(search) == []


def test_a_daemon_that_starts_after_the_pids_have_wrapped_finds_the_running_jobs(socket_path, monkeypatch):
    monkeypatch.setattr(status, "newest_pid", lambda: 1)
    with step(socket_path.parent, "slurmstepd: [8181.batch]") as pid:
        assert [task.pid for task in own(TaskSearch(socket_path.parent))] == [pid]


def test_a_task_is_found_among_new_pids_and_after_they_have_wrapped(socket_path, monkeypatch):
    with step(socket_path.parent, "slurmstepd: [8181.batch]") as pid:
        for before, newest, found in ((pid - 1, pid, [pid]), (pid, pid + 1, []), (2**22, pid, [pid]), (pid, 1, [])):
            monkeypatch.setattr(status, "newest_pid", iter([before, newest]).__next__)
            (search := TaskSearch(socket_path.parent)).new_tasks()
            assert [task.pid for task in own(search)] == found


def test_a_step_that_is_not_roots_names_no_job(socket_path):
    with step(socket_path.parent, "slurmstepd: [8181.batch]", uid=ALICE):
        assert own(TaskSearch(socket_path.parent)) == []


def test_the_first_process_in_a_jobs_cgroup_is_a_task(socket_path, monkeypatch):
    with step(socket_path.parent, "a shell") as pid:
        child = int((procfs.PROC / f"{pid}/task/{pid}/children").read_text())
        paths = {"": "/pbs_jobs.service/jobid/8181"}
        monkeypatch.setattr(procfs, "cgroups", lambda one: paths if one in (child,) else {"": "/"})
        assert own(TaskSearch(socket_path.parent)) == [Task(child, ALICE, "8181")]


def test_both_of_slurms_forms_of_an_exit_code_are_read():
    assert list(map(_return_code, [b"768", b"3:0", b"9", b"0:9", b"0", b"x"])) == [3, 3, -9, -9, 0, None]


def test_a_success_is_known_before_the_parent_has_reaped_it():
    with subprocess.Popen(["true"]) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert PrivateFiles().wait_status(process.pid) == 0
