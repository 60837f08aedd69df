"""`rankwatch run` on real jobs. A stray process on a shared machine may add alerts, so these look only for ours."""

import json
import os
import pwd
import re
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest

from rankwatch.lab.campaign.demo import _print_verdict
from rankwatch.lab.training.evaluation import judge_run
from rankwatch.store.models import load_model
from rigs.cgroups import cgroup
from rigs.jobs import background, watcher_of
from rigs.mpi import OPEN_MPI, job_environment
from rigs.service import FIXTURES, RANKWATCH, json_lines, rankwatch, wait_until
from rigs.soak import repeats

DISK_WRITER = Path(__file__).with_name("programs") / "disk_writer.py"


@pytest.mark.alone
def test_a_fault_in_a_users_job_is_reported_and_replays_to_the_same_alerts(mpi, solver, tmp_path):
    files = ["--alerts", "alerts", "--profile", "profile", "--record", "trace"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with subprocess.Popen(
        [*RANKWATCH, "run", *files, "--", *mpi.launch(solver, 6)], env=job_environment(), **pipes
    ) as run:
        cpus = {int(words[1]): words[-1] for words in (run.stdout.readline().split() for _ in range(2))}
        time.sleep(1)
        truth = json.loads(rankwatch("inject", "SOCK_1KB_1Mesg", "--cpu", cpus[1]).stdout)
        wait_until(lambda: f'"pid":{truth["pid"]},' in (tmp_path / "alerts").read_text())
        assert run.poll() is None
        output, summary = run.communicate()
    assert (run.returncode, "largest error" in output) == (0, True)
    live = (tmp_path / "alerts").read_text()
    opened, closed = [alert for alert in json_lines(live) if (alert["culprit"] or {}).get("pid") == truth["pid"]]
    assert (opened["state"], closed["state"], closed["rank"], closed["cause"]) == ("open", "closed", 1, "external")
    assert closed["start"] < truth["start"] + 0.5 < closed["end"]
    assert "watched solver: 2 ranks" in summary
    assert f"to rankwatch-fault (pid {truth['pid']}," in summary
    assert opened["user"] == closed["user"] == pwd.getpwuid(os.getuid()).pw_name
    replayed = rankwatch("replay", "--json", tmp_path / "trace").stdout
    assert replayed == live.replace(f'"user":"{closed["user"]}"', '"user":null')
    profile = json.loads((tmp_path / "profile").read_text())
    assert (profile["ranks"], profile["calls"]["MPI_Comm_size"]["count"]) == (2, 2)
    assert profile["wall_seconds"] > 6


@pytest.mark.alone
def test_a_culprit_that_hidepid_hides_is_said_to_be_hidden(habits):
    """Root without the right to trace sees no more than a user does."""
    hide = 'mount -t proc -o hidepid=2,gid=61001 proc /proc; exec setpriv --bounding-set=-sys_ptrace "$@"'
    job = [*RANKWATCH, "run", "--this-node", "--", "taskset", "-c", "0", habits, "none", "4"]
    with background(["taskset", "-c", "0", "sha256sum", "/dev/zero"], user=61002):
        said = subprocess.run(
            ["unshare", "--mount", "sh", "-ec", hide, "sh", *job], env=job_environment(), capture_output=True, text=True
        ).stderr
    assert "to an unidentified task" in said
    assert "The culprit cannot be seen, because /proc hides other users' processes here (hidepid)" in said


@pytest.mark.alone
def test_a_jobs_own_thread_is_not_taken_for_an_outside_process(habits, tmp_path):
    rankwatch("run", "--alerts", tmp_path / "a", "--", *OPEN_MPI.launch(habits, "thread", 5), check=True)
    alerts = json_lines((tmp_path / "a").read_text())
    (alert,) = [a for a in alerts if a["state"] == "closed" and a["culprit"] and a["culprit"]["pid"] == a["pid"]]
    assert (alert["rank"], alert["cause"], alert["severity"]) == (1, "own_job", "info")
    assert alert["culprit"]["tid"] != alert["pid"]


@pytest.mark.parametrize(("script", "code"), [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_streams_and_the_exit_code_pass_through(script, code):
    result = rankwatch("run", "--", "sh", "-c", f"cat; echo oops >&2; {script}", input="in\n")
    assert (result.returncode, result.stdout) == (code, "in\n")
    rest, openings = re.subn(r"rankwatch: watching sh \(job \d+\) on .*\n", "", result.stderr)
    assert (openings, rest.startswith("oops\nrankwatch: sh ")) == (1, True)
    assert "rankwatch: no MPI was seen" in result.stderr


def test_the_job_gets_its_callers_environment_limits_and_signal_settings():
    command = ["sh", "-c", "env; ulimit -n; umask; grep -e SigIgn -e SigBlk /proc/self/status"]
    environment = job_environment(LD_PRELOAD="libm.so.6")
    bare = set(subprocess.check_output(command, env=environment, text=True).splitlines())
    watched = set(rankwatch("run", "--", *command, env=environment).stdout.splitlines())
    assert bare - watched == {"LD_PRELOAD=libm.so.6"}
    added = dict(line.split("=", 1) for line in watched - bare)
    assert added.keys() == {
        *("LD_PRELOAD", "RANKWATCH_SOCKET", "ASAN_OPTIONS", "RANKWATCH_HOME", "RANKWATCH_PYTHON", "RANKWATCH_JUDGE"),
        *(f"RANKWATCH_AGENT_{name}" for name in ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH")),
        *("OMPI_MCA_mca_base_envar_file_prefix", "PMIX_MCA_pmdl_ompi_include_envars"),
    }
    assert added["LD_PRELOAD"].endswith("librankwatch.so:libm.so.6")


def test_only_the_watcher_is_first_to_be_killed_for_memory_and_the_job_outlives_it():
    script = "cat /proc/self/oom_score_adj; read _; exit 7"
    command = [*RANKWATCH, "run", "--this-node", "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True) as run:
        own = Path("/proc/self/oom_score_adj").read_text()
        assert run.stdout.readline() == Path(f"/proc/{run.pid}/oom_score_adj").read_text() == own
        os.kill(watcher_of(run), signal.SIGKILL)
        said = run.communicate("\n")[1]
    assert (run.returncode, "watching stopped: Killed" in said) == (7, True)


def outliving_its_watcher(tmp_path, last_words, meanwhile=lambda: None, entering=()):
    """The job's exit code, what `run` said, and the summary."""
    path = tmp_path / "s.json"
    command = [
        *entering,
        *RANKWATCH,
        "run",
        "--this-node",
        "--summary",
        path,
        "--",
        "sh",
        "-c",
        f"read _; {last_words}",
    ]
    with subprocess.Popen(command, stdin=-1, stderr=-1, text=True) as run:
        wait_until(path.exists)
        os.kill(watcher_of(run), signal.SIGKILL)
        running = json.loads(path.read_text())
        meanwhile()
        said = run.communicate("\n")[1]
    summary = json.loads(path.read_text())
    assert summary["run_seconds"] >= running["run_seconds"]
    return run.returncode, said, summary


def test_a_job_that_outlives_its_watcher_gets_a_summary_that_says_what_it_lacks(tmp_path):
    code, said, summary = outliving_its_watcher(tmp_path, "exit 0")
    assert (code, summary["ending"]["kind"], summary["finding"]) == (0, "finished", "unknown")
    assert summary["verdict"] in said
    assert "not watched: its last" in said


def kill_another_job_for_memory():
    with cgroup("memory", limit_in_bytes=20 << 20, swappiness=0) as entering:
        for _ in range(2):
            assert subprocess.run([*entering, sys.executable, "-c", "b'x' * (99 << 20)"]).returncode == -signal.SIGKILL


@pytest.mark.long  # it needs cgroups of version 1
def test_another_jobs_kills_for_memory_are_not_taken_for_those_of_the_watcher_and_its_job(tmp_path):
    with cgroup("memory") as entering:
        code, said, summary = outliving_its_watcher(tmp_path, "kill -9 $$", kill_another_job_for_memory, entering)
    assert (code, summary["ending"]["kind"], "for memory" in said) == (137, "signal", False)


@pytest.mark.long
def test_another_jobs_kill_for_memory_does_not_explain_a_sigkill(tmp_path):
    job = ["run", "--this-node", "--summary", path := tmp_path / "s.json", "--", "sh", "-c", "read _; kill -9 $$"]
    with cgroup("memory") as entering, subprocess.Popen([*entering, *RANKWATCH, *job], stdin=-1) as run:
        wait_until(path.exists)
        kill_another_job_for_memory()
        run.communicate(b"\n")
    assert json.loads(path.read_text())["ending"]["kind"] == "signal"


@pytest.mark.long
@pytest.mark.parametrize(
    ("limit_mib", "needed_mib", "code"), [(300, 100, 5), (300, 270, 5), (40, 10, 5), (300, 400, 137)]
)
def test_a_job_that_fits_its_memory_limit_without_the_watcher_is_not_killed(limit_mib, needed_mib, code):
    job = [sys.executable, "-c", f"import time; time.sleep(1); data = b'x' * ({needed_mib} << 20); exit(5)"]
    with cgroup("memory", limit_in_bytes=limit_mib << 20, swappiness=0) as entering:
        result = subprocess.run([*entering, *RANKWATCH, "run", "--", *job], capture_output=True, text=True)
    assert result.returncode == code, result.stderr
    assert ("memory ran out" in result.stderr) == (needed_mib != 100)
    assert ("the job was killed too" in result.stderr) or code == 5


@pytest.mark.long
def test_a_leaking_job_is_said_to_have_run_out_of_memory_although_its_watcher_was_killed_first(tmp_path):
    program = OPEN_MPI.build(Path(__file__).parent / "programs" / "ends.c", tmp_path / "ends", "-g")
    command = ["run", "--summary", tmp_path / "s.json", "--", *OPEN_MPI.launch(program, "leak")]
    with cgroup("memory", limit_in_bytes=800 << 20, swappiness=0) as entering:
        result = subprocess.run([*entering, *RANKWATCH, *command], capture_output=True, text=True)
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (result.returncode, "the watching gave way" in result.stderr) == (137, True)
    assert (summary["ending"]["kind"], summary["memory"]["peak_rank"]) == ("out_of_memory", 1)
    assert summary["verdict"] in result.stderr
    assert "rank 1 had taken the most memory" in summary["verdict"]


COUNT_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [int(sys.argv[1])])
sys.stdin.readline()
print(flush=True)
signal.sigwait([int(sys.argv[1])])
sys.exit(2 if signal.sigtimedwait([int(sys.argv[1])], 0.7) else 42)
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to run", "to the group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_job_once(number, send):
    command = [*RANKWATCH, "run", "--", sys.executable, "-c", COUNT_SIGNALS, f"{number:d}"]
    heeding = partial(signal.signal, number, signal.SIG_DFL)  # a shell has its background jobs ignore SIGINT
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, start_new_session=True, preexec_fn=heeding) as run:
        wait_until(lambda: relay_is_ready(run.pid))
        run.stdin.write(b"\n")
        run.stdout.readline()
        send(run.pid, number)
    assert run.returncode == 42


def test_a_signal_to_the_group_is_not_passed_on_although_the_witness_is_late_to_take_it():
    command = [*RANKWATCH, "run", "--", sys.executable, "-c", COUNT_SIGNALS, f"{signal.SIGTERM:d}"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, start_new_session=True) as run:
        wait_until(lambda: relay_is_ready(run.pid))
        run.stdin.write(b"\n")
        run.stdout.readline()
        pgrep = ["pgrep", "-P", str(run.pid), "-f", "trap exit"]
        witness = int(wait_until(lambda: subprocess.run(pgrep, capture_output=True).stdout))
        wait_until(lambda: relay_is_ready(witness))
        os.kill(witness, signal.SIGSTOP)
        os.killpg(run.pid, signal.SIGTERM)
        time.sleep(0.4)
        os.kill(witness, signal.SIGCONT)
    assert run.returncode == 42


def relay_is_ready(pid):
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (signal.SIGUSR2 - 1) & 1


@pytest.mark.long
def test_a_job_runs_where_the_kernels_cannot_be_cached():
    nowhere = job_environment(NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="/proc/nowhere")
    assert rankwatch("run", "--", "echo", "ran", env=nowhere).stdout == "ran\n"


def test_a_full_disk_costs_one_output_and_not_the_job(habits):
    result = rankwatch("run", "--profile", "/dev/full", "--", *OPEN_MPI.launch(habits, "none", 0.1))
    assert result.returncode == 0
    assert "/dev/full: No space left on device" in result.stderr
    assert "watched habits" in result.stderr


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("busy_disk", [False, True], ids=["quiet", "busy disk"])
def test_the_demo_passes_thirty_times_in_a_row(busy_disk, tmp_path):
    with background([sys.executable, DISK_WRITER, tmp_path / "file"]) if busy_disk else nullcontext():
        results = [rankwatch("demo") for _ in range(repeats(30))]
    assert [result.stderr + result.stdout for result in results if result.returncode] == []


@pytest.mark.alone
def test_an_interrupt_ends_the_demo():
    with background([*RANKWATCH, "demo"], stderr=subprocess.PIPE) as demo:
        assert "solving" in demo.stderr.readline()
        demo.send_signal(signal.SIGINT)
        assert (demo.communicate()[0], demo.returncode) == ("", 130)


@pytest.mark.long
@pytest.mark.parametrize("mpirun", ["mpirun.openmpi", "mpirun.mpich"])
def test_the_demo_passes(mpirun):
    result = rankwatch("demo", "--mpirun", mpirun)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines()[-1].startswith("PASS")


@pytest.mark.alone
def test_the_demo_comes_to_a_verdict_and_its_exit_code_agrees():
    """Which verdict depends on what else the machine does."""
    result = rankwatch("demo", "--mpirun", "mpirun.openmpi")
    assert (result.returncode, result.stdout.splitlines()[-1][:5]) in [(0, "PASS:"), (1, "FAIL:")], result.stderr
    assert "largest error" in result.stderr


def test_the_demos_verdict_on_a_recorded_fault_is_a_pass_that_fits_a_terminal(capsys):
    assert _print_verdict(judge_run(FIXTURES / "run-1", load_model()).outcomes[0])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[-1].startswith("PASS"), len(lines) < 10, max(map(len, lines)) < 80) == (True, True, True)
