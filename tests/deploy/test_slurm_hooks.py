"""The hooks by themselves, in the shells that /bin/sh is on Debian, on RHEL and in an Alpine container."""

import os
import random
import subprocess

import pytest

from rigs.collector import SHIM
from rigs.service import ROOT

HOOKS = ROOT / "deploy" / "slurm"
JOB = {"SLURM_JOB_ID": "42", "SLURM_JOB_UID": "1000", "SLURM_JOB_PARTITION": "batch", "SLURM_JOB_ACCOUNT": "chem"}
PRELOADS = [
    f"export LD_PRELOAD={SHIM}",
    f"export RANKWATCH_HOST_PRELOAD={SHIM}",
    "export ASAN_OPTIONS=verify_asan_link_order=0",
]


class Node:
    def __init__(self, folder, shell):
        self.folder, self.shell, self.settings = folder, shell, folder / "settings"
        (folder / "jobs").mkdir()
        (folder / "ended").mkdir()

    def run(self, hook, **variables):
        site = {"RANKWATCH_SOCKET": self.folder / "events.sock", "RANKWATCH_SLURM_SETTINGS": self.settings}
        environment = {"PATH": "/nowhere", "RANKWATCH_SHIM": SHIM, **site, **JOB, **variables}
        options = {"capture_output": True, "text": True, "check": True, "timeout": 30, "cwd": self.folder}
        return subprocess.run(["sh", HOOKS / hook], executable=self.shell, env=environment, **options)

    def prolog(self, **variables):
        """What it tells Slurm, and the markers that are there afterwards."""
        done = self.run("task-prolog", **variables)
        assert done.stderr == ""
        return done.stdout.splitlines(), list(self.links("jobs"))

    def links(self, name):
        return {link.name: str(link.readlink()) for link in (self.folder / name).iterdir()}


@pytest.fixture(params=["/bin/dash", "/bin/bash", "/bin/busybox"])
def node(request, tmp_path):
    return Node(tmp_path, request.param)


def test_without_settings_every_job_is_preloaded_and_its_tasks_leave_one_marker(node):
    assert node.prolog() == node.prolog() == (PRELOADS, ["42.preloaded"])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("", "preloaded"),
        ("enabled = yes\npartitions =\n# accounts = physics\n", "preloaded"),
        ("partitions = debug, batch  # a trial\naccounts=chem", "preloaded"),
        ("partitions = batch\npartitions = debug\n", "preloaded"),
        ('\ufeffenabled = "yes"\r\n\r\n\tpartitions = batch\r\naccounts = chem\r', "preloaded"),
        ("\ufeffenabled=no\r\n", "switched_off"),
        pytest.param(f"partitions = {'a, ' * 5000}batch", "preloaded", id="a long list"),
        ("partitions = batch2 bat *", "partition"),
        ("partitions = batch\naccounts = physics", "account"),
    ],
)
def test_the_site_chooses_the_jobs(node, settings, reason):
    node.settings.write_text(settings)
    assert node.prolog() == (PRELOADS if reason == "preloaded" else [], [f"42.{reason}"])


def test_a_job_without_an_account_is_in_no_list(node):
    node.settings.write_text("accounts = chem, physics")
    assert node.prolog(SLURM_JOB_ACCOUNT="") == ([], ["42.account"])


BROKEN = {
    "misspelt": lambda path: path.write_text("partition = batch\n"),
    "bad value": lambda path: path.write_text("enabled = perhaps\n"),
    "shell code": lambda path: path.write_text("enabled=$(: >ran)\n: >ran\nexit 1\n"),
    "noise": lambda path: path.write_bytes(random.Random(1).randbytes(5000)),
    "huge": lambda path: path.write_text("\n" * 1_000_000),
    "folder": lambda path: path.mkdir(),
    "not mounted": lambda path: path.symlink_to("nowhere"),
    "hanging": os.mkfifo,
}


@pytest.mark.parametrize("damage", BROKEN)
def test_broken_settings_leave_the_job_alone_and_are_explained_on_request(node, damage):
    BROKEN[damage](node.settings)
    assert node.prolog() == ([], ["42.switched_off"])
    assert node.run("task-prolog", RANKWATCH_DEBUG="1").stderr.startswith("rankwatch: the settings file ")
    assert not (node.folder / "ran").exists()


@pytest.mark.parametrize(("value", "lines", "marker"), [("1", [], "42.opted_out"), ("0", PRELOADS, "42.preloaded")])
def test_a_user_can_opt_out(node, value, lines, marker):
    assert node.prolog(RANKWATCH_DISABLE=value) == (lines, [marker])


def test_a_missing_shim_is_marked(node):
    assert node.prolog(RANKWATCH_SHIM="/nowhere/librankwatch.so") == ([], ["42.no_shim"])


@pytest.mark.parametrize(
    ("name", "size"), [("empty.so", 0), ("cut.so", 8192), ("two words.so", None), ("a:colon.so", None)]
)
def test_a_shim_that_does_not_load_is_not_preloaded(node, name, size):
    (node.folder / name).write_bytes(SHIM.read_bytes()[:size])
    assert node.prolog(RANKWATCH_SHIM=node.folder / name) == ([], ["42.no_shim"])


def test_a_user_who_debugs_the_loader_is_still_watched(node):
    assert node.run("task-prolog", LD_DEBUG="libs").stdout.splitlines() == PRELOADS


def test_slurms_own_container_gets_the_shim_only_on_request(node):
    assert node.prolog(SLURM_CONTAINER="/bundle") == ([], ["42.container"])
    assert node.prolog(SLURM_CONTAINER="/bundle", LD_PRELOAD=SHIM)[0] == ["unset LD_PRELOAD"]
    assert node.prolog(SLURM_CONTAINER="/bundle", RANKWATCH_CONTAINERS="1")[0] == PRELOADS


def test_a_pyxis_container_gets_the_shim_only_if_it_has_the_file(node):
    node.folder.with_name(f"{node.folder.name}-container").mkdir()
    assert node.prolog()[0] == PRELOADS
    node.settings.write_text("partitions = debug")  # which by itself leaves an inherited shim in place
    missing = dict.fromkeys(["RANKWATCH_SHIM", "LD_PRELOAD"], "/nowhere/librankwatch.so")
    assert node.run("task-prolog", **missing).stdout == "unset LD_PRELOAD\n"
    assert "42.container" in node.links("jobs")


def test_the_prolog_works_with_stdin_and_stderr_closed(node):
    site = {"RANKWATCH_SHIM": SHIM, "RANKWATCH_SLURM_SETTINGS": node.settings}
    command = ["bash", "-c", 'exec -a sh "$0" "$1" <&- 2>&-', node.shell, HOOKS / "task-prolog"]
    assert subprocess.check_output(command, env=site, text=True).splitlines() == PRELOADS


def test_switching_off_takes_the_inherited_shim_out_and_keeps_the_rest(node):
    node.settings.write_text("enabled = no")
    assert node.prolog(LD_PRELOAD=SHIM)[0] == ["unset LD_PRELOAD"]
    assert node.prolog(LD_PRELOAD=f"libm.so.6 {SHIM}:libdl.so.2")[0] == ["export LD_PRELOAD=libm.so.6:libdl.so.2"]
    assert node.prolog(LD_PRELOAD="libm.so.6")[0] == []


def test_a_user_may_preload_the_shim_in_a_partition_that_the_site_left_out(node):
    node.settings.write_text("partitions = debug")
    assert node.prolog(LD_PRELOAD=SHIM)[0] == []


def test_another_copy_of_the_shim_is_not_joined_by_ours(node):
    (node.folder / "librankwatch.so").symlink_to(SHIM)
    assert node.prolog(LD_PRELOAD=node.folder / "librankwatch.so")[0] == PRELOADS[2:]


def test_users_text_is_kept_and_never_run(node):
    text = "$(:>ran)`:>ran`;*%s\\n'\""
    done = node.run("task-prolog", LD_PRELOAD=text, ASAN_OPTIONS=text, SLURM_JOB_ACCOUNT=text, SLURM_JOB_NAME=text)
    assert done.stdout.splitlines() == [f"{PRELOADS[0]}:{text}", PRELOADS[1], f"{PRELOADS[2]}:{text}"]
    assert not (node.folder / "ran").exists()


@pytest.mark.parametrize("name", ["LD_PRELOAD", "ASAN_OPTIONS"])
@pytest.mark.parametrize("value", ["libm.so.6\nprint hello", "libm.so.6:" * 500], ids=["two lines", "long"])
def test_a_value_that_slurm_would_cut_is_left_alone(node, name, value):
    assert node.run("task-prolog", **{name: value}).stdout == ""
    assert list(node.links("jobs")) == ["42.opted_out"]


def test_a_users_exported_shell_options_do_not_fail_the_task(node):
    assert node.prolog(SHELLOPTS="errexit:nounset:pipefail", IFS="/") == (PRELOADS, ["42.preloaded"])


def test_what_another_user_put_in_the_markers_place_is_not_opened(node):
    os.mkfifo(node.folder / "jobs" / "42.preloaded")
    (node.folder / "jobs" / "43.preloaded").symlink_to(node.folder / "ended")
    for job in ("42", "43"):
        assert node.run("task-prolog", SLURM_JOB_ID=job).stdout.splitlines() == PRELOADS
    assert node.links("ended") == {}


def test_the_epilog_leaves_the_jobs_uid_and_may_run_again(node):
    node.run("epilog")
    again = node.run("epilog")
    assert (node.links("ended"), again.stdout, again.stderr) == ({"42": "1000"}, "", "")


@pytest.mark.parametrize("hook", ["task-prolog", "epilog"])
@pytest.mark.parametrize(
    "variables", [{"SLURM_JOB_ID": ""}, {"SLURM_JOB_ID": "../42"}, {"RANKWATCH_SOCKET": "nowhere/events.sock"}]
)
def test_without_a_job_id_or_a_daemon_a_hook_succeeds_and_leaves_nothing(node, hook, variables):
    assert node.run(hook, **variables).stderr == ""
    assert sorted(path.name for path in node.folder.rglob("*")) == ["ended", "jobs"]


@pytest.mark.parametrize(("hook", "lines"), [("task-prolog", PRELOADS), ("epilog", [])])
def test_a_hook_succeeds_without_the_programs_that_it_calls(tmp_path, hook, lines):
    hide = 'for program in /bin/ln /usr/bin/timeout; do mount --bind /dev/null $program; done; exec "$0"'
    site = {"RANKWATCH_SOCKET": tmp_path / "events.sock", "RANKWATCH_SLURM_SETTINGS": tmp_path / "settings"}
    environment = {"PATH": os.defpath, "RANKWATCH_SHIM": SHIM, **site, **JOB}
    output = subprocess.check_output(
        ["unshare", "--mount", "sh", "-ec", hide, HOOKS / hook], env=environment, text=True
    )
    assert output.splitlines() == lines
