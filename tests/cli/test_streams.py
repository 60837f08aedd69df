"""Standard streams that are closed, full or broken."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from rigs.mpi import job_environment
from rigs.service import RANKWATCH, rankwatch, wait_until


def redirected(redirections, *arguments):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh", *RANKWATCH, *map(str, arguments)]


def run(redirections, *arguments, **options):
    command = redirected(redirections, *arguments)
    return subprocess.run(command, env=job_environment(), capture_output=True, text=True, timeout=200, **options)


@pytest.fixture
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


SHOW_STREAMS = """
for n in 0 1 2; do
  [ -e /proc/$$/fd/$n ] && open="$open$n" || ours="$ours $(readlink /proc/$PPID/fd/$n)"
done
echo "$open$ours" >seen; exit 7
"""


@pytest.mark.parametrize(
    ("redirections", "seen"),
    [
        ("<&-", "12 /dev/null"),
        (">&-", "02 /dev/null"),
        ("2>&-", "01 /dev/null"),
        ("<&- >&- 2>&-", " /dev/null /dev/null /dev/null"),
        (">/dev/full 2>&1", "012"),
    ],
)
def test_a_job_finds_closed_streams_closed_and_its_exit_code_comes_back(tmp_path, redirections, seen):
    files = ["--alerts", "alerts", "--profile", "profile"]
    result = run(redirections, "run", *files, "--", "sh", "-c", SHOW_STREAMS, cwd=tmp_path, input="")
    assert (result.returncode, result.stdout, (tmp_path / "seen").read_text()) == (7, "", f"{seen}\n")
    assert "Traceback" not in result.stderr
    assert ((tmp_path / "alerts").read_text(), json.loads((tmp_path / "profile").read_text())["ranks"]) == ("", 0)


@pytest.mark.parametrize(
    "command", ["shim-path", "--version", "run --help", f"inject CPU_incr --cpu {min(os.sched_getaffinity(0))}"]
)
@pytest.mark.parametrize(
    ("redirection", "cause"), [(">&-", "Bad file descriptor"), (">/dev/full", "No space left on device")]
)
def test_a_result_that_cannot_be_written_is_a_failure(command, redirection, cause):
    result = run(redirection, *command.split())
    assert (result.returncode, result.stderr) == (1, f"rankwatch: standard output: {cause}\n")


@pytest.mark.parametrize("redirections", ["2>&-", "2>/dev/full", "<&- >&- 2>&-"])
def test_an_error_that_cannot_be_told_keeps_its_exit_code_and_stays_out_of_the_results(redirections):
    result = run(redirections, "walk")
    assert (result.returncode, result.stdout) == (2, "")


def test_a_reader_that_has_left_gets_no_complaint(broken_pipe):
    result = rankwatch("--help", capture_output=False, stdout=broken_pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, "")


def test_a_broken_pipe_does_not_change_a_jobs_exit_code(broken_pipe):
    streams = {"capture_output": False, "stdout": broken_pipe, "stderr": broken_pipe}
    assert rankwatch("run", "--profile", "/dev/stdout", "--", "sh", "-c", "exit 7", **streams).returncode == 7


def test_an_output_on_a_closed_stream_is_refused_before_the_job(tmp_path):
    result = run(">&-", "run", "--alerts", "/dev/stdout", "--", "touch", tmp_path / "ran")
    assert (result.returncode, result.stderr) == (1, "rankwatch: /dev/stdout: Bad file descriptor\n")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("redirections", "device"), [("<&- >&- 2>&-", "null"), ("</dev/full >&0 2>/dev/full", "full")])
def test_the_daemon_works_without_its_streams(socket_path, redirections, device):
    flags = ["--socket", socket_path, "--publish", "tcp://127.0.0.1:*", "--metrics", "127.0.0.1:0"]
    with subprocess.Popen(redirected(redirections, "daemon", *flags), env=job_environment()) as daemon:
        try:
            wait_until(lambda: daemon.poll() is not None or not rankwatch("status", "--socket", socket_path).returncode)
            streams = {Path(f"/proc/{daemon.pid}/fd/{number}").readlink() for number in range(3)}
        finally:
            daemon.send_signal(signal.SIGTERM)
    assert (daemon.returncode, streams) == (0, {Path("/dev", device)})
