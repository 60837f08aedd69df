"""Calls on files are told from those on sockets, and slow storage from a job that writes badly."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from rankwatch.accounting.processes import Family, Group, ProcessTable
from rankwatch.records.processes import Processes, ProcessUse, Work
from rankwatch.sources.processes.files import FileLedger
from rankwatch.sources.processes.private import PrivateFiles
from rankwatch.sources.processes.status import Network, device_of
from rankwatch.summary.whole_job import summarise
from rigs.accounts import Launch, Step
from rigs.scenes import ns

WRITER = """
import os, socket, sys
(near, far), file = socket.socketpair(), os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
print(flush=True), input()
for _ in range(int(sys.argv[2])):
    os.write(near.fileno(), bytes(1000)), os.read(far.fileno(), 1000)
for _ in range(5000):
    os.write(file, bytes(20))
print(flush=True), input()
"""


@pytest.mark.parametrize(("messages", "calls"), [(500, 5000), (20_000, 0)], ids=["few", "too many to tell"])
def test_the_file_calls_of_a_job_that_sends_messages(tmp_path, messages, calls):
    command = [sys.executable, "-S", "-c", WRITER, tmp_path / "out", str(messages)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        job.stdout.readline()
        (ledger := FileLedger(PrivateFiles(), job.pid, Network())).update(Network())
        before = ledger.calls
        job.stdin.write(b"\n")
        job.stdout.readline()
        ledger.update(Network(1000 * messages, 1000 * messages, messages))
        job.stdin.write(b"\n")
    assert (ledger.calls - before, ledger.writing.total_bytes) == pytest.approx((calls, 100_000), rel=0.05)


LOGGER = """
import os, sys
log, data = (os.open(path, os.O_WRONLY | os.O_CREAT) for path in sys.argv[1:])
for line in (b"a line", b"", b"a line"):
    print(flush=True), input()
    os.write(log, line), os.pwrite(data, bytes(1 << 20), 0)
print(flush=True), input()
"""


@pytest.mark.parametrize(("data", "expected"), [("data", {"log": 12, "data": 3 << 20}), ("/dev/null", {"log": 12})])
def test_a_log_is_credited_only_with_what_its_position_shows(tmp_path, data, expected):
    command = [sys.executable, "-S", "-c", LOGGER, tmp_path / "log", tmp_path / data]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job:
        job.stdout.readline()
        ledger = FileLedger(PrivateFiles(), job.pid, Network())
        for _ in range(3):
            job.stdin.write(b"\n")
            job.stdout.readline()
            ledger.update(Network())
        job.stdin.write(b"\n")
    written = {Path(one.path).name: one.written_bytes for one in ledger.costliest() if one.written_bytes}
    assert written == pytest.approx(expected, rel=0.01)


def test_a_file_is_on_the_device_of_its_mount():
    device = Path("/proc/self").stat().st_dev
    assert device_of(os.getpid(), "/proc/a/b") == f"{os.major(device)}:{os.minor(device)}"


@pytest.mark.parametrize(
    ("job_id", "device", "seconds", "count"),
    [("2", "0:5", 3, 1), ("1", "0:5", 3, 0), ("2", "0:6", 3, 0), ("2", "0:5", 30, 0)],
)
def test_only_another_job_that_is_slow_on_the_same_storage_meanwhile_counts(job_id, device, seconds, count):
    table, groups = ProcessTable(), [Group(job=(1000, "1")), Group(job=(1000, job_id))]
    for pid, (group, slow, at) in enumerate(zip(groups, ("0:5", device), (1, seconds), strict=True), 100):
        group.families[pid] = Family(group)
        table.claim(pid, group.families[pid])
        table.take(Processes([ProcessUse(pid, 1, "solver", ns(0), ns(at), Work(), slow_storage=slow)]))
    assert [len(group.others_slowed) for group in groups] == [count, count]


@pytest.mark.parametrize(("others", "words"), [(2, "slow for 2 other jobs"), (0, "No other job on its nodes shows")])
def test_the_summary_says_whether_other_jobs_found_the_storage_slow(others, words):
    end = Launch().run(5, lambda *_: Step(0.05, fsync=0.05)).end()
    work = Work(5, transfer_seconds=5, written_bytes=1e7, call_bytes=1e7, calls=100)
    summary = summarise([replace(end, accounts=[replace(end.accounts[0], work=work, others_slowed=others)])], [])
    assert words in next(part.detail for part in summary.parts if part.name == "io")
